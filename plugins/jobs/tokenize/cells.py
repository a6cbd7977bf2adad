"""A block's columns as the numbers and labels that coders take."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.base import Model
from shardmill.core.table import MAX_QUOTED_CHARACTERS, Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.plugins.jobs.tokenize import serial_dates
from shardmill.plugins.jobs.tokenize.encode import Mask, Numbers
from shardmill.plugins.jobs.tokenize.plain_decimals import column_in_units
from shardmill.plugins.jobs.tokenize.tabular_tokens import doubles
from shardmill.plugins.jobs.tokenize.tabular_tokens.amounts import MARKS, Mark, parse_amount
from shardmill.plugins.jobs.tokenize.tabular_tokens.coders import (
    AnyNumberCode,
    DecimalCode,
    DoubleCode,
    TimeCode,
    Unit,
)
from shardmill.plugins.jobs.tokenize.tabular_tokens.config import SPELT_KINDS, ColumnConfig
from shardmill.plugins.jobs.tokenize.tabular_tokens.units import NO_NUMBER, times_in_units
from shardmill.tables.evidence import numbers_in
from shardmill.tables.rejects import Rejects
from shardmill.tables.rows import Reject, Rows, why_not_a_number
from shardmill.tables.scanning import map_rows, notation_of
from shardmill.tables.values import Notation, as_integers

Result = TypeVar("Result")
_OR_A_CATEGORY = ". If the column holds codes, make it a category in --columns"
_PAST_A_MICROSECOND = r":\d\d[.,]\d{6}\d*[1-9]"


class ReadSettings(Model):
    """How every pass reads the table. `max_bad_rows` is 0 to stop at the first."""

    table: TableInput = TableInput()
    max_bad_rows: int = 0
    bad_values_are_missing: bool = False
    # Whether a value that its coder cannot hold takes the ids of a near one, as in NeMo.
    takes_nearest: bool = False


class Cells:
    """One block. Its rows keep their places; `good_rows` tells which of them count."""

    def __init__(self, rows: Rows, notation: Notation, *, is_mark_given: bool = False) -> None:
        self.rows = rows
        self.rejects: list[Reject] = []
        self._notation = notation
        self._is_mark_given = is_mark_given
        for name, column in rows.columns.items():
            if pa.types.is_nested(column.type):
                raise BadInput(
                    f"{rows.source}, column {name}: a cell takes one value, not a list. "
                    "Flatten the column, or leave it out with --columns."
                )

    def text(self, name: str) -> pa.Array:
        """A column as text."""
        return self.rows.text(name)

    def is_typed_as_text(self, name: str) -> bool:
        """Whether the file says that the column is text. A text file cannot."""
        kind = self.rows.columns[name].type
        return self.rows.raw.lines is None and not _is_number(getattr(kind, "value_type", kind))

    def is_boolean(self, name: str) -> bool:
        """Whether the file says that the column holds booleans."""
        return bool(pa.types.is_boolean(self.rows.columns[name].type))

    def marks(self, name: str) -> tuple[Mark, ...]:
        """The decimal marks that a column's text may have."""
        if _is_number(self.rows.columns[name].type):
            return (".",)
        if self._notation.decimal == ",":
            return (",",)
        return (".",) if self._is_mark_given else MARKS

    def coded_as(self, column: ColumnConfig | AnyNumberCode) -> Numbers:
        """A column as the numbers that its kind of coder takes."""
        if isinstance(column, ColumnConfig | DoubleCode) and column.floor is not None:
            floats = self.floats(column.name)
            ranks, too_small = doubles.ranks_of(floats.values, column.floor)
            return Numbers(ranks, floats.missing, floats.unreadable | too_small)
        if column.code_type not in SPELT_KINDS:
            return (self.integers if column.code_type == "int" else self.floats)(column.name)
        assert isinstance(column, ColumnConfig | DecimalCode | TimeCode)
        if not isinstance(column, DecimalCode) and column.format and column.unit:
            return self._times(self.text(column.name), column.format, column.unit)
        assert not isinstance(column, TimeCode)
        marks, text = self.marks(column.name), self.text(column.name)
        mark = column.mark if column.mark and column.mark in marks else marks[0]
        return Numbers(*column_in_units(text, column.places or 0, column.symbol or "", mark))

    @staticmethod
    def _times(text: pa.Array, time_format: str, unit: Unit) -> Numbers:
        """Digits past the microsecond count as a fraction, whose size nothing needs."""
        times = Numbers(*times_in_units(text, time_format, unit))
        spelt = text.cast(pa.large_string()).fill_null("")
        is_finer = np.asarray(pc.match_substring_regex(spelt, _PAST_A_MICROSECOND))
        return times._replace(fractions=is_finer / 2) if is_finer.any() else times

    def floats(self, name: str) -> Numbers:
        """A column as floats, with 0 where a value is missing or is no number."""
        values = self.numbers(self.values(name))
        missing, unreadable = np.isnan(values), np.isinf(values)
        absent = missing | unreadable
        return Numbers(
            np.where(absent, 0.0, values) if absent.any() else values, missing, unreadable
        )

    def values(self, name: str) -> pa.Array:
        """The column as it is stored if that is a kind of number, and otherwise as text."""
        column = self.rows.columns[name]
        return column if _is_number(column.type) else self.text(name)

    def numbers(self, column: pa.Array) -> buffers.Array:
        """The `numbers_in` what `values` gave, whose text is trimmed and has no missing markers."""
        markers = self._notation.missing if _is_number(column.type) else ()
        values = numbers_in(column, self._notation._replace(trim=False, missing=markers))
        if not _is_number(column.type) and len(words := np.flatnonzero(np.isinf(values))):
            spelt = buffers.take(column, words).cast(pa.large_string())
            values = values.copy()
            values[words[np.asarray(pc.is_in(spelt, pa.array(NO_NUMBER, spelt.type)))]] = np.nan
        return values

    def integers(self, name: str) -> Numbers:
        """A column as integers, exact over all of int64. A fraction is cut off and kept apart."""
        floats = self.floats(name)
        values, too_large = as_integers(self.values(name), floats.values, self._notation)
        fractions = floats.values - np.trunc(floats.values)
        return floats._replace(
            values=values, too_large=too_large, fractions=fractions if fractions.any() else None
        )

    def refuse(self, mask: Mask, name: str, why: Callable[[str], str]) -> None:
        """Mark some of a column's values as bad."""
        if mask.any():
            self.rows.refuse(mask, name, self.text(name), why)

    def good_rows(self) -> Mask:
        """A mask of the rows that count. Call once, after the last `refuse`."""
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
        value = self.text(name)[row].as_py()[:MAX_QUOTED_CHARACTERS]
        return f"{self.rows.source}, {place}: {value!r}"


def why_unreadable(column: ColumnConfig | AnyNumberCode) -> Callable[[str], str]:
    """What to say of a value that `Cells.coded_as` could not read."""
    if column.code_type == "double":
        return _why_no_double
    if column.code_type not in SPELT_KINDS:
        return why_not_a_number
    spelling = column.model_dump()
    if column.code_type == "time":
        expected = "a time in the format {format!r}, in whole {unit}s".format(**spelling)
    else:
        symbol = f" in {spelling['symbol']}" if spelling["symbol"] else ""
        expected = f"an amount{symbol} of up to 18 digits and {spelling['places']} decimals"

    def why(value: str) -> str:
        found = f"expected {expected}, found {value!r}"
        if column.code_type == "time" and serial_dates.could_be_serial(value):
            return f"{found}, which looks like a serial date of Excel. {serial_dates.ADVICE}"
        if column.code_type == "decimal" and not parse_amount(value, spelling["mark"] or "."):
            return why_not_a_number(value) + _OR_A_CATEGORY
        return f"{found}. Fit on this data, or set its args in --columns"

    return why


def _why_no_double(value: str) -> str:
    with suppress(ValueError):
        if abs(float(value.replace(",", "."))) < 1e150:
            return f"{value} {doubles.TOO_SMALL}. --floats scaled rounds such a column"
    return why_not_a_number(value)


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def map_cells(
    task: TaskContext,
    shard: Shard,
    reading: ReadSettings,
    columns: Iterable[str],
    function: Callable[[Cells], Result],
    rejects: Rejects | None = None,
) -> Iterator[Result]:
    """Apply a function to each block, in order. A bad row stops it, unless it may be skipped."""
    notation = notation_of(reading.table, shard.layout)
    rejects = Rejects(reading.max_bad_rows) if rejects is None else rejects
    is_mark_given = bool(reading.table.decimal or reading.table.thousands == ",")

    def apply(rows: Rows) -> tuple[Result, list[Reject]]:
        cells = Cells(rows, notation, is_mark_given=is_mark_given)
        return function(cells), cells.rejects

    for result, bad_rows in map_rows(task, shard, reading.table, columns, apply):
        rejects.add(bad_rows)
        yield result
