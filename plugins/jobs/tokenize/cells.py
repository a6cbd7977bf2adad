"""A block's columns as the numbers and labels that coders take."""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.table import Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.table.rejects import Rejects
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.source import map_rows, notation_of
from shardmill.engine.table.values import Notation, as_numbers, as_text
from shardmill.kernels import buffers
from shardmill.plugins.jobs.tokenize.encode import Mask, Numbers
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import INT64, MISSING

Result = TypeVar("Result")


class Reading(Model):
    """How every pass reads the table. `max_bad_rows` is 0 to stop at the first."""

    table: TableInput = TableInput()
    max_bad_rows: int = 0
    bad_values_are_missing: bool = False


class Cells:
    """One block. Its rows keep their places; `good_rows` tells which of them count."""

    def __init__(self, rows: Rows, notation: Notation) -> None:
        self.rows = rows
        self.rejects: list[Reject] = []
        self._notation = notation
        for name, column in rows.columns.items():
            if pa.types.is_nested(column.type):
                raise BadInput(
                    f"{rows.source}, column {name}: a cell takes one value, not a list. "
                    "Flatten the column, or leave it out with --columns."
                )

    def text(self, name: str) -> pa.Array:
        return self.rows.text(name)

    def is_typed_as_text(self, name: str) -> bool:
        """Whether the file says that the column is text. A text file cannot."""
        kind = self.rows.columns[name].type
        return self.rows.raw.lines is None and not _is_number(getattr(kind, "value_type", kind))

    def floats(self, name: str) -> Numbers:
        return self.parse(self.values(name))

    def values(self, name: str) -> pa.Array:
        """The column as it is stored if that is a kind of number, and otherwise as text."""
        column = self.rows.columns[name]
        return column if _is_number(column.type) else self.text(name)

    def parse(self, column: pa.Array) -> Numbers:
        """For what `values` gave, whose text is trimmed and has its missing values emptied."""
        notation = self._notation._replace(trim=False)
        notation = notation if _is_number(column.type) else notation._replace(missing=())
        values, are_usable = as_numbers(column, notation)
        missing, unreadable = np.isnan(values), np.isinf(values)
        if not are_usable:
            odd = np.flatnonzero(unreadable)
            words = pc.ascii_lower(as_text(buffers.take(column, odd)).cast(pa.large_string()))
            spelt_nan = odd[pc.equal(words, MISSING).to_numpy(zero_copy_only=False)]
            missing[spelt_nan], unreadable[spelt_nan] = True, False
        absent = missing | unreadable
        return Numbers(
            np.where(absent, 0.0, values) if absent.any() else values, missing, unreadable
        )

    def integers(self, name: str) -> Numbers:
        """Exact over all of int64. A fraction is cut off and kept apart."""
        floats = self.floats(name)
        whole = np.trunc(floats.values)
        is_inexact = np.abs(whole) >= 2**53
        values = np.where(is_inexact, 0, whole).astype(np.int64)
        too_large = np.zeros_like(is_inexact)
        if len(large := np.flatnonzero(is_inexact)):
            values[large], too_large[large] = self._exact(buffers.take(self.text(name), large))
        fractions = floats.values - whole
        return floats._replace(
            values=values, too_large=too_large, fractions=fractions if fractions.any() else None
        )

    def refuse(self, mask: Mask, name: str, why: Callable[[str], str]) -> None:
        if mask.any():
            self.rows.refuse(mask, name, self.text(name), why)

    def good_rows(self) -> Mask:
        """Call once, after the last `refuse`."""
        is_good, self.rejects = self.rows.checked()
        return np.ones(len(self.rows), np.bool_) if is_good is None else is_good

    def example(self, row: int, name: str) -> str:
        """Where a cell is and what it holds."""
        raw = self.rows.raw
        place = (
            f"row {raw.block.first_row + row + 1}"
            if raw.lines is None
            else f"line {raw.lines[row]}"
        )
        return f"{self.rows.source}, {place}: {self.text(name)[row].as_py()[:60]!r}"

    def _exact(self, text: pa.Array) -> tuple[buffers.Array, buffers.Array | bool]:
        try:
            return text.cast(pa.large_string()).cast(pa.int64()).to_numpy(), False
        except pa.ArrowInvalid:  # past int64, or written with marks or an exponent
            marks = {self._notation.thousands or " ": "", self._notation.decimal: "."}
            plain = str.maketrans(marks | dict.fromkeys(" \xa0\u202f", ""))
            exact = [int(Decimal(number.translate(plain))) for number in text.to_pylist()]
            fits = np.array([number in INT64 for number in exact])
            return np.array([number if number in INT64 else 0 for number in exact]), ~fits


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def map_cells(
    task: TaskContext,
    shard: Shard,
    reading: Reading,
    columns: Iterable[str],
    function: Callable[[Cells], Result],
    rejects: Rejects | None = None,
) -> Iterator[Result]:
    """Apply a function to each block, in order. A bad row stops it, unless it may be skipped."""
    notation = notation_of(reading.table, shard.layout)
    rejects = Rejects(reading.max_bad_rows) if rejects is None else rejects

    def apply(rows: Rows) -> tuple[Result, list[Reject]]:
        cells = Cells(rows, notation)
        return function(cells), cells.rejects

    for result, bad_rows in map_rows(task, shard, reading.table, columns, apply):
        rejects.add(bad_rows)
        yield result
