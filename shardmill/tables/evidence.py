"""The evidence from which jobs infer what kind of values a column holds."""

from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.base import Model
from shardmill.core.table import MAX_QUOTED_CHARACTERS
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.tables.values import Notation, as_numbers

# From here on, a run of digits is likelier to be an identifier than an amount.
LONG_NUMBER = 1e15


class TypeEvidence(Model):
    """What some rows of a column hold. A word is a value that is not a number."""

    numbers: int = 0
    words: int = 0
    first_word: str = ""
    # Where the first word is, for a message.
    first_word_place: str = ""
    has_fraction: bool = False
    has_leading_zero: bool = False
    # The magnitude of the largest long number that is written with an exponent, or 0.
    largest_with_exponent: float = 0
    # These are 0 if there are no numbers.
    low: float = 0
    high: float = 0

    @classmethod
    def of(cls, column: pa.Array, values: Array) -> Self:
        """The evidence in a column, given its `numbers_in`. Rows that are NaN do not count."""
        is_number, words = np.isfinite(values), np.flatnonzero(np.isinf(values))
        numbers = values[is_number]
        long = np.flatnonzero(is_number & (np.abs(values) >= LONG_NUMBER))
        has_exponent = pc.match_substring(_texts(column, long), "e", ignore_case=True)
        return cls(
            numbers=len(numbers),
            words=len(words),
            first_word="".join(_texts(column, words[:1]).to_pylist())[:MAX_QUOTED_CHARACTERS],
            has_fraction=bool((numbers != np.trunc(numbers)).any()),
            has_leading_zero=_has_leading_zero(column, is_number),
            largest_with_exponent=np.abs(values[long[np.asarray(has_exponent)]]).max(initial=0),
            low=numbers.min() if len(numbers) else 0,
            high=numbers.max() if len(numbers) else 0,
        )

    def merge(self, later: "TypeEvidence") -> "TypeEvidence":
        """The evidence of these rows and of some later ones."""
        counted = [each for each in (self, later) if each.numbers]
        first = self if self.words else later
        return TypeEvidence(
            numbers=self.numbers + later.numbers,
            words=self.words + later.words,
            first_word=first.first_word,
            first_word_place=first.first_word_place,
            has_fraction=self.has_fraction or later.has_fraction,
            has_leading_zero=self.has_leading_zero or later.has_leading_zero,
            largest_with_exponent=max(self.largest_with_exponent, later.largest_with_exponent),
            low=min((each.low for each in counted), default=0),
            high=max((each.high for each in counted), default=0),
        )

    @property
    def is_empty(self) -> bool:
        """Whether every value is missing."""
        return not (self.numbers or self.words)

    @property
    def magnitude(self) -> float:
        """The largest number, whatever its sign."""
        return max(self.high, -self.low)


def numbers_in(column: pa.Array, notation: Notation) -> Array:
    """A column's numbers: NaN where a value is missing or spelt so, and infinite for a word."""
    return as_numbers(column, notation)[0]


def _texts(column: pa.Array, rows: Array) -> pa.Array:
    return buffers.take(column, rows).cast(pa.large_string())


def _has_leading_zero(column: pa.Array, is_number: Array) -> bool:
    if column.type != pa.string_view():
        return False
    # Bytes 4 and 5 of a view are the value's first two, or zero.
    first, second = buffers.text_of(column).views.view(np.uint8).reshape(-1, 16)[:, 4:6].T
    is_padded = (first == ord("0")) & (second >= ord("0")) & (second <= ord("9"))
    return bool((is_padded & is_number).any())
