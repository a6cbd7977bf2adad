import json
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.options.tokenize import TokenizeOptions
from shardmill.plugins.formats import lines
from shardmill.plugins.jobs.tokenize import documents, fitting, float_summary
from shardmill.plugins.jobs.tokenize.id_files import read_sequences
from shardmill.stages.split import split_tables
from shardmill.stages.tokenize import encode, write_documents
from shardmill.stages.tokenize_coder import adopt, fit, plan_columns
from shardmill.storage import store
from tests.direct_run import DirectRun


class Tokenized(NamedTuple):
    codes: ColumnCodes
    documents: list[list[int]]
    columns: dict[str, dict]
    notes: list[str]
    files: dict
    splits: dict

    @property
    def text(self):
        return "".join(map(TabularTokenizer(self.codes, delimiter="|").decode, self.documents))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tokenize")


def tokenize(folder, table, columns=None, workers=1, **given):
    path = folder / "table"
    if isinstance(table, pa.Table):
        pq.write_table(table, path)
    else:
        path.write_text(table)
    if columns:
        given["columns"] = folder / "columns.yaml"
        given["columns"].write_text(columns if isinstance(columns, str) else json.dumps(columns))
    run = DirectRun(folder, workers)
    options = TokenizeOptions.parse({"inputs": path, "out": folder, "settle_seconds": 0} | given)
    files = [store.stat(str(path))]
    plan = plan_columns(run, files, options)
    shards = split_tables(
        run, files, plan.reading.table, plan.wanted, options.rows_per_shard
    ).shards
    coder = adopt(run, plan.given) if plan.given else fit(run, shards, plan, options)
    pieces, report = encode(run, shards, plan.reading, coder, options)
    written, details = write_documents(run, shards, pieces, coder, options)
    found = [
        ids.tolist()
        for name, stored in run.paths(written).items()
        if not name.endswith(".idx")
        for batch in read_sequences(store.stat(str(stored)))
        for ids in np.split(batch.ids, np.cumsum(batch.lengths)[:-1])
    ]
    assert len(found) == details["documents"]
    by_name = {column["name"]: column for column in report.details()["columns"]}
    return Tokenized(
        coder.codes,
        found,
        by_name,
        run.notes,
        run.paths([coder.result, *pieces]),
        details.get("splits"),
    )


def rows_of(tokenized):
    return tokenized.text.split("<|endoftext|>")[:-1]


CONFIGS = [
    {"name": "n", "code_type": "int", "args": {"code_len": 3, "base": 10, "fillall": False}},
    {"name": "x", "code_type": "float", "args": {"code_len": 3}},
    {"name": "c", "code_type": "category"},
]
cells = st.tuples(
    st.integers(-99, 99), st.integers(0, 500).map(lambda n: n / 10), st.sampled_from("abc")
)


@settings(max_examples=40)
@given(
    groups=st.lists(st.lists(cells, min_size=1, max_size=7), min_size=1, max_size=5),
    rows_per_shard=st.integers(1, 12),
    block_bytes=st.integers(1, 80),
    format_name=st.sampled_from(["megatron", "tfrecord", "tfrecord-gzip", "parquet"]),
    workers=st.integers(1, 3),
)
def test_any_sharding_gives_the_ids_of_the_library(
    folder, groups, rows_per_shard, block_bytes, format_name, workers
):
    texts = [["{},{},{}".format(*row) for row in group] for group in groups]
    table = "doc,n,x,c\n" + "".join(
        f"{at % 2},{row}\n" for at, rows in enumerate(texts) for row in rows
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        patch.setattr(documents, "_BLOCK_IDS", block_bytes)
        found = tokenize(
            folder,
            table,
            CONFIGS,
            workers,
            document_by="doc",
            gather=False,
            rows_per_shard=rows_per_shard,
            format=format_name,
        )

    arrays = dict(
        zip("nxc", zip(*(row for group in groups for row in group), strict=True), strict=True)
    )
    tokenizer = TabularTokenizer(ColumnCodes.get_column_codes(CONFIGS, arrays))
    assert found.documents == [
        [*tokenizer.encode("\n".join(rows)), tokenizer.eod] for rows in texts
    ]
    back = [float(found.codes.decode("x", found.codes.encode("x", x))) for x in arrays["x"]]
    assert found.columns["x"]["worst_error"] == np.abs(np.subtract(back, arrays["x"])).max()


def test_nemos_recorded_rows_come_out_of_a_file(shared, folder):
    for case in json.loads((shared / "tabular/golden.json").read_text())["tables"]:
        found = tokenize(folder, pa.table(case["data"]), case["column_configs"], rows_per_shard=97)

        assert case["row_ids"]
        assert [ids[:-1] for ids in found.documents[: len(case["row_ids"])]] == case["row_ids"]


def test_numbers_with_units_or_marks_do_not_become_labels_silently(folder):
    notes = tokenize(folder, 'a,b,c,d,e\n$5.5,"1,200",3 kg,11th,2024-01-05\n').notes

    assert [note.split()[1] for note in notes] == ["b", "c"]


def test_a_text_files_numeric_labels_take_ids_in_order_of_value(folder):
    found = tokenize(
        folder, "a,b\n10,10\n9.5,9\n,x\n", [{"name": n, "code_type": "category"} for n in "ab"]
    )

    labels = [code.items for code in found.codes.column_codes.values()]
    assert labels == [("9.5", "10", "nan"), ("10", "9", "x")]


def test_nemos_pickle_encodes_a_table_without_a_header(shared, folder):
    row, pickled = "8.05,-2.418,5.872,39,Bonn", shared / "tabular/nemo_coder.pkl"

    found = tokenize(folder, f"{row}\n", coder=pickled)

    assert found.documents == [TabularTokenizer(pickled).encode(f"{row}<|endoftext|>")]


@pytest.mark.parametrize("transform", ["quantile", "robust", "yeo-johnson"])
def test_a_sampled_fit_is_announced_and_depends_on_the_seed_alone(folder, monkeypatch, transform):
    monkeypatch.setattr(float_summary, "MAX_DISTINCT", 1000)
    monkeypatch.setattr(float_summary, "SAMPLE_ROWS", 1000)
    table = pa.table({"x": np.random.default_rng(0).normal(size=5000)})
    columns = [{"name": "x", "code_type": "float", "args": {"transform": transform}}]

    one, many, reseeded = (
        tokenize(folder, table, columns, **options)
        for options in ({}, {"rows_per_shard": 700, "workers": 2}, {"seed": 1})
    )

    assert one.documents == many.documents != reseeded.documents
    assert "seeded sample of 1,000 of its 5,000 values" in one.notes[0]


def test_three_fits_on_the_same_50000_floats_give_the_same_ids(folder):
    table = pa.table({"x": np.random.default_rng(0).lognormal(size=50_000)})

    first, *others = (
        tokenize(folder, table, rows_per_shard=size, floats="scaled")
        for size in (50_000, 7000, 999)
    )

    assert all(other.documents == first.documents for other in others)
    assert not first.notes


def test_kinds_are_inferred_from_every_shard(folder):
    table = (
        "whole,late_fraction,zip,long_id,mostly,empty,big\n"
        "1,1,10115,123456789012345678901,5,,9007199254740993\n"
        ",2,20095,123456789012345678902,6,,9007199254740995\n"
        "3.0,2.5,01067,123456789012345678903,X,,NaN\n"
    )

    found = tokenize(folder, table, rows_per_shard=1)

    kinds = [column["kind"] for column in found.columns.values()]
    assert kinds == ["int", "decimal", "category", "category", "category", "category", "int"]
    assert rows_of(found)[1] == "nan|2.0|20095|123456789012345678902|6|nan|9007199254740995"
    assert "Column mostly looks numeric" in found.notes[0]
    assert "line 4: 'X'" in found.notes[0]


@pytest.mark.parametrize(
    ("value", "is_noted"),
    [
        *((number, True) for number in ["1,200", "1 200", "3.5 kg"]),
        *((number, True) for number in ["1.200,50", "1\u202f200,50", "12\xa0%", "(4.5)"]),
        *((word, False) for word in ["1.2.3", "11th grade", "A1", "ABC123"]),
    ],
)
def test_numbers_that_become_a_category_are_noted(folder, value, is_noted):
    found = tokenize(folder, pa.table({"x": [None, value]}), rows_per_shard=1)

    assert found.columns["x"]["kind"] == "category"
    assert any("looks numeric" in note for note in found.notes) == is_noted


@pytest.mark.parametrize("columns", [None, ["n", "c"]])
@pytest.mark.parametrize("ending", [",", ",,"])
def test_separators_that_end_every_line_add_no_column(folder, columns, ending):
    found = tokenize(folder, f"1,a{ending}\n2,b{ending}\n", columns)

    assert rows_of(found) == ["1|a", "2|b"]


def test_a_last_column_stays_if_it_is_listed_or_has_one_late_value(folder):
    listed = tokenize(folder, "1,a,\n2,b,\n", ["column_1", "column_3"])
    sparse = tokenize(folder, "1,a,\n" * 300 + "2,b,x\n", rows_per_shard=100)

    assert rows_of(listed) == ["1|nan", "2|nan"]
    assert rows_of(sparse)[-1] == "2|b|x"


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ('\ufeffn,x,c\r\n1200,0.5,a b\r\n\r\n7,1.5,"c,d"', {}),
        ("Export;;\n\nn;x;c\n1200;0,5;a b\n7;1,5;c,d\n;;\n", {}),
        (',n,x,c\n0,"1,200",0.5, a b \n1,7,1.5,"c,d"\n', {"thousands": ","}),
        ('{"n": 1200, "x": 0.5, "c": "a b"}\n{"c": "c,d", "n": 7, "x": 15e-1}\n', {}),
        (
            pa.table(
                {
                    "n": [1200.0, 7.0],
                    "x": pa.array([0.5, 1.5], "float32"),
                    "c": pa.array(["a b", "c,d"]).dictionary_encode(),
                }
            ),
            {},
        ),
    ],
    ids=["windows", "german sheet", "pandas index", "jsonl", "parquet"],
)
def test_tables_are_read_as_people_save_them(folder, table, options):
    assert rows_of(tokenize(folder, table, **options)) == ["1200|0.5|a b", "7|1.5|c,d"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("100,a,1", "line 3, column n: 100 is outside the range"),
        ("-1,a,1", "line 3, column n: -1 is outside the range"),
        ("five,a,1", "line 3, column n: expected a finite number, found 'five'"),
        ("5,{z},1", "line 3, column c: the coder was not fitted with the category '{z}'"),
        ("5,a,", "line 3, column strict: the value is missing"),
    ],
)
def test_a_value_without_ids_stops_is_skipped_or_becomes_missing(folder, row, message):
    columns = ["n", "c", {"name": "strict", "code_type": "int", "args": {"hasnan": False}}]
    coder = tokenize(folder, "n,c,strict\n0,a,1\n9,,2\n", columns).files["coder.json"]
    table = f"n,c,strict\n1,a,1\n{row}\n2,a,2\n"

    with pytest.raises(BadInput, match=message):
        tokenize(folder, table, coder=coder)
    skipped = tokenize(folder, table, coder=coder, on_bad_row="skip", rows_per_shard=1)
    assert rows_of(skipped) == ["1|a|1", "2|a|2"]
    assert json.loads(skipped.files["rejects/table_02.jsonl"].read_text())["text"] == row
    if "strict" not in message:
        blanked = tokenize(folder, table, coder=coder, on_bad_value="missing")
        assert rows_of(blanked)[1] in ("nan|a|1", "5|nan|1")
        assert "(encoded as missing): 1, first at" in blanked.notes[0]


def test_a_skipped_row_stays_out_of_the_fit_and_splits_no_document(folder):
    table = "d,n,c\n1,5,a\n2,x,stray\n1,6,a\n"
    columns = [{"name": "n", "code_type": "int"}, "c"]

    found = tokenize(folder, table, columns, on_bad_row="skip", document_by="d", rows_per_shard=1)

    assert rows_of(found) == ["5|a\n6|a"]
    assert found.codes.column_codes["c"].items == ("a",)


@pytest.mark.parametrize(
    ("table", "columns", "message"),
    [
        ("", None, "No rows"),
        ("a,b\n", None, "No rows"),
        ("a,a\n1,2\n", None, "2 columns named 'a'"),
        ("age,b\n1,2\n", ["agee", "b"], "Did you mean 'age'"),
        ("1,2,3\n", ["a", "b"], "3 fields for 2 columns"),
        ("a,b\n1,2\n", "- a\n- {name: b, code_type: flaot}", "line 2.*Did you mean 'float'"),
        ("a,b\n1,2\n", "a: int", "expected a list of columns"),
        ("a,b\n1,\n", "table_structure: [{name: b, code_type: int}]", "b has no values"),
        (
            "a\n0\n100\n",
            [{"name": "a", "code_type": "int", "args": {"code_len": 1}}],
            "Raise code_len",
        ),
        ('{"a": [1]}\n', None, "not a list"),
        ("a\n" + "".join(f"w{n}\n" for n in range(6)), None, "more than 5 different values"),
    ],
)
def test_mistakes_are_named(folder, monkeypatch, table, columns, message):
    monkeypatch.setattr(fitting, "MAX_LABELS", 5)

    with pytest.raises(BadInput, match=message):
        tokenize(folder, table, columns)


def test_a_document_too_long_for_a_record_is_refused(folder, monkeypatch):
    monkeypatch.setattr(documents, "MAX_RECORD_IDS", 10)

    with pytest.raises(BadInput, match="more than 10 ids"):
        tokenize(folder, "d,n\n" + "1,2\n" * 9, document_by="d", format="parquet")


def test_a_large_vocabulary_keeps_its_ids(folder):
    found = tokenize(folder, pa.table({"c": [f"w{n:05}" for n in range(66_000)]}))

    assert found.documents[-1] == [65_999, 66_000]
