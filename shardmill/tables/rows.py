"""One block of a table, with each bad row set aside and explained."""

import re
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.table import MAX_QUOTED_CHARACTERS, StoredType
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.ranges import expand_ranges
from shardmill.tables.coded import Coded
from shardmill.tables.format import RawRows
from shardmill.tables.stored import NUMERIC, stored_type, token_of
from shardmill.tables.types import InputSchema
from shardmill.tables.values import (
    PLAIN,
    Notation,
    as_integers,
    as_numbers,
    as_numerals,
    as_text,
    each_item,
)

# The most rows that `explode` makes of one.
MAX_ITEMS = 1 << 20
# Up to this, float32 holds every whole number.
EXACT_IN_FLOAT32 = 2**24
# The forms in which a column may have been parsed already.
NUMBERS, TIMES = "numbers", "times"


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


class Source(NamedTuple):
    """Where in its file a row is, as a `Reject` says it, and its text."""

    line: int
    unit: str
    text: str

    @classmethod
    def of(cls, raw: RawRows, index: int) -> "Source":
        """The source of one row of a block."""
        if raw.source_text:
            text = raw.source_text(index)
        else:
            text = repr({name: values[index].as_py() for name, values in raw.columns.items()})
        if raw.lines is None:
            return cls(raw.block.first_row + index + 1, "row", text)
        return cls(int(raw.lines[index]), "line", text)


class Rows:
    """A block's rows. Read its columns, `refuse` what is wrong, then call `checked`."""

    def __init__(self, source: str, raw: RawRows, notation: Notation, rows_before: int = 0) -> None:
        self.source = source
        self.raw = raw
        # Whole columns, with the rows that have been dropped since.
        self.columns: MutableMapping[str, pa.Array] = dict(raw.columns)
        # Each row's place in the block as it was read.
        self.indices: Array = np.arange(raw.block.rows)
        self._rows_before = rows_before
        self._whole = raw.block.rows
        # After `repeat`: each row's number, and the place in the block of the row that it repeats.
        self._numbers: Array | None = None
        self._parents: Array | None = raw.places
        self.notation = notation._replace(trim=notation.trim and not raw.is_trimmed)
        self._typed: dict[tuple[str, str], pa.Array] = {}
        self._stored: Mapping[str, StoredType] = {}
        # The columns that rules have made, and whether an expression did.
        self._made: dict[str, bool] = {}
        self._is_request = False
        self._faults: dict[int, tuple[str | None, str]] = {
            row: (None, cause) for row, cause in raw.faults.items()
        }

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def input_row_numbers(self) -> Array:
        """Each row's number among the rows of all inputs, from 0."""
        return self._input_indices + (self._rows_before + self.raw.block.first_row)

    @property
    def row_numbers(self) -> Array:
        """A rising number that is each row's alone, whatever the shards. Draws depend on it."""
        return self.input_row_numbers if self._numbers is None else self._numbers[self.indices]

    def read_as(self, schema: InputSchema, *, is_request: bool) -> None:
        """Read values as those of the fitted files were read."""
        self.notation = self.notation._replace(
            plain_times=schema.exact_tokens, plain_values=schema.plain_values
        )
        self._stored, self._is_request = schema.types, is_request

    def forget_type(self, name: str, *, is_exact: bool = False) -> None:
        """Stop reading a column by a stored type, since it now holds what a rule has made.

        With `is_exact`, it is not trimmed either, and has no markers for missing values.
        """
        self._made[name] = is_exact

    def tokens_for(self, name: str, values: Sequence[str]) -> pa.Array:
        """Values that a recipe lists for a column, as `text` would give them."""
        stored = self._notation_of(name).stored
        return pa.array([token_of(each, stored) for each in values], pa.string())

    def repeat(self, counts: Array, most: int) -> Array:
        """Repeat each row, at most `most` times. Gives each new row's place among its copies."""
        old = np.arange(len(self)).repeat(counts)
        copies = expand_ranges(0, counts)
        self._repeat_columns(old)
        self._numbers, self._parents = (
            self.row_numbers[old] * most + copies,
            self._input_indices[old],
        )
        self.indices, self._typed = np.arange(len(old)), {}
        self._faults = {
            int(np.searchsorted(old, row)): fault for row, fault in self._faults.items()
        }
        self._whole = len(old)
        return np.asarray(copies)

    def put(self, name: str, column: pa.Array) -> None:
        """Add or replace a column, which has a value for each row that is left."""
        if len(self) < self._whole:
            places = np.full(self._whole, -1)
            places[self.indices] = np.arange(len(self))
            column = column.cast(pa.large_string()) if column.type == pa.string_view() else column
            column = column.take(pa.array(places, mask=places < 0))
        self.columns[name] = column
        self._typed = {key: typed for key, typed in self._typed.items() if key[0] != name}

    @property
    def refused(self) -> list[int]:
        """The rows that have been refused since `checked` was last called."""
        return list(self._faults)

    def clear_refused(self) -> bool:
        """Take back every refusal. Gives whether there was any."""
        had_any, self._faults = bool(self._faults), {}
        return had_any

    def has_parsed(self, name: str, form: str) -> bool:
        """Whether a column has been parsed as `NUMBERS` or `TIMES`, and has no bad value."""
        return False

    def parsed(self, name: str, form: str) -> Array:
        """The values of a column that `has_parsed`."""
        raise KeyError(name)

    def has_codes(self, name: str) -> bool:
        """Whether a column's text has been turned into codes."""
        return False

    def coded(self, name: str) -> Coded:
        """The codes of a column that `has_codes`."""
        raise KeyError(name)

    def text(self, name: str) -> pa.Array:
        """A column as text."""
        return self._convert(name, "text", lambda items: as_text(items, self._notation_of(name)))

    def numbers(self, name: str) -> pa.Array:
        """A column as floats. Rows that hold something else than a number are refused."""

        def convert(items: pa.Array) -> pa.Array:
            notation = self._notation_of(name)
            floats = self._floats(name, items, notation)
            if notation.stored == "float32" and not self._is_request:
                self._refuse_rounded(name, items, floats)
            return column_of(floats)

        return self._convert(name, "numbers", convert)

    def integers(self, name: str) -> pa.Array:
        """A column as exact int64, null where missing. Rows with any other value are refused."""

        def convert(items: pa.Array) -> pa.Array:
            items, notation = self._with_exact_digits(name, items)
            floats = self._floats(name, items, notation)
            values, too_large = as_integers(items, floats, notation)
            is_bad = too_large | (np.modf(floats)[0] != 0) & ~np.isnan(floats)
            why = "expected a whole number that fits int64, found {!r}".format
            self.refuse(is_bad, name, self._column(name), why)
            return pa.array(values, mask=np.isnan(floats))

        return self._convert(name, "integers", convert)

    def numerals(self, name: str) -> pa.Array:
        """A column of numbers as tokens. Rows that hold something else are refused."""

        def convert(items: pa.Array) -> pa.Array:
            items, notation = self._with_exact_digits(name, items)
            return as_numerals(items, self._floats(name, items, notation), notation)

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

    @property
    def _input_indices(self) -> Array:
        return self.indices if self._parents is None else self._parents[self.indices]

    def _notation_of(self, name: str) -> Notation:
        if self._made.get(name):
            return self.notation.as_written._replace(trim=False, missing=())
        if name in self._made:
            return self.notation.as_written
        stored = self._stored.get(name)
        return self.notation._replace(stored=stored) if stored else self.notation

    def _with_exact_digits(self, name: str, items: pa.Array) -> tuple[pa.Array, Notation]:
        """Values for `integers` and `numerals`, and their notation. None goes through a float."""
        notation = self._notation_of(name)
        if notation.stored not in NUMERIC:
            return items, notation
        if pa.types.is_integer(items.type):
            return items, notation._replace(stored="number")
        return as_text(items, notation), PLAIN if stored_type(items.type) else notation.as_written

    def _refuse_rounded(self, name: str, items: pa.Array, floats: Array) -> None:
        """Refuse the whole numbers of a later, wider file that the fit's float32 would change."""
        if items.type == pa.float32() or not (np.abs(floats) >= EXACT_IN_FLOAT32).any():
            return
        given = as_numbers(items, self.notation)[0]
        with np.errstate(over="ignore"):
            printed = column_of(floats.astype(np.float32)).cast(pa.string()).cast(pa.float64())
        is_changed = (given == np.floor(given)) & (given != floats) & (given != printed.to_numpy())
        why = "{} does not fit float32, which the column was fitted as. Fit again".format
        self.refuse(is_changed & ~np.isnan(floats), name, self._column(name), why)

    def _floats(self, name: str, items: pa.Array, notation: Notation) -> Array:
        values, are_usable = as_numbers(items, notation)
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
        line, unit, text = self._source_of(int(self._input_indices[row]))
        return Reject(self.source, line, unit, column, cause, text)

    def _source_of(self, index: int) -> Source:
        return Source.of(self.raw, index)

    def _repeat_columns(self, old: Array) -> None:
        self.columns = {name: buffers.take(self._column(name), old) for name in self.columns}


def why_not_a_number(value: str) -> str:
    if any(character.isdecimal() and not character.isascii() for character in value):
        advice = "Write it with the digits 0 to 9"
    elif re.fullmatch(r"[\d.,]+-|\([\d.,]+\)", value):
        advice = "Write its minus sign in front"
    elif re.fullmatch(r"[-+]?\d*([,.'\s]\d+)+", value):
        advice = "If it is one, set `decimal` or `thousands` to its marks"
    elif any(map(str.isdigit, value)):
        advice = "Leave only the number in its cell"
    else:
        advice = "If it stands for no value, list it under `missing`"
    return f"expected a finite number, found {value!r}. {advice}"
