"""Times, money and exact decimals, rare labels, gathered documents and the validation split."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.plugins.formats import lines
from shardmill.plugins.jobs.tokenize.decode import Sequences, TableDecoder
from tests.stages.test_tokenize import rows_of, tokenize


def decoded(found):
    lengths = np.array([len(ids) for ids in found.documents])
    result = TableDecoder(found.codes).decode(Sequences(np.concatenate(found.documents), lengths))
    assert not result.invalid
    return result.rows


@pytest.mark.parametrize(
    ("kind", "written", "read"),
    [
        ("money", ["$134.09", "-$1,200.5", "($4)", ""], ["134.09", "-1200.50", "-4.00", "nan"]),
        ("money", ["12,50 €", "1.200,00 €"], ["12.50", "1200.00"]),
        ("money", ["USD 3", "USD 4"], ["3", "4"]),
        (
            "time",
            ["2024-02-29 13:05:00", "1999-01-01T00:00"],
            ["2024-02-29 13:05:00", "1999-01-01 00:00:00"],
        ),
        ("time", ["2024-01-01T01:00:00.25+02:00", ""], ["2023-12-31 23:00:00.250000Z", "nan"]),
        ("time", ["01/02/2024", "25/12/2023"], ["2024-02-01", "2023-12-25"]),
        ("time", ["March 5, 2024", "1 Jan 2020"], ["2024-03-05", "2020-01-01"]),
    ],
)
@pytest.mark.parametrize("rows_per_shard", [1, 9])
def test_times_and_money_are_coded_exactly(tmp_path, kind, written, read, rows_per_shard):
    table = "n,x\n" + "".join(f'1,"{value}"\n' for value in written)

    found = tokenize(tmp_path, table, rows_per_shard=rows_per_shard)

    assert (found.columns["x"]["kind"], found.notes) == (kind, [])
    assert rows_of(found) == [f"1|{value}" for value in read]
    tokenizer = TabularTokenizer(found.files["coder.json"], delimiter="|")
    assert tokenizer.encode(found.text) == [token for ids in found.documents for token in ids]


@pytest.mark.parametrize(
    ("values", "note", "config"),
    [
        (
            ["01/02/2024", "03/04/2024"],
            "may be %d/%m/%Y or %m/%d/%Y",
            ("time", {"format": "%d/%m/%Y"}),
        ),
        (["3.5 %", "4 %"], "code_type money", ("money", {})),
    ],
)
def test_what_stays_a_category_gets_advice_that_works(tmp_path, values, note, config):
    table, (kind, args) = pa.table({"x": values}), config
    assert note in tokenize(tmp_path, table).notes[0]
    advised = tokenize(tmp_path, table, [{"name": "x", "code_type": kind, "args": args}])
    assert rows_of(advised)[0] in ("2024-02-01", "3.5")


@pytest.mark.parametrize("value", ["€5.00", "$1.234", "soon"])
def test_another_currency_or_more_decimals_are_refused(tmp_path, value):
    coder = tokenize(tmp_path, pa.table({"x": ["$1.00", "$9.00"]})).files["coder.json"]
    with pytest.raises(BadInput, match=r"row 1, column x: expected an amount in \$ .* 2 decimals"):
        tokenize(tmp_path, pa.table({"x": [value]}), coder=coder)


def test_decimals_and_types_come_back(tmp_path):
    table = pa.table(
        {
            "price": [19.95, 38.0, None],
            "total": [Decimal("1234567890123456.78"), Decimal("-0.01"), None],
            "paid": [True, None, False],
            "day": [date(1969, 7, 20), None, date(2024, 2, 29)],
            "at": [datetime(2024, 1, 1, 0, 0, 0, 7, UTC), datetime(2031, 5, 6, tzinfo=UTC), None],
        }
    )

    back = decoded(tokenize(tmp_path, table, floats="exact", rows_per_shard=2))

    assert back["price"].to_pylist() == [Decimal("19.95"), Decimal("38.00"), None]
    assert back.drop_columns("price").to_pydict() == table.drop_columns("price").to_pydict()


def test_the_library_fits_the_ids_of_the_flow(tmp_path):
    data = {"m": ["$3.50", "$1,000", "nan"], "t": ["2024-01-01 10:00", "2024-03-01 10:30", "nan"]}
    configs = [{"name": "m", "code_type": "money"}, {"name": "t", "code_type": "time"}]
    codes = ColumnCodes.get_column_codes(configs, data)
    assert tokenize(tmp_path, pa.table(data), configs).codes.column_codes == codes.column_codes


def test_rare_and_unseen_labels_share_an_id(tmp_path):
    fitted = tokenize(tmp_path, pa.table({"c": ["a", "b", "a"]}), min_count=2, rows_per_shard=1)
    later = tokenize(
        tmp_path, pa.table({"c": ["new", None, "a"]}), coder=fitted.files["coder.json"]
    )

    assert TabularTokenizer(fitted.codes).decode(fitted.documents[1]) == "<|other|><|endoftext|>"
    assert decoded(later)["c"].to_pylist() == ["<|other|>", None, "a"]
    assert "rare or unseen label: 1, first at" in later.notes[0]


def test_a_key_that_returns_is_gathered_unless_runs_are_asked_for(tmp_path):
    for size in (1, 9):
        found = tokenize(tmp_path, "card\n0\n1\n0\n1\n", document_by="card", rows_per_shard=size)
        assert sorted(rows_of(found)) == ["0\n0", "1\n1"]
    runs = tokenize(tmp_path, "card\n0\n1\n0\n", document_by="card", gather=False)
    assert rows_of(runs) == ["0", "1", "0"]
    assert not tokenize(tmp_path, "card\n0\n0\n1\n", document_by="card", rows_per_shard=1).notes


@settings(max_examples=25)
@given(
    rows=st.lists(st.tuples(st.integers(0, 5), st.integers(-9, 9)), min_size=1, max_size=25),
    rows_per_shard=st.integers(1, 9),
    block_bytes=st.integers(1, 60),
    gathering=st.sampled_from([{}, {"gather": False}, {"gather": True}, {"sort_by": "at"}]),
    columns=st.sampled_from([["key", "row"], ["key", "at", "row"]]),
    format_name=st.sampled_from(["megatron", "parquet"]),
)
def test_documents_and_their_split_are_the_same_for_any_shards(
    tmp_path_factory, rows, rows_per_shard, block_bytes, gathering, columns, format_name
):
    folder = tmp_path_factory.mktemp("documents")
    table = "key,at,row\n" + "".join(f"{key},{at},{row}\n" for row, (key, at) in enumerate(rows))
    options = {"document_by": "key", "validation": 0.4, "format": format_name, **gathering}
    try:
        whole = tokenize(folder, table, columns, **options)
    except BadInput as error:
        assume("No document was drawn" not in str(error))
        raise
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "BLOCK_BYTES", block_bytes)
        cut = tokenize(folder, table, columns, rows_per_shard=rows_per_shard, **options)

    assert (cut.documents, cut.splits) == (whole.documents, whole.splits)
    found = [[int(row.split("|")[-1]) for row in text.split("\n")] for text in rows_of(cut)]
    keys, trained = [rows[document[0]][0] for document in found], cut.splits.get("train", 0)
    assert not set(keys[:trained]) & set(keys[trained:])
    assert sorted(row for document in found for row in document) == list(range(len(rows)))
    for key, document in zip(keys, found, strict=True):
        own = [row for row in range(len(rows)) if rows[row][0] == key]
        if "sort_by" in gathering:
            own.sort(key=lambda row: rows[row][1])
        assert set(document) <= set(own) if gathering == {"gather": False} else document == own


def test_the_validation_split_has_its_share_of_the_rows(tmp_path):
    found = tokenize(tmp_path, pa.table({"n": range(5000)}), validation=0.1)
    assert found.splits["validation"] == pytest.approx(500, abs=60)


def test_a_split_with_no_document_is_refused(tmp_path):
    with pytest.raises(BadInput, match="No document was drawn for"):
        tokenize(tmp_path, "card\n7\n7\n", document_by="card", validation=0.5)
