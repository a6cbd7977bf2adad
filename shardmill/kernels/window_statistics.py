"""Statistics of ranges of a timeline that need more than a sum: spread, decay, distinct values.

Numbers are kept as whole digits in base 2^31, so that no result depends on the order of additions.
"""

import math

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel

BITS = 31
MASK = (1 << BITS) - 1
# The digits of a value and of its square, and room for a count times a sum of squares.
DIGITS, SQUARE_DIGITS, WIDE = 4, 8, 12


@inlined
def _carry(digits: Array) -> None:
    """Bring each digit but the highest, which keeps the sign, into 0 to 2^31."""
    for at in range(len(digits) - 1):
        digits[at + 1] += digits[at] >> BITS
        digits[at] &= MASK


@inlined
def _add_product(left: Array, right: Array, sign: int, total: Array) -> None:
    for a in range(len(left)):
        if left[a]:
            for b in range(min(len(right), len(total) - a - 1)):
                product = left[a] * right[b]
                total[a + b] += sign * (product & MASK)
                total[a + b + 1] += sign * (product >> BITS)


@kernel
def squared_digits(digits: Array) -> Array:
    """The digits of each value's square. Both have a row for each digit, the lowest first."""
    squares = np.empty((SQUARE_DIGITS, digits.shape[1]), np.int64)
    value, square = np.empty(DIGITS, np.int64), np.empty(SQUARE_DIGITS, np.int64)
    for row in range(digits.shape[1]):
        for at in range(DIGITS):
            value[at] = abs(digits[at, row])  # all of a value's digits have its sign
        square[:] = 0
        _add_product(value, value, 1, square)
        _carry(square)
        squares[:, row] = square
    return squares


@kernel
def deviations(running: Array, starts: Array, ends: Array) -> Array:
    """Each range's sample standard deviation, or NaN where it has under two values.

    `running` has a row of running sums for each event: the count, the digits, the squares' digits.
    """
    out = np.full(len(starts), np.nan)
    count, total = np.empty(2, np.int64), np.empty(DIGITS + 2, np.int64)
    squares, spread = np.empty(SQUARE_DIGITS + 2, np.int64), np.empty(WIDE + 1, np.int64)
    for row in range(len(starts)):
        high, low = running[np.int64(ends[row])], running[np.int64(starts[row])]
        values = high[0] - low[0]
        if values < 2:
            continue
        total[:], squares[:], spread[:] = 0, 0, 0
        for at in range(DIGITS):
            total[at] = high[1 + at] - low[1 + at]
        for at in range(SQUARE_DIGITS):
            squares[at] = high[1 + DIGITS + at] - low[1 + DIGITS + at]
        count[0], count[1] = values & MASK, values >> BITS
        _carry(total)
        _carry(squares)
        # In whole numbers, since floats would cancel where the values are close together.
        _add_product(count, squares, 1, spread)
        _add_product(total, total, -1, spread)
        _carry(spread)
        exact = 0.0
        for at in range(WIDE, -1, -1):
            exact = exact * 2.0**BITS + spread[at]
        out[row] = math.sqrt(exact / values / (values - 1)) / 2.0 ** (2 * BITS)
    return out


@kernel
def decayed_sums(
    running: Array, epochs: Array, seen: tuple[Array, Array], now: Array, most: int, fading: float
) -> Array:
    """Each range's sum, where an epoch counts `fading` times as much as the one after it.

    `running` has the running sums of digits, `epochs` each event's epoch, and `now` each range's.
    A range sees `most` epochs.
    """
    firsts, out = np.zeros(len(epochs), np.int64), np.zeros(len(now))
    for at in range(1, len(epochs)):
        firsts[at] = firsts[at - 1] if epochs[at] == epochs[at - 1] else at
    for row in range(len(now)):
        start, end = np.int64(seen[0][row]), np.int64(seen[1][row])
        while end > start and now[row] - epochs[end - 1] < most:
            first, total = max(firsts[end - 1], start), 0.0
            for at in range(DIGITS):
                total += (running[end, at] - running[first, at]) * 2.0 ** (BITS * (at - 2))
            out[row] += total * fading ** (now[row] - epochs[end - 1])
            end = first
    return out


@kernel
def distinct_counts(values: Array, starts: Array, ends: Array) -> Array:
    """How many different values, which are small numbers, each range has. Both ends ascend."""
    counts, out = np.zeros(values.max() + 1 if len(values) else 0, np.int64), np.empty(len(starts))
    start = end = found = 0
    for row in range(len(starts)):
        while end < ends[row]:
            found += counts[values[end]] == 0
            counts[values[end]] += 1
            end += 1
        while start < starts[row]:
            counts[values[start]] -= 1
            found -= counts[values[start]] == 0
            start += 1
        out[row] = found
    return out


@kernel
def last_of_each_value(values: Array, runs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    """The code and the place of the last event of each value in each run."""
    codes, starts, ends = runs
    last = np.zeros(values.max() + 1 if len(values) else 0, np.int64)
    kept_codes, places, count = np.empty(len(values), np.int32), np.empty(len(values), np.int64), 0
    for run in range(len(codes)):
        for at in range(starts[run], ends[run]):
            last[values[at]] = at
        for at in range(starts[run], ends[run]):
            if last[values[at]] == at:
                kept_codes[count], places[count] = codes[run], at
                count += 1
    return kept_codes[:count], places[:count]
