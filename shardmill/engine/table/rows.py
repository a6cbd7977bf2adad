"""One block of a table, with each bad row set aside and explained."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.table import MAX_QUOTED_CHARACTERS
from shardmill.engine.format import RawRows
from shardmill.engine.table.values import (
    Notation,
    as_integers,
    as_numbers,
    as_numerals,
    as_text,
    each_item,
)
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of


class Reject(NamedTuple):
    """A bad row: where it is, what is wrong with it, and its text."""

    file: str
    # The line from 1, or in a format without lines, the row from 1.
    line: int
    unit: str
    column: str | None
    cause: str
    text: str

    def __str__(self) -> str:
        column = f", column {self.column}" if self.column else ""
        return f"{self.file}, {self.unit} {self.line}{column}: {self.cause}."


class Rows:
    """A block's rows. Read its columns, `refuse` what is wrong, then call `checked`."""

    def __init__(self, source: str, raw: RawRows, notation: Notation, rows_before: int = 0) -> None:
        self.source = source
        self.raw = raw
        # Whole columns, with the rows that have been dropped since.
        self.columns = dict(raw.columns)
        # Each row's place in the block as it was read.
        self.indices: Array = np.arange(raw.block.rows)
        self._rows_before = rows_before
        self.notation = notation._replace(trim=notation.trim and not raw.is_trimmed)
        self._typed: dict[tuple[str, str], pa.Array] = {}
        self._faults: dict[int, tuple[str | None, str]] = {
            row: (None, cause) for row, cause in raw.faults.items()
        }

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def row_numbers(self) -> Array:
        """Each row's number among the rows of all inputs, from 0."""
        return self.indices + (self._rows_before + self.raw.block.first_row)

    def text(self, name: str) -> pa.Array:
        """A column as text."""
        return self._convert(name, "text", lambda items: as_text(items, self.notation))

    def numbers(self, name: str) -> pa.Array:
        """A column as floats. Rows that hold something else than a number are refused."""
        return self._convert(name, "numbers", lambda items: column_of(self._floats(name, items)))

    def integers(self, name: str) -> pa.Array:
        """A column as exact int64, null where missing. Rows with any other value are refused."""

        def convert(items: pa.Array) -> pa.Array:
            floats = self._floats(name, items)
            values, too_large = as_integers(items, floats, self.notation)
            is_bad = too_large | (np.modf(floats)[0] != 0) & ~np.isnan(floats)
            why = "expected a whole number that fits int64, found {!r}".format
            self.refuse(is_bad, name, self._column(name), why)
            return pa.array(values, mask=np.isnan(floats))

        return self._convert(name, "integers", convert)

    def numerals(self, name: str) -> pa.Array:
        """A column of numbers as tokens. Rows that hold something else are refused."""

        def convert(items: pa.Array) -> pa.Array:
            return as_numerals(items, self._floats(name, items), self.notation)

        return self._convert(name, "numerals", convert)

    def refuse(self, mask: Array, name: str, column: pa.Array, why: Callable[[str], str]) -> None:
        """Mark values of a column, or items of its lists, as bad. `why` gets each one's text."""
        places = rows = np.flatnonzero(mask)
        if buffers.is_list(column):
            offsets, column = buffers.items_of(column)
            rows = np.searchsorted(offsets, places, side="right") - 1
        found = as_text(buffers.take(column, places)).to_pylist() if len(places) else []
        for row, value in zip(rows.tolist(), found, strict=True):
            is_quoted = len(value) > 1 and value[0] == value[-1] == '"'
            advice = ". If quotes enclose the fields, set `quoted`" if is_quoted else ""
            self._faults.setdefault(row, (name, why(value[:MAX_QUOTED_CHARACTERS]) + advice))

    def checked(self) -> tuple[Array | None, list[Reject]]:
        """A mask of the rows that nothing has refused, or None for all, and the refused ones."""
        if not self._faults:
            return None, []
        rejects = [self._reject(row, *fault) for row, fault in sorted(self._faults.items())]
        is_good = np.ones(len(self), bool)
        is_good[list(self._faults)] = False
        self._faults = {}
        return is_good, rejects

    def keep(self, mask: Array) -> None:
        rows = np.flatnonzero(mask)
        self.indices = self.indices[rows]
        self._typed = {key: buffers.take(column, rows) for key, column in self._typed.items()}

    def _floats(self, name: str, items: pa.Array) -> Array:
        values, are_usable = as_numbers(items, self.notation)
        if are_usable:
            return values
        self.refuse(np.isinf(values), name, self._column(name), why_not_a_number)
        return np.where(np.isinf(values), np.nan, values)

    def _column(self, name: str) -> pa.Array:
        column = self.columns[name]
        return column if len(column) == len(self) else buffers.take(column, self.indices)

    def _convert(self, name: str, kind: str, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
        if (name, kind) not in self._typed:
            try:
                self._typed[name, kind] = each_item(self._column(name), convert)
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                raise BadInput(
                    f"{self.source}, column {name}: {self.columns[name].type} cannot be read as "
                    f"{kind} ({error}). Flatten or convert the column first."
                ) from None
        return self._typed[name, kind]

    def _reject(self, row: int, column: str | None, cause: str) -> Reject:
        raw, index = self.raw, int(self.indices[row])
        if raw.source_text:
            text = raw.source_text(index)
        else:
            text = repr({name: values[index].as_py() for name, values in raw.columns.items()})
        if raw.lines is None:
            return Reject(self.source, raw.block.first_row + index + 1, "row", column, cause, text)
        return Reject(self.source, int(raw.lines[index]), "line", column, cause, text)


def why_not_a_number(value: str) -> str:
    if any(mark in value for mark in ",.' \xa0") and any(map(str.isdigit, value)):
        advice = "If it is one, set `decimal` or `thousands` to its marks"
    else:
        advice = "If it stands for no value, list it under `missing`"
    return f"expected a finite number, found {value!r}. {advice}"
