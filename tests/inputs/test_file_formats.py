"""ORC, Avro, TFRecord, Excel and xz, as their owners write them."""

import errno
import gzip
import lzma
import pickle
import sqlite3
import uuid
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import partial

import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import csv, feather

from shardmill import BadInput
from shardmill.core.table import TableInput
from shardmill.storage import store
from shardmill.tables import scanning
from shardmill.tables.format import READERS, Wanted
from shardmill.testing import check_reader
from tests import table_writers as writers
from tests.inputs import RECIPE, numbers, run, table_of
from tests.serverless import rows_in


def write_xz(path, table):
    with lzma.open(path, "wb") as file:
        csv.write_csv(table, file)


WRITERS = {
    "orc": writers.write_orc,
    "avro": writers.write_avro,
    "tfrecord": writers.write_tfrecord,
    "tfrecord.gz": partial(writers.write_tfrecord, compression="GZIP"),
    "excel": writers.write_excel,
    "delimited.xz": write_xz,
}


def reader_of(kind):
    return READERS.find(kind.partition(".")[0])


def describe(path, **options):
    return scanning.describe(store.stat(str(path)), TableInput(**options), Wanted())


@pytest.mark.parametrize("kind", WRITERS)
def test_a_reader_keeps_the_contract(tmp_path, kind):
    columns = {"id": [3, None, -(2**40), 0], "x": [0.5, -2.25, None, 1.0], "t": ["é", "b", "", "d"]}
    if kind not in ("excel", "delimited.xz"):
        columns["tags"] = [["a", "b"], [], ["c"], ["d"]]
    WRITERS[kind](tmp_path / "table", pa.table(columns))

    check_reader(reader_of(kind), tmp_path / "table", columns)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_flow_shards_resumes_caches_appends_and_names_damage(tmp_path, out, kind, monkeypatch):
    (days := tmp_path / "days").mkdir()
    WRITERS[kind](days / "a", table_of(1, 2, 3))
    job = partial(run, days, out, rows_per_shard=2)

    def fail(*args):
        raise OSError(errno.EIO, "the disk is away")

    with monkeypatch.context() as patch:
        patch.setattr(reader_of(kind), "read", fail)
        with pytest.raises(OSError, match="away"):  # not BadInput, which is never tried again
            job()
    assert [shard.rows for shard in job().manifest.shards] == [2, 1]
    assert not job().ran

    WRITERS[kind](days / "b", table_of(4))
    job(append=True)
    assert numbers(out) == [1, 2, 3, 4]

    WRITERS[kind](days / "c", table_of(5, 6))
    (days / "c").write_bytes((days / "c").read_bytes()[:-9])
    with pytest.raises(BadInput, match=f"{days}/c"):
        job(append=True)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("parquet", lambda path, table: pq.write_table(table, path)),
        ("arrow", lambda path, table: feather.write_feather(table, path)),
        ("orc", writers.write_orc),
        ("avro", writers.write_avro),
    ],
)
def test_nested_values_have_dotted_names(tmp_path, name, write):
    style = [{"size": "S", "fit": {"cm": 1}}, None, {"size": None, "fit": {"cm": 3}}, {"size": "L"}]
    events = [[{"item": 1}, {"item": 2}], None, [None, {"item": 4}], []]
    write(tmp_path / "table", pa.table({"style": style, "events": events}))

    expected = {
        "style.size": ["S", None, None, "L"],
        "style.fit.cm": [1, None, 3, None],
        "events.item": [[1, 2], None, [None, 4], []],
    }
    check_reader(READERS.find(name), tmp_path / "table", expected)


def test_orc_is_read_across_stripes(tmp_path, out):
    writers.write_orc(tmp_path / "a.orc", table_of(*range(5000)), stripe_size=1024)

    run(tmp_path / "a.orc", out, rows_per_shard=1700)

    assert numbers(out) == list(range(5000))


def test_an_orc_time_out_of_range_is_refused_only_where_it_is_used(tmp_path, out):
    writers.write_orc(tmp_path / "a.orc", table_of(1, 2, until=datetime(9999, 12, 31)))

    run(tmp_path / "a.orc", out)

    assert numbers(out) == [1, 2]
    with pytest.raises(BadInput, match="a.orc has a time outside the years 1677 to 2262"):
        run(tmp_path / "a.orc", out, RECIPE | {"features": [{"columns": "until", "ops": "text"}]})


def test_a_column_named_orcid_is_text(tmp_path):
    (tmp_path / "a.csv").write_text("ORCID,n\n1,2\n")

    assert describe(tmp_path / "a.csv").format == "delimited"


def test_avro_gives_logical_types_and_names_the_fields_that_it_leaves_out(tmp_path):
    key, when = str(uuid.UUID(int=7)), datetime(2024, 1, 2, 3, tzinfo=UTC)
    money = {"type": "bytes", "logicalType": "decimal", "precision": 5, "scale": 2}
    fields = {
        "key": ({"type": "string", "logicalType": "uuid"}, key),
        "when": ({"type": "long", "logicalType": "timestamp-millis"}, when),
        "day": ({"type": "int", "logicalType": "date"}, date(2024, 1, 2)),
        "price": (money, Decimal("1.25")),
        "size": ({"type": "enum", "name": "a.Size", "symbols": ["S", "L"]}, "L"),
        "other": ("a.Size", "S"),
        "mixed": (["long", "string"], "x"),
        "next": (["null", "Row"], None),
    }
    record = {name: value for name, (_, value) in fields.items()}
    schema = [{"name": name, "type": kind} for name, (kind, _) in fields.items()]
    writers.write_avro_records(tmp_path / "a", schema, [record])

    [batch] = READERS.find("avro")(TableInput()).batches(str(tmp_path / "a"))

    assert batch.to_pylist() == [{name: record[name] for name in list(fields)[:6]}]
    assert [note.split("'")[1] for note in describe(tmp_path / "a").notes] == ["mixed", "next"]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"])
def test_avro_is_read_in_every_codec_of_its_specification_with_binary_metadata(tmp_path, codec):
    schema = {"type": "record", "name": "Row", "fields": [{"name": "n", "type": "long"}]}
    with open(path := tmp_path / "a", "wb") as file:
        fastavro.writer(file, schema, [{"n": 7}, {"n": -8}], codec, 1, metadata={"key": "@@@@"})
    path.write_bytes(path.read_bytes().replace(b"@@@@", b"\xff\xfe\x00\x80"))

    check_reader(READERS.find("avro"), path, {"n": [7, -8]})


def test_avro_values_that_python_cannot_hold_do_not_refuse_the_file(tmp_path):
    wide = {"type": "bytes", "logicalType": "decimal", "precision": 80, "scale": 2}
    fields = {
        "wide": ({"type": "array", "items": wide}, [Decimal("9" * 78 + ".25")]),
        "never": ({"type": "long", "logicalType": "timestamp-micros"}, 2**63 - 1),
        "key": ({"type": "string", "logicalType": "uuid"}, "none"),
        "id": ({"type": "fixed", "name": "Id", "size": 16, "logicalType": "uuid"}, bytes(16)),
        "day": ({"type": "string", "logicalType": "time-millis"}, "Monday"),
    }
    schema = [{"name": name, "type": kind} for name, (kind, _) in fields.items()]
    with open(tmp_path / "a", "wb") as file:
        record = {name: value for name, (_, value) in fields.items()}
        fastavro.writer(file, {"type": "record", "name": "Row", "fields": schema}, [record])

    [batch] = READERS.find("avro")(TableInput()).batches(str(tmp_path / "a"))

    assert batch["never"].cast(pa.int64()).to_pylist() == [2**63 - 1]
    assert batch.drop_columns("never").to_pylist() == [
        {"wide": ["9" * 78 + ".25"], "key": "none", "id": str(uuid.UUID(int=0)), "day": "Monday"}
    ]


def test_int96_times_keep_their_years_past_the_range_of_nanoseconds(tmp_path, out):
    times = pa.array([datetime(1600, 2, 3), datetime(2999, 12, 31)], pa.timestamp("us"))
    rows = table_of(1, 2).append_column("t", times)
    pq.write_table(rows, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)

    run(tmp_path / "a", out, RECIPE | {"features": [{"columns": "t", "ops": "text"}]})

    assert numbers(out, "t") == ["1600-02-03 00:00:00", "2999-12-31 00:00:00"]


@pytest.mark.parametrize("format_name", ["tfrecord", "tfrecord-gzip"])
def test_our_own_output_is_an_input_with_its_doubles(tmp_path, out, format_name):
    pq.write_table(table_of(1, 2, 3, x=0.1), tmp_path / "a.parquet")
    recipe = RECIPE | {"features": [*RECIPE["features"], {"columns": "x", "type": "float64"}]}
    first = run(tmp_path / "a.parquet", tmp_path / "first", recipe, format=format_name).manifest

    for given in (tmp_path / "first", tmp_path / "first" / first.shards[0].name):
        run(given, out, recipe)
        assert rows_in(out) == [{"y": n % 2, "n": n, "x": 0.1} for n in (1, 2, 3)]


def test_records_that_are_not_examples_of_one_kind_are_refused(tmp_path):
    import tensorflow as tf

    sequence, whole, real = tf.train.SequenceExample(), tf.train.Example(), tf.train.Example()
    sequence.feature_lists.feature_list["x"].feature.add().int64_list.value.append(1)
    whole.features.feature["x"].int64_list.value.append(1)
    real.features.feature["x"].float_list.value.append(1)
    for second, cause in ((sequence, " is not a tf.train.Example"), (real, ": 'x' has the kind")):
        with tf.io.TFRecordWriter(str(tmp_path / "a")) as writer:
            writer.write(whole.SerializeToString())
            writer.write(second.SerializeToString())
        with pytest.raises(BadInput, match=f"a, record 2{cause}"):
            describe(tmp_path / "a")


def test_a_sheet_may_have_a_title_a_margin_and_empty_rows(tmp_path, out):
    rows = [["Clicks in May"], [], [None, "n", "y"], [None, 1, True], [], [None, 2.0, False]]
    writers.write_sheets(tmp_path / "a.xlsx", Empty=[], May=rows)

    result = run(tmp_path / "a.xlsx", out)

    assert rows_in(out) == [{"y": 1, "n": 1}, {"y": 0, "n": 2}]
    assert result.manifest.dropped == {"above the header": 1, "blank": 2}
    assert describe(tmp_path / "a.xlsx").columns == ("n", "y")


def test_one_of_several_sheets_is_chosen_and_a_bad_cell_has_its_row(tmp_path, out):
    book = tmp_path / "a.xlsx"
    writers.write_sheets(book, May=[["n", "y"], [], ["ten", 1]], June=[["n", "y"], [6, 1]])

    with pytest.raises(BadInput, match="2 sheets: May, June. Choose one with --input-options"):
        run(book, out)
    with pytest.raises(BadInput, match="a.xlsx, line 3, column n: .*'ten'"):
        run(book, out, input_options="sheet=May")
    run(book, out, input_options="sheet=June")
    assert numbers(out) == [6]


def test_a_formula_gives_its_stored_result_and_is_refused_without_one(tmp_path):
    import openpyxl
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "saved.xlsx") as saved:
        sheet = saved.add_worksheet()
        sheet.write_row(0, 0, ["sum", "error", "day"])
        sheet.write_formula("A2", "=1+2", value=3)
        sheet.write_formula("B2", "=1/0", value="#DIV/0!")
        sheet.write_datetime("C2", date(2024, 1, 2), saved.add_format({"num_format": "d/m/yy"}))
    unsaved = openpyxl.Workbook()
    unsaved.active.append(["sum"])
    unsaved.active.append(["=1+2"])
    unsaved.save(tmp_path / "unsaved.xlsx")

    expected = {"sum": [3], "error": ["#DIV/0!"], "day": ["2024-01-02"]}
    check_reader(READERS.find("excel"), tmp_path / "saved.xlsx", expected)
    with pytest.raises(BadInput, match="cell A2: the formula has no stored result"):
        describe(tmp_path / "unsaved.xlsx")


def test_a_binary_file_is_named_for_what_it_is(tmp_path):
    from PIL import Image

    (tmp_path / "pickle").write_bytes(pickle.dumps({"a": [1]}))
    (tmp_path / "Python pickle").write_bytes(gzip.compress(pickle.dumps({"a": [1]})))
    (tmp_path / "binary file").write_bytes(np.arange(99.0).tobytes())
    with (tmp_path / "NumPy").open("wb") as file:
        np.save(file, np.arange(3))
    with closing(sqlite3.connect(tmp_path / "SQLite")) as database:
        database.execute("create table a (b)")
    for kind in ("PNG", "JPEG", "GIF", "TIFF", "PDF"):
        Image.new("RGB", (2, 2)).save(tmp_path / kind, kind)

    for path in tmp_path.iterdir():
        with pytest.raises(BadInput, match=f"{path} is an? {path.name}|is a Python {path.name}"):
            describe(path)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf_16_is_not_taken_for_a_binary_file(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("名前,n\n" + "東京,1\n" * 99, encoding)

    with pytest.raises(BadInput, match="UTF-16"):
        describe(tmp_path / "a.csv")
    assert describe(tmp_path / "a.csv", encoding=encoding).columns == ("名前", "n")


def test_a_number_cell_keeps_its_value_whatever_marks_the_text_cells_have(tmp_path, out):
    writers.write_sheets(tmp_path / "a.xlsx", May=[["x", "y"], [1.125, 0], ["1.125", 1]])
    recipe = RECIPE | {"features": [{"columns": "x", "type": "float64"}]}

    run(tmp_path / "a.xlsx", out, recipe, thousands=".")

    assert numbers(out, "x") == [1.125, 1125]
