"""Workbooks as people and programs save them: escapes, formulas, totals and headers."""

from contextlib import contextmanager

import pytest
import xlsxwriter

from shardmill import BadInput
from shardmill.tables.format import READERS
from shardmill.testing import check_reader
from tests import table_writers as writers
from tests.inputs import RECIPE, numbers, run

SHOPS = [["shop", "n", "y"], ["Esso", 4, 1], ["Aral", 7, 0], ["Esso", 9, 1]]


@pytest.fixture
def book(tmp_path):
    return tmp_path / "book.xlsx"


@contextmanager
def sheet_of(path, rows, **options):
    with xlsxwriter.Workbook(path, options) as workbook:
        sheet = workbook.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        yield sheet


@pytest.mark.parametrize("is_inline", [False, True])
def test_text_comes_back_as_it_was_before_it_was_escaped(book, is_inline):
    texts = ["a\x01b\rc", "_x000D_", "sku_x005F_7", "x005F_", "_x0041_x0042", "plain_x"]

    with sheet_of(book, [["t_x0020_"], *([text] for text in texts)], constant_memory=is_inline):
        pass

    check_reader(READERS.find("excel"), book, {"t_x0020_": texts})


def test_an_escaped_surrogate_pair_is_one_character(book):
    writers.write_edited_sheet(book, [["t"], ["@@"]], b"@@", b"_xD83D__xDE00_")

    check_reader(READERS.find("excel"), book, {"t": ["\N{GRINNING FACE}"]})


def test_a_zero_is_a_result_only_in_a_workbook_that_was_calculated(book, out):
    rows = [["n", "y"], ["=5-5", 1], ["=6-6", 0]]
    writers.write_sheets(book, May=rows)
    with pytest.raises(BadInput, match="cell A2: the formula has no stored result"):
        run(book, out)

    writers.write_edited_sheet(book, rows, b' fullCalcOnLoad="1"', b"")
    run(book, out)
    assert numbers(out) == [0, 0]


def test_results_that_a_program_stored_may_include_a_zero(book, out):
    with sheet_of(book, [["n", "y"], ["=5-5", 1], [None, 0]]) as sheet:
        sheet.write_formula("A3", "=1+2", value=3)

    run(book, out)

    assert numbers(out) == [0, 3]


@pytest.mark.parametrize(
    "last", [["Grand Total", 20, 2], ["Summe:", 20, None], ["TOTAL", 20, 2 / 3]]
)
def test_a_row_of_totals_is_no_data(book, out, last):
    writers.write_sheets(book, May=[*SHOPS, last])

    assert run(book, out).manifest.dropped == {"total": 1}
    assert numbers(out) == [4, 7, 9]


def test_subtotals_are_known_by_their_numbers_or_their_formulas(book, out):
    more = [["Esso Total", 20, 2], ["Agip", 1, 1], ["Agip", 2, 1], ["Agip Total", 3, 2]]
    with sheet_of(book, [*SHOPS, *more]) as sheet:
        sheet.write_formula("B9", "=SUM(B2:B8)", value=46)

    assert run(book, out).manifest.dropped == {"total": 3}
    assert numbers(out) == [4, 7, 9, 1, 2]


def test_the_company_total_is_data(book, out):
    writers.write_sheets(book, May=[*SHOPS, ["Total", 5, 0]])

    run(book, out)

    assert numbers(out) == [4, 7, 9, 5]


def test_a_name_in_the_data_is_no_total_where_it_adds_up_by_chance(book, out):
    writers.write_sheets(book, May=[*SHOPS, ["Total", 20, 2], ["Total", 3, 0]])

    check_reader(READERS.find("excel"), book, {"n": [4, 7, 9, 20, 3]})


@pytest.mark.parametrize("last", [["Total", 21, 1], ["Total", 3, None]])
def test_a_total_that_does_not_add_up_is_refused(book, out, last):
    writers.write_sheets(book, May=[*SHOPS, last])

    with pytest.raises(BadInput, match="row 5 looks like a total"):
        run(book, out)


def test_a_row_of_units_is_refused_as_a_second_header(book, out):
    writers.write_sheets(book, May=[SHOPS[0], [None, "litres", None], *SHOPS[1:]])

    with pytest.raises(BadInput, match="a header of two rows, 1 and 2"):
        run(book, out)


def test_a_header_under_group_names_is_read_by_its_second_row_or_refused(book, out):
    with sheet_of(book, [[], *SHOPS]) as sheet:
        sheet.merge_range("A1:B1", "sale")
        sheet.merge_range("C1:C2", "y")

    run(book, out)
    assert numbers(out) == [4, 7, 9]
    with pytest.raises(BadInput, match="a header of two rows, 1 and 2"):
        run(book, out, RECIPE | {"features": [{"columns": "sale"}]})


def test_a_missing_value_in_the_first_row_is_no_header(book, out):
    writers.write_sheets(book, May=[["shop", "n"], ["Agip", "n/a"], ["Esso", 2], ["Aral", 3]])

    check_reader(READERS.find("excel"), book, {"shop": ["Agip", "Esso", "Aral"]})


def test_a_header_is_no_data_when_the_recipe_renames_its_columns(book, out):
    writers.write_sheets(book, May=[["Litres", "Paid"], [4, 1], [7, 0]])

    run(book, out, RECIPE | {"input": {"columns": ["n", "y"]}})

    assert numbers(out) == [4, 7]


def test_a_merged_cell_gives_its_value_to_each_of_its_rows(book):
    with sheet_of(book, [["n", "shop"], [1], [2], [3], [4]]) as sheet:
        sheet.merge_range("B2:B4", "Esso")

    check_reader(READERS.find("excel"), book, {"n": [1, 2, 3, 4], "shop": ["Esso"] * 3 + [""]})
