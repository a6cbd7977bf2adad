"""The draws of a seeded .NET `System.Random`, readable from any position."""

from bisect import bisect_left
from functools import cache

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels.subtractive import LAG, MODULUS, TAP, draw_below, multiply

SEED_RANGE = range(-(2**31), 2**31)

# Large seeds leave table entries outside 0..MODULUS - 1, where subtraction overflows. One round of
# 55 draws brings all within -1..MODULUS - 1 and a second within range. From there on the stream is
# linear, which is what lets it jump.
_LINEAR_FROM = LAG


class RandomStream:
    """Draw 0 is the first `Next()` of `new Random(seed)`. Reading changes no state."""

    def __init__(self, seed: int) -> None:
        values = _seeded_table(seed)
        for n in range(_LINEAR_FROM + 2 * LAG - 1):
            difference = _wrap(values[n] - values[n + TAP])
            values.append(_lift(min(difference, MODULUS - 1)))
        self._first_draws = np.array(values[LAG:], np.int64)

    def below(self, fraction: float, start: int, count: int) -> NDArray[np.bool_]:
        """Whether `NextDouble() < fraction`, for `count` draws from draw `start`."""
        threshold = bisect_left(range(MODULUS), fraction, key=lambda draw: draw * (1.0 / MODULUS))
        below = np.empty(count, np.bool_)
        early = self._first_draws[min(start, _LINEAR_FROM) : _LINEAR_FROM][:count]
        below[: len(early)] = early < threshold
        draw_below(self._window(max(start, _LINEAR_FROM)), threshold, below[len(early) :])
        return below

    def _window(self, start: int) -> NDArray[np.int32]:
        """The 55 draws from `start`, in time logarithmic in `start`."""
        weights = np.eye(1, LAG, dtype=np.int64)[0]  # the polynomial 1
        steps = start - _LINEAR_FROM
        for bit in range(steps.bit_length()):
            if steps >> bit & 1:
                weights = multiply(weights, _jump(bit))
        windows = np.lib.stride_tricks.sliding_window_view(self._first_draws[_LINEAR_FROM:], LAG)
        return np.asarray((windows * weights % MODULUS).sum(axis=1) % MODULUS, np.int32)


@cache
def _jump(bit: int) -> NDArray[np.int64]:
    """The polynomial t ** (2 ** bit), which moves the stream on by that many draws."""
    return multiply(_jump(bit - 1), _jump(bit - 1)) if bit else np.eye(2, LAG, dtype=np.int64)[1]


def _seeded_table(seed: int) -> list[int]:
    table = [0] * (LAG + 1)  # .NET leaves slot 0 unused
    previous, current = 161803398 - min(abs(seed), MODULUS), 1
    table[LAG] = previous
    for i in range(1, LAG):
        table[TAP * i % LAG] = current
        previous, current = current, _lift(_wrap(previous - current))
    for _ in range(4):
        for i in range(1, LAG + 1):
            table[i] = _lift(_wrap(table[i] - table[1 + (i + 30) % LAG]))
    return table[1:]


def _wrap(value: int) -> int:
    return (value + 2**31) % 2**32 - 2**31


def _lift(value: int) -> int:
    return value + MODULUS if value < 0 else value
