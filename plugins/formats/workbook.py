"""The cells of one sheet of an Excel workbook, as text."""

import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime, time
from functools import lru_cache
from typing import IO, Any, NamedTuple
from xml.etree.ElementTree import iterparse

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput, explaining_damage, nearest_name
from shardmill.plugins.formats.zip_files import require_modest
from shardmill.storage import store
from shardmill.storage.store import FileRef

MAX_CELLS = 20_000_000
LAST_ROW_IN_EXCEL = 1 << 20
# What a cell holds. `OTHER` is a date, a time or a boolean.
EMPTY, TEXT, NUMBER, OTHER = " ", "t", "n", "o"
# ECMA-376's ST_Xstring: a UTF-16 unit that XML cannot hold, or an underscore before such a look.
_ESCAPED = re.compile(r"_x([0-9A-Fa-f]{4})_")
_SUM = re.compile(r"=(?:SUM\(|SUBTOTAL\(\d+,)\$?([A-Z]+)\$?\d+:\$?\1\$?(\d+)\)", re.IGNORECASE)
_SUM_OF_TABLE = re.compile(r"=SUBTOTAL\(\d+,[\w.]*\[[^\]]+\]\)", re.IGNORECASE)
_MERGED = re.compile(rb"<(?:\w+:)?mergeCell\s[^>]*?ref=[\"']([A-Z]+\d+:[A-Z]+\d+)")


class Row(NamedTuple):
    """A row that is not empty, up to its last filled cell."""

    number: int
    cells: tuple[str, ...]
    # A letter for each cell, such as `TEXT`.
    kinds: str
    # Whether a formula in it sums up cells above itself.
    has_sum: bool = False
    # Whether a merged range starts in it.
    is_merged: bool = False

    @property
    def is_all_text(self) -> bool:
        return not self.kinds.strip(TEXT + EMPTY)

    def kind(self, column: int) -> str:
        return self.kinds[column : column + 1] or EMPTY


@lru_cache(maxsize=1)
def sheet_rows(file: FileRef, name: str | None, decimal: str) -> list[Row]:
    """The rows of a sheet. Parsing is slow, so the stages of a run share the last one."""
    rows = []
    # By column: a formula's place, if all formulas there have given 0.
    zeros: dict[int, str | None] = {}
    with _workbook(file, data_only=True) as results, _workbook(file, data_only=False) as formulas:
        name = _chosen(file.uri, results.wb, name)
        sheets = (_values(file.uri, each.wb[name]) for each in (results, formulas))
        for number, (values, written) in enumerate(zip(*sheets, strict=True), 1):
            has_sum = False
            for at, (value, source) in enumerate(zip(values, written, strict=True)):
                if source.data_type != "f":
                    continue
                # A formula whose result is empty text has the type "str".
                if value.value is None and value.data_type != "str":
                    raise _uncalculated(file, source.coordinate)
                # In a cell that is formatted as a date, 0 is midnight.
                is_zero = value.value in (0, time()) and value.data_type != "b"
                zeros[at] = zeros.get(at, source.coordinate) if is_zero else None
                has_sum |= _sums_cells_above(source)
            texts = [_text(cell.value, decimal) for cell in values]
            while texts and not texts[-1].strip():
                texts.pop()
            if texts:
                kinds = "".join(_kind(cell.value) for cell in values[: len(texts)])
                rows.append(Row(number, tuple(texts), kinds, has_sum))
        if (cell := next(filter(None, zeros.values()), None)) and _awaits_calculation(results):
            raise _uncalculated(file, cell)
        with results.wb[name]._get_source() as source:
            return _with_merges(file, rows, source)


def _uncalculated(file: FileRef, cell: str) -> BadInput:
    return BadInput(
        f"{file.uri}, cell {cell}: the formula has no stored result. "
        "Open the workbook in a spreadsheet program, have it recalculated, and save it."
    )


def _awaits_calculation(reader: Any) -> bool:
    """Whether a workbook's writer did not calculate it. XlsxWriter then stores 0 for a result."""
    # Not openpyxl's `calculation`, which is true where the file says nothing.
    with reader.archive.open(reader.parser.workbook_part_name) as source:
        settings = [node.attrib for _, node in iterparse(source) if node.tag.endswith("}calcPr")]
    return any(
        each.get("fullCalcOnLoad") in ("1", "true") or each.get("calcOnSave") in ("0", "false")
        for each in settings
    )


def _sums_cells_above(cell: Any) -> bool:
    formula = str(cell.value)
    if found := _SUM.fullmatch(formula):
        return bool(found[1].upper() == cell.column_letter and int(found[2]) < cell.row)
    return bool(_SUM_OF_TABLE.fullmatch(formula))


def _with_merges(file: FileRef, rows: list[Row], source: IO[bytes]) -> list[Row]:
    """The rows, with the value of a merged range in each of its rows. Only the first stores it."""
    from openpyxl.utils import range_boundaries

    places, spanned = {row.number: at for at, row in enumerate(rows)}, 0
    for merged in _merged_ranges(source):
        left, top, _, bottom = range_boundaries(merged)
        if (spanned := spanned + max(bottom - top, 0)) > MAX_CELLS:
            raise BadInput(f"{file.uri} is past the limit of {MAX_CELLS:,} cells. Use CSV.")
        if top not in places or (kind := rows[places[top]].kind(left - 1)) == EMPTY:
            continue
        first = rows[places[top]] = rows[places[top]]._replace(is_merged=True)
        for at in (places[number] for number in range(top + 1, bottom + 1) if number in places):
            cells = [*rows[at].cells, *[""] * (left - len(rows[at].cells))]
            kinds = list(rows[at].kinds.ljust(left))
            cells[left - 1], kinds[left - 1] = first.cells[left - 1], kind
            rows[at] = rows[at]._replace(cells=tuple(cells), kinds="".join(kinds))
    return rows


def _merged_ranges(source: IO[bytes]) -> Iterator[str]:
    """A sheet's merged ranges, such as A2:A5. openpyxl gives none of a sheet that it streams."""
    rest = b""
    while chunk := source.read(1 << 20):
        whole, _, rest = (rest + chunk).rpartition(b">")
        yield from map(bytes.decode, _MERGED.findall(whole))


@contextmanager
def _workbook(file: FileRef, *, data_only: bool) -> Iterator[Any]:
    """openpyxl's reader, which has read the workbook `wb`."""
    excel = import_extra("openpyxl.reader.excel", "excel")
    kinds = zipfile.BadZipFile, zlib.error, SyntaxError, LookupError, ValueError, EOFError
    # openpyxl's errors for an attribute that it does not know, or of the wrong kind.
    kinds_of_openpyxl = TypeError, AttributeError, OverflowError
    problem = f"{file.uri} is not a whole Excel workbook"
    with (
        explaining_damage(problem, "Save it again", *kinds, *kinds_of_openpyxl),
        store.open_read(file.uri) as source,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # about styles
    ):
        require_modest(file, sum(each.file_size for each in zipfile.ZipFile(source).infolist()))
        reader = excel.ExcelReader(source, read_only=True, data_only=data_only)
        reader.read_strings = lambda: reader.shared_strings.extend(_shared_strings(reader))
        with closing(reader.archive):
            reader.read()
            yield reader


def _shared_strings(reader: Any) -> Iterator[str]:
    """A workbook's texts as they are stored. openpyxl would delete every `x005F_` in them."""
    from openpyxl.cell.text import Text
    from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS

    if (part := reader.package.find(SHARED_STRINGS)) is None:
        return
    with reader.archive.open(part.PartName[1:]) as source:
        for _, node in iterparse(source):
            if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                yield Text.from_tree(node).content
                node.clear()


def _values(uri: str, sheet: Any) -> Iterator[Any]:
    """A sheet's rows of cells, with an empty one for each row number that it skips."""
    sheet.reset_dimensions()  # some writers state too small a range, which would hide rows
    cells = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        if (cells := cells + len(row)) > MAX_CELLS:
            raise BadInput(f"{uri} is past the limit of {MAX_CELLS:,} cells. Use CSV.")
        if not row and number > LAST_ROW_IN_EXCEL:
            raise BadInput(
                f"{uri} skips to a row past {LAST_ROW_IN_EXCEL:,}, Excel's last. Save it again."
            )
        yield row


def _chosen(uri: str, book: Any, name: str | None) -> str:
    names: list[str] = [sheet.title for sheet in book.worksheets]
    if name is not None:
        if name not in names:
            raise BadInput(f"{uri} has no sheet {name!r}. {nearest_name(name, names)}")
        return name
    filled = [
        n for n in names if any(c.value is not None for r in _values(uri, book[n]) for c in r)
    ]
    if len(filled) > 1:
        raise BadInput(
            f"{uri} has {len(filled)} sheets: {', '.join(filled)}. "
            "Choose one with --input-options sheet=NAME."
        )
    return (filled or names)[0]


def _text(value: object, decimal: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime) and value.time() == time():  # Excel has no type for dates
        return value.date().isoformat()
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 2**63
        return str(int(value)) if is_whole else str(value).replace(".", decimal)
    if isinstance(value, str) and "_x" in value:
        units = _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value)
        return units.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return "" if value is None else str(value)


def _kind(value: object) -> str:
    if value is None or isinstance(value, str):
        return TEXT if value and value.strip() else EMPTY
    return NUMBER if type(value) in (int, float) else OTHER
