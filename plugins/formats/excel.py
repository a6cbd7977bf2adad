"""The reader of Excel workbooks, which gives one sheet's cells as text."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Layout, Scan, Shard, TableInput
from shardmill.errors import BadInput
from shardmill.plugins.formats.columnar import BLOCK_ROWS
from shardmill.plugins.formats.sheet_totals import without_totals
from shardmill.plugins.formats.workbook import EMPTY, NUMBER, OTHER, Row, sheet_rows
from shardmill.plugins.formats.zip_files import ZIP, is_workbook
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Reader, Wanted
from shardmill.tables.scanning import notation_of

# The header is looked for in this many rows.
FIRST_ROWS = 50
# Text that may stand among numbers without being a name or a unit.
_NO_NAME = re.compile(r"#.*|n/?a|nan|null|none|[-–?.]+|[^a-z]*\d[^a-z]*", re.IGNORECASE)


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
            is_certain = is_named or self._names_numbers(top, rows[titles + 1 :])
            has_header = is_certain or (top.is_all_text and not given)
            if has_header:
                self._require_one_header(file, top, rows[titles + 1 :])
            if not is_certain and (not given or top.is_all_text):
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
        rows = self._data(file, layout)
        totals = len(every) - layout.dialect["first"] - len(rows)
        cuts = {*range(0, len(rows), BLOCK_ROWS), *range(0, len(rows), rows_per_shard), len(rows)}
        blank = every[-1].number - len(every) if every else 0
        return Scan(
            # Of the cells, since saving a workbook again changes its bytes.
            checksum=f"xxh3-cells:{digest([layout.columns, [row.cells for row in rows]])}",
            blocks=tuple(Block(a, b, a, b - a, rows[a].number) for a, b in pairwise(sorted(cuts))),
            dropped={"blank": blank, "above the header": layout.dialect["titles"], "total": totals},
        )

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        layout = shard.layout
        rows = self._data(shard.file, layout)
        for block in shard.blocks:
            own = rows[block.start : block.end]
            cells = [_padded(row, layout.dialect["left"], len(layout.columns)) for row in own]
            arrays = {n: pa.array([row[at] for row in cells]) for n, at in columns.items()}
            yield partial(RawRows, block, arrays, np.array([row.number for row in own]))

    def _rows(self, file: FileRef) -> list[Row]:
        return sheet_rows(file, *self._reading)

    def _data(self, file: FileRef, layout: Layout) -> list[Row]:
        return _data(file, *self._reading, layout.dialect["first"])

    @property
    def _reading(self) -> tuple[str | None, str]:
        # Number cells are spelt with the decimal mark that text cells are said to have.
        return self.settings.sheet, notation_of(self.options).decimal

    def _names_numbers(self, row: Row, below: list[Row]) -> bool:
        """Whether a row of text has a name or a unit above a column that holds no text."""
        for at, cell in enumerate(map(str.strip, row.cells if row.is_all_text else ())):
            if cell and cell not in self.options.missing and not _NO_NAME.fullmatch(cell):
                kinds = {each.kind(at) for each in below[:FIRST_ROWS]} - {EMPTY}
                if kinds and kinds <= {NUMBER, OTHER}:
                    return True
        return False

    def _require_one_header(self, file: FileRef, top: Row, below: list[Row]) -> None:
        if len(below) < 2 or not below[0].is_all_text:
            return
        if top.is_merged or self._names_numbers(below[0], below[1:]):
            raise BadInput(
                f"{file.uri} seems to have a header of two rows, {top.number} and "
                f"{below[0].number}. Keep one row of names, or use those of row {below[0].number} "
                "in a recipe. If that row is data, set `header` to true."
            )


@lru_cache(maxsize=1)
def _data(file: FileRef, name: str | None, decimal: str, first: int) -> list[Row]:
    """A sheet's rows below the header, without totals."""
    return without_totals(file.uri, sheet_rows(file, name, decimal)[first:])


def _padded(row: Row, left: int, width: int) -> tuple[str, ...]:
    return row.cells[left:] + ("",) * (left + width - len(row.cells))


def _holds(row: Row, names: list[str]) -> bool:
    return bool(names) and all(positions(names, row.cells).values())


def _titles(rows: list[Row], names: list[str]) -> int:
    """How many rows lie above the table: up to the one with the names, or else lone texts."""
    first = rows[:FIRST_ROWS]
    if named := [at for at, row in enumerate(first) if _holds(row, names)]:
        # A name that is merged over both rows of a header is in each.
        return named[0] + (first[named[0]].is_merged and named[0] + 1 in named)
    for at, row in enumerate(first):
        if sum(map(bool, row.cells)) > 1:
            return at if row.is_all_text else 0
        if not row.is_all_text:
            break
    return 0
