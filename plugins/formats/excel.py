"""The reader of Excel workbooks, which gives one sheet's cells as text."""

import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from datetime import datetime, time
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.base import Model
from shardmill.core.errors import BadInput, explaining_damage, nearest_name
from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.store import FileRef
from shardmill.core.table import Block, Layout, Scan, Shard, TableInput
from shardmill.engine.format import RawRows, Reader, Wanted
from shardmill.engine.table.source import notation_of
from shardmill.plugins.formats.archives import ZIP, is_workbook, require_modest
from shardmill.plugins.formats.columnar import BLOCK_ROWS

# The header is looked for in this many rows.
FIRST_ROWS = 50
MAX_CELLS = 20_000_000
LAST_ROW_IN_EXCEL = 1 << 20


class Row(NamedTuple):
    """A row that is not empty, up to its last filled cell."""

    number: int
    cells: tuple[str, ...]
    is_all_text: bool


class ExcelReader(Reader):
    """The reader of xlsx. A sheet is held in memory whole."""

    class Settings(Model):
        sheet: str | None = None

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return head.startswith(ZIP) and is_workbook(file.uri)

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        if not (rows := self._rows(file)):
            return Layout(columns=(), shapes={}, dialect={"titles": 0, "first": 0, "left": 0})
        given, notes = self.options.columns, []
        titles = _titles(rows, list(given or wanted.required))
        top = rows[titles]
        left = min(next(at for at, c in enumerate(row.cells) if c) for row in rows[titles:])
        width = max(len(row.cells) for row in rows[titles:]) - left
        names = [cell.strip() for cell in _padded(top, left, width)]
        if len(given) not in (0, width):
            raise BadInput(f"{file.uri} has {width} columns; `input.columns` names {len(given)}.")
        is_named = _holds(top, list(given or wanted.required))
        if (has_header := self.options.header) is None:
            has_header = is_named or (top.is_all_text and not given)
            if not is_named and (not given or top.is_all_text):
                role = "the header" if has_header else "data"
                notes.append(
                    f"{file.uri}, row {top.number} was taken for {role}. If not, set `header`."
                )
        if titles:
            notes.append(f"{file.uri}: what lies above row {top.number} was taken for a title.")
        columns = [(has_header and name) or f"column_{at}" for at, name in enumerate(names, 1)]
        return Layout(
            columns=given or tuple(columns),
            is_positional=not has_header and not given,
            dialect={"titles": titles, "first": titles + has_header, "left": left},
            notes=tuple(notes),
            shapes={},
        )

    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        every = self._rows(file)
        rows = every[layout.dialect["first"] :]
        cuts = {*range(0, len(rows), BLOCK_ROWS), *range(0, len(rows), rows_per_shard), len(rows)}
        blank = every[-1].number - len(every) if every else 0
        return Scan(
            # Of the cells, since saving a workbook again changes its bytes.
            checksum=f"xxh3-cells:{digest([layout.columns, [row.cells for row in rows]])}",
            blocks=tuple(Block(a, b, a, b - a, rows[a].number) for a, b in pairwise(sorted(cuts))),
            dropped={"blank": blank, "above the header": layout.dialect["titles"]},
        )

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        layout = shard.layout
        rows = self._rows(shard.file)[layout.dialect["first"] :]
        for block in shard.blocks:
            own = rows[block.start : block.end]
            cells = [_padded(row, layout.dialect["left"], len(layout.columns)) for row in own]
            arrays = {n: pa.array([row[at] for row in cells]) for n, at in columns.items()}
            yield partial(RawRows, block, arrays, np.array([row.number for row in own]))

    def _rows(self, file: FileRef) -> list[Row]:
        # Number cells are spelt with the decimal mark that text cells are said to have.
        return _sheet(file, self.settings.sheet, notation_of(self.options).decimal)


def _padded(row: Row, left: int, width: int) -> tuple[str, ...]:
    return row.cells[left:] + ("",) * (left + width - len(row.cells))


def _holds(row: Row, names: list[str]) -> bool:
    return bool(names) and all(positions(names, row.cells).values())


def _titles(rows: list[Row], names: list[str]) -> int:
    """How many rows lie above the table: up to the one with the names, or else lone texts."""
    first = rows[:FIRST_ROWS]
    if named := [at for at, row in enumerate(first) if _holds(row, names)]:
        return named[0]
    for at, row in enumerate(first):
        if sum(map(bool, row.cells)) > 1:
            return at if row.is_all_text else 0
        if not row.is_all_text:
            break
    return 0


@lru_cache(maxsize=1)
def _sheet(file: FileRef, name: str | None, decimal: str) -> list[Row]:
    """The rows of a sheet. Parsing is slow, so the stages of a run share the last one."""
    rows = []
    with _workbook(file, data_only=True) as results, _workbook(file, data_only=False) as formulas:
        name = _chosen(file.uri, results, name)
        pairs = zip(
            _values(file.uri, results[name]), _values(file.uri, formulas[name]), strict=True
        )
        for number, (values, written) in enumerate(pairs, 1):
            for value, source in zip(values, written, strict=True):
                # A formula whose result is empty text has the type "str".
                if value.value is None and source.data_type == "f" and value.data_type != "str":
                    raise BadInput(
                        f"{file.uri}, cell {source.coordinate}: the formula has no stored result. "
                        "Open the workbook in a spreadsheet program and save it."
                    )
            texts = [_text(cell.value, decimal) for cell in values]
            while texts and not texts[-1].strip():
                texts.pop()
            if texts:
                is_all_text = all(isinstance(cell.value, str | None) for cell in values)
                rows.append(Row(number, tuple(texts), is_all_text))
    return rows


@contextmanager
def _workbook(file: FileRef, *, data_only: bool) -> Iterator[Any]:
    openpyxl = import_extra("openpyxl", "excel")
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
        with closing(openpyxl.load_workbook(source, read_only=True, data_only=data_only)) as book:
            yield book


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
    return "" if value is None else str(value)
