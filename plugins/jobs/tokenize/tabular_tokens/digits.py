"""A non-negative integer as one id per digit."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shardmill.plugins.jobs.tokenize.tabular_tokens.errors import UnknownKey

Integers = NDArray[np.int64]
SeenDigits = tuple[tuple[int, ...], ...]


def split_digits(numbers: Integers, base: int, code_len: int) -> list[Integers]:
    """The digits at each position, least significant first."""
    digits = []
    for _ in range(code_len):
        rest = numbers // base
        digits.append(numbers - rest * base)
        numbers = rest
    return digits


def seen_digits(numbers: Integers, base: int, code_len: int) -> SeenDigits:
    """The digits that some numbers show at each position."""
    positions = split_digits(numbers, base, code_len)
    return tuple(tuple(np.flatnonzero(np.bincount(digits)).tolist()) for digits in positions)


class Digits:
    """Ids are handed out from the least significant position, and written from the most."""

    def __init__(
        self, start_id: int, base: int, positions: Sequence[Sequence[int]], *, hasnan: bool
    ) -> None:
        self.base = base
        self.capacity: int = base ** len(positions)
        self.start_id = start_id
        self.ranges: list[tuple[int, int]] = []
        self._id_of_digit: list[Integers] = []
        first = start_id
        for digits in positions:
            self._id_of_digit.append(first + _nearest(np.asarray(digits), base))
            self.ranges.insert(0, (first, first + len(digits)))
            first += len(digits)
        self._digit_of_id = np.concatenate([*map(np.asarray, positions), [0]])
        self.end_id = first + hasnan
        self.missing_id = first if hasnan else None
        self.ranges[0] = (self.ranges[0][0], self.end_id)
        self.missing_ids = [end - 1 for _, end in self.ranges]

    def encode(self, number: int) -> list[int]:
        ids = []
        for id_of_digit in self._id_of_digit:
            number, digit = divmod(number, self.base)
            ids.append(id_of_digit.item(digit))
        return ids[::-1]

    def decode(self, ids: Sequence[int], column: str) -> int | None:
        """The number, or None for a missing value."""
        if len(ids) != len(self.ranges):
            raise UnknownKey(f"Column {column!r} takes {len(self.ranges)} ids, not {len(ids)}.")
        if ids[0] == self.missing_id:
            return None
        number = 0
        for token, (first, end) in zip(ids, self.ranges, strict=True):
            if not first <= token < end:
                raise UnknownKey(
                    f"Column {column!r} takes an id from {first} to {end - 1} here, not {token}."
                )
            number = number * self.base + self._digit_of_id.item(token - self.start_id)
        return number

    def following(self, ids: Sequence[int], highest: int, column: str) -> list[int]:
        """The ids that can follow the first of a cell's, in a number of at most `highest`."""
        if ids and ids[0] == self.missing_id:
            return [self.missing_ids[len(ids)]]
        lowest_rest = [first for first, _ in self.ranges[len(ids) :]]
        least = self.decode([*ids, *lowest_rest], column)
        assert least is not None
        first, end = self.ranges[len(ids)]
        missing = [] if ids or self.missing_id is None else [self.missing_id]
        digits = self._digit_of_id[first - self.start_id : end - len(missing) - self.start_id]
        # A prompt may lie past the range already. The lowest digit then still finishes its cell.
        room = max(highest - least, 0) // self.base ** (len(lowest_rest) - 1)
        return [*range(first, first + int(np.count_nonzero(digits - digits[0] <= room))), *missing]

    def encode_column(self, numbers: Integers, out: NDArray[np.integer]) -> None:
        """Fill `out`, which has a row per position."""
        digits = split_digits(numbers, self.base, len(self.ranges))
        for ids, id_of_digit, digit in zip(out[::-1], self._id_of_digit, digits, strict=True):
            ids[:] = id_of_digit[digit]

    def decode_column(self, ids: NDArray[np.integer]) -> Integers:
        """The numbers for ids that lie in their ranges; arbitrary for missing values."""
        numbers = np.zeros(ids.shape[1], np.int64)
        for position in ids:
            numbers = numbers * self.base + self._digit_of_id[position - self.start_id]
        return numbers


def _nearest(digits: Integers, base: int) -> Integers:
    """For each digit of the base, the index of the nearest of `digits`, the lower on a tie."""
    return np.searchsorted(digits[:-1] + digits[1:], 2 * np.arange(base)).astype(np.int64)
