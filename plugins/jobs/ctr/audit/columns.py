"""A sample's columns as codes, which every check works on."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, frozen, text_of, values_of
from shardmill.kernels.fingerprint import scrambled
from shardmill.kernels.token_table import TokenTable
from shardmill.report.audit import Values
from shardmill.tables.values import EXACT_IN_FLOAT, as_numbers, as_text, is_numeric

MISSING = 0
_EMPTY = buffers.Text(frozen(np.zeros(2, np.uint64)), buffers.NO_BYTES)
# Beyond this, the difference of two numbers may overflow.
LARGEST = 1e300


@dataclass(frozen=True)
class Column:
    """One feature's values. Code 0 is missing. Numbers follow by size, and tokens as first seen."""

    values: Values
    codes: Array
    # The distinct numbers from code 1 on, or else the distinct tokens from code 0 on.
    numbers: Array | None = None
    tokens: pa.Array | None = None
    # For lists: the row of each item. An empty list has one missing item.
    owners: Array | None = None

    @classmethod
    def of(cls, column: pa.Array, summary: Values | None = None) -> "Column":
        """A sample's column. `summary` says what its numbers are, if they stand for lists."""
        if buffers.is_list(column):
            offsets, items = buffers.items_of(column)
            own, lengths = cls._of_text(items), np.diff(offsets)
            codes = np.insert(own.codes, offsets[:-1][lengths == 0], MISSING)
            owners = np.repeat(np.arange(len(column)), np.maximum(lengths, 1))
            return cls("items", codes, tokens=own.tokens, owners=owners)
        if not is_numeric(column):
            return cls._of_text(column)
        numbers = values_of(column) if column.type == pa.float64() else as_numbers(column)[0]
        if column.type == pa.int64() and (np.abs(numbers) >= EXACT_IN_FLOAT).any():
            return cls._of_text(as_text(column))
        is_known, codes = np.isfinite(numbers), np.zeros(len(numbers), np.int64)
        distinct, ranks = np.unique(numbers[is_known].clip(-LARGEST, LARGEST), return_inverse=True)
        codes[is_known] = ranks + 1
        return cls(summary or "numbers", codes, numbers=distinct)

    @classmethod
    def _of_text(cls, column: pa.Array) -> "Column":
        table = TokenTable(len(column))
        table.codes(_EMPTY)
        codes = table.codes(text_of(column)).astype(np.int64)
        return cls("tokens", codes, tokens=table.tokens())

    @property
    def size(self) -> int:
        """The number of codes."""
        return len(self.tokens or ()) if self.numbers is None else len(self.numbers) + 1

    @cached_property
    def counts(self) -> Array:
        """How often each code occurs."""
        return np.bincount(self.codes, minlength=self.size)

    @property
    def distinct(self) -> int:
        """The number of values, without the missing one."""
        return int(np.count_nonzero(self.counts[1:]))

    @property
    def present(self) -> int:
        """The number of values that are not missing."""
        return len(self.codes) - int(self.counts[MISSING])

    @property
    def is_plain(self) -> bool:
        """Whether each row has one value, which is the feature's own."""
        return self.values in ("numbers", "tokens")

    def for_each_value(self, of_rows: Array) -> Array:
        """Something that each row has, repeated for its items."""
        return of_rows if self.owners is None else of_rows[self.owners]

    def row_words(self) -> Array:
        """A number for each row, which rows of equal values share."""
        if self.owners is None:
            return self.codes.view(np.uint64)
        starts = np.flatnonzero(np.diff(self.owners, prepend=-1))
        return np.add.reduceat(scrambled(self.codes, 0, "item"), starts)

    def grouped(self, most: int) -> Array:
        """Each value's group: its own code, or for many numbers, one of `most` of equal share."""
        if self.numbers is None or self.size <= most:
            return self.codes
        counts = self.counts[1:]
        groups = ((np.cumsum(counts) - counts / 2) * most / counts.sum()).astype(np.int64)
        return np.concatenate([[MISSING], groups + 1])[self.codes]

    def value_of(self, codes: Array) -> list[object]:
        """What some codes stand for. Missing is None."""
        if self.numbers is not None:
            return [float(self.numbers[code - 1]) if code else None for code in codes.tolist()]
        assert self.tokens is not None
        return [token or None for token in buffers.take(self.tokens, codes).to_pylist()]
