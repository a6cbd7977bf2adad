"""Delimited text as reports export it: comments, headers of two rows, and totals."""

import gzip

import pytest

from shardmill import BadInput
from shardmill.core.table import TableInput
from shardmill.storage import store
from shardmill.tables.format import Wanted
from shardmill.tables.scanning import describe
from tests.direct import encode
from tests.serverless import rows_in, run_job

HEADER = "region,orders,revenue\n"
BODY = "north,3,10.50\nsouth,4,20.25\nnorth,1,5.00\neast,2,7.75\n"
RECIPE = {"features": [{"columns": "region", "ops": "text"}, {"columns": ["orders", "revenue"]}]}
CLEAN = {
    "region": ["north", "south", "north", "east"],
    "orders": [3, 4, 1, 2],
    "revenue": [10.5, 20.25, 5, 7.75],
}


@pytest.mark.parametrize("rows_per_shard", [2, 4, 100])
@pytest.mark.parametrize(
    "totals",
    ["Total,10,43.50", "GRAND TOTAL:,,43.5\r\n\r\n", '"Summe",10,10.875\n,,\n', ",10,43.50\n"],
)
def test_a_last_row_that_adds_up_the_others_is_left_out_and_counted(totals, rows_per_shard):
    for content in (text := (HEADER + BODY + totals).encode(), gzip.compress(text)):
        found = encode(content, RECIPE, rows_per_shard=rows_per_shard)

        assert (found.columns, found.dropped["of totals"]) == (CLEAN, 1)


def test_a_table_in_a_markdown_fence_is_read_without_it():
    assert encode(f"```csv\n{HEADER}{BODY}```\n", RECIPE).columns == CLEAN


def test_totals_are_found_at_the_end_of_a_long_file():
    found = encode(HEADER + BODY * 5000 + "Total,50000,217500\n", RECIPE, rows_per_shard=3000)

    assert found.columns["orders"] == CLEAN["orders"] * 5000


@pytest.mark.parametrize("totals", ["Total,99,\n", "West total,10,43.50\nTotal,20,87\n"])
def test_a_row_that_says_total_and_is_no_plain_sum_is_refused(totals):
    with pytest.raises(BadInput, match=r"line [67] looks like a row of totals"):
        encode(HEADER + BODY + totals, RECIPE)


@pytest.mark.parametrize("rows", ["Total,10,43.50\n" + BODY, f"{BODY}Subtotal,10,43.50\n{BODY}"])
def test_totals_above_the_rows_or_between_them_are_refused(rows):
    with pytest.raises(BadInput, match="row [15] of the table looks like a row of totals"):
        encode(HEADER + rows, RECIPE)


def test_a_header_with_a_column_that_has_no_name_is_still_the_header(tmp_path):
    (tmp_path / "log.csv").write_text("user,,city\n1,5,a\n2,6,b\n3,7,a\n")
    layout = describe(store.stat(str(tmp_path / "log.csv")), TableInput(), Wanted())

    assert layout.columns == ("user", "", "city")


def test_total_as_a_value_and_a_last_row_without_a_name_are_data():
    assert encode(f"{HEADER}Total,1,2\n{BODY}Total,2,9\n", RECIPE).columns["orders"] == [
        1,
        3,
        4,
        1,
        2,
        2,
    ]
    assert encode(f"{HEADER}{BODY},2,9\n", RECIPE).columns["orders"] == [3, 4, 1, 2, 2]


@pytest.mark.parametrize(
    "above",
    [
        "# Report: orders by region\n# From 1 May 2026\n# To 2 May 2026\n",
        "# Orders, by region\n# All shops\n",
        "Where,Sales,\n",
        "where,sales,sales\n",
    ],
)
def test_comments_and_a_row_of_groups_above_the_header_change_nothing(tmp_path, above):
    for name, text in (("clean", ""), ("report", above)):
        (tmp_path / "log.csv").write_text(text + HEADER + BODY)
        run_job(tmp_path / "log.csv", tmp_path / name, label="revenue")

    assert rows_in(tmp_path / "report") == rows_in(tmp_path / "clean")


@pytest.mark.parametrize("second", [",pieces,EUR\n", "Region,Orders placed,Net revenue\n"])
def test_a_second_row_of_names_or_units_is_refused_as_such(second):
    with pytest.raises(BadInput, match="line 2 looks like a second row of the header"):
        encode(HEADER + second + BODY, RECIPE)


def test_a_nul_is_named_and_only_utf_16_is_taken_for_that():
    with pytest.raises(BadInput, match="line 2 has a NUL byte"):
        encode(HEADER + BODY.replace("nor", "no\0r", 1), RECIPE)
    for encoding in ("utf-16", "utf-16-be", "utf-32"):
        with pytest.raises(BadInput, match="UTF-16"):
            encode((HEADER + BODY).encode(encoding), RECIPE)
