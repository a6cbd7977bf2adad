"""By default every value comes back as it was, or the run says why it cannot."""

import json
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill import BadInput, ColumnCodes
from shardmill.options.tokenize import TokenizeOptions
from shardmill.plugins.jobs.tokenize.plain_decimals import column_in_units, count_decimals
from shardmill.plugins.jobs.tokenize.tabular_tokens.format_counts import FormatCounts
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import amounts_in_units, is_missing
from shardmill.stages.split import split_tables
from shardmill.stages.tokenize_coder import fit, plan_columns
from shardmill.storage import store
from tests.direct_run import DirectRun
from tests.stages.test_tokenize import rows_of, tokenize
from tests.stages.test_tokenize_documents import decoded

sizes = st.floats(1e-12, 1e17)
doubles = sizes | sizes.map(lambda size: -size) | st.just(0.0)


def column(*values, name="x"):
    return f"{name},other\n" + "".join(f'"{value}",a\n' for value in values)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (["0.01", "98765432.10", "-4999.95"], ["0.01", "98765432.10", "-4999.95"]),
        (["1234567890123456.78", "0.5"], ["1234567890123456.78", "0.50"]),
        (["1,234.75", "2.5", "1,000,000"], ["1234.75", "2.50", "1000000.00"]),
        (["(4.50)", "2.25", "(1,200)"], ["-4.50", "2.25", "-1200.00"]),
        (["NA", "2.5", "#N/A", "NULL"], ["nan", "2.5", "nan", "nan"]),
        (["7", "n/a"], ["7", "nan"]),
        (["NA", "EU"], ["NA", "EU"]),
        (["0.30000000000000004", "1e+22", "-7"], ["0.30000000000000004", "1e+22", "-7.0"]),
    ],
)
def test_numbers_come_back_as_they_were(tmp_path, written, read):
    for size in (1, 9):
        found = tokenize(tmp_path, column(*written), rows_per_shard=size)

        assert rows_of(found) == [f"{value}|a" for value in read]
        assert not found.notes


@settings(max_examples=30)
@given(values=st.lists(doubles | st.none(), max_size=8))
def test_floats_of_any_size_come_back_bit_for_bit(tmp_path_factory, values):
    values = [*values, np.pi * 1e-9, np.e * 1e9]

    found = tokenize(tmp_path_factory.mktemp("floats"), pa.table({"x": values}), rows_per_shard=3)

    assert found.columns["x"]["kind"] == "double"
    assert decoded(found)["x"].to_pylist() == values
    cells = [found.codes.encode("x", "nan" if each is None else repr(each)) for each in values]
    assert [ids[:-1] for ids in found.documents] == cells


def test_the_library_fits_saves_and_loads_doubles_whose_ids_keep_their_order(tmp_path):
    values = [-1e9, -1 / 3, 0.0, 1e-15, 0.1, 0.1 + 2e-17, 5e12]
    codes = ColumnCodes.get_column_codes([{"name": "x", "code_type": "double"}], {"x": values})
    codes.save(tmp_path / "coder.json")

    ids = [ColumnCodes.load(tmp_path / "coder.json").encode("x", value) for value in values]

    assert ids == sorted(ids)
    assert [float(codes.decode("x", each)) for each in ids] == values


def test_a_coder_of_version_2_loads(tmp_path):
    saved = json.loads(tokenize(tmp_path, column("1.5", "2.25")).files["coder.json"].read_text())
    (tmp_path / "old.json").write_text(json.dumps(saved | {"version": 2}))

    assert rows_of(tokenize(tmp_path, column("2"), coder=tmp_path / "old.json")) == ["2.00|a"]


@given(
    texts=st.lists(
        st.from_regex(r"-?[0-9]{1,19}([.,][0-9]{1,19})?", fullmatch=True)
        | st.text("0159.,-e() ", max_size=8),
        min_size=1,
    ),
    places=st.integers(0, 18),
    mark=st.sampled_from(".,"),
)
def test_a_column_of_decimals_reads_as_each_value_does(texts, places, mark):
    text, present = pa.array(texts, pa.string_view()), [t for t in texts if not is_missing(t)]

    found = column_in_units(text, places, "", mark)
    spelling = count_decimals(text, np.ones(len(texts), bool), mark)

    expected = amounts_in_units(texts, places, "", mark)
    assert [each.tolist() for each in found] == [each.tolist() for each in expected]
    assert spelling == FormatCounts().merge(
        FormatCounts.of_amounts(present, [1] * len(present), [mark])
    )


@pytest.mark.parametrize(
    ("config", "fitted", "later", "cause", "nearest"),
    [
        ({"code_type": "int"}, ["1", "50"], "7.25", "finer than", "7"),
        ({"code_type": "float"}, ["1.5", "4.5"], "80.5", "outside the range", "4.5"),
        ({"code_type": "float"}, ["1.5", "4.5"], "-3", "outside the range", "1.5"),
        ({"code_type": "int", "args": {"fillall": False}}, ["0", "9"], "8", "no id for", "9"),
    ],
)
def test_a_coder_changes_a_later_value_only_if_asked(
    tmp_path, config, fitted, later, cause, nearest
):
    coder = tokenize(tmp_path, column(*fitted), [{"name": "x", **config}]).files["coder.json"]
    table = column(fitted[0], later)

    with pytest.raises(BadInput, match=f"line 3, column x: {later} .*{cause}"):
        tokenize(tmp_path, table, coder=coder)
    assert len(tokenize(tmp_path, table, coder=coder, on_bad_row="skip").documents) == 1
    assert rows_of(tokenize(tmp_path, table, coder=coder, on_bad_value="missing"))[1] == "nan"
    changed = tokenize(tmp_path, table, coder=coder, on_bad_value="nearest")
    assert Decimal(rows_of(changed)[1]) == Decimal(nearest)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (column("1.5", "2.5", "#DIV/0!"), "line 4, column x: expected a finite number"),
        (column("950", "1,200"), "line 3: '1,200' may group thousands"),
        (column("1.200 €", "3.400 €"), "may be decimal marks, or may group thousands"),
        (column("0.5", "1e-200"), "line 3, column x: 1e-200 is not 0.*--floats scaled"),
        (column("2024-05-01 10:00:00.123456789"), "line 2, column x: .* is finer than"),
        (column("45292", "45300", name="OrderDate"), "OrderDate .* serial dates"),
        (column("45292.25", "45300.5", name="paid_at"), "paid_at .* serial dates"),
        (column("12000", "31000", name="date of birth"), "serial dates"),
        (",n,c\n2024-01-01,1,a\n2024-01-02,2,b\n", "column 1 has values but no name"),
    ],
)
def test_what_cannot_be_read_right_is_refused_with_its_cause(tmp_path, table, cause):
    with pytest.raises(BadInput, match=cause):
        tokenize(tmp_path, table)


def test_whole_numbers_with_no_name_are_an_index_only_in_the_first_column(tmp_path):
    assert rows_of(tokenize(tmp_path, ",n,c,\n5,1,a,\n", header=True)) == ["1|a"]
    with pytest.raises(BadInput, match="column 2 has values but no name"):
        tokenize(tmp_path, "n,,c\n1,5,a\n", header=True)


def test_the_ways_out_of_those_refusals_work(tmp_path):
    def first(table, *columns, **options):
        return rows_of(tokenize(tmp_path, table, list(columns), **options))[0].partition("|")[0]

    assert first(column("1.200 €"), decimal=".") == "1.200"
    assert first(column("1.200 €"), decimal=",") == "1200"
    serial = {"name": "date", "code_type": "time", "args": {"format": "excel"}}
    assert first(column("45292.25", name="date"), serial) == "2024-01-01 06:00:00"
    assert first(column("1,200", "950"), thousands=",") == "1200"
    assert first(column("45292", name="date"), {"name": "date", "code_type": "decimal"}) == "45292"


@pytest.mark.parametrize(
    ("name", "value"),
    [("salary", 45292), ("response_time", 45292), ("date", 20240101), ("birth_date", 1975)],
)
def test_other_numbers_are_no_serial_dates(tmp_path, name, value):
    assert rows_of(tokenize(tmp_path, column(value, name=name))) == [f"{value}|a"]


def test_a_serial_date_in_a_coders_times_is_named(tmp_path):
    coder = tokenize(tmp_path, column("2024-01-01", "2024-02-01")).files["coder.json"]

    with pytest.raises(BadInput, match=r"line 2, column x: .*serial date"):
        tokenize(tmp_path, column("45300"), coder=coder)


def test_a_column_that_only_a_later_file_has_is_not_dropped(tmp_path):
    (tmp_path / "a.csv").write_text("n,c\n1,a\n")
    (tmp_path / "b.csv").write_text("c,n,tip\nb,2,3\n")
    files, run = [store.stat(str(tmp_path / f"{name}.csv")) for name in "ab"], DirectRun(tmp_path)
    options = TokenizeOptions(inputs=[tmp_path], out=tmp_path)
    plan = plan_columns(run, files, options)
    shards = split_tables(run, files, plan.reading.table, plan.wanted, 9).shards

    with pytest.raises(BadInput, match=r"b\.csv has a column 'tip'"):
        fit(run, shards, plan, options)
