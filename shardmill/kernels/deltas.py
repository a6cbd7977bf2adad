"""Parquet's encodings of integers and of list levels (parquet-format, Encodings.md)."""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import leading_zeros, store_word

U = np.uint64
BLOCK, MINIBLOCKS = 128, 4
MINIBLOCK = BLOCK // MINIBLOCKS
# In bits. fastparquet reads wider differences as other numbers, with no error.
MAX_WIDTH = 28
TOO_WIDE = -1


def most_bytes(count: int) -> int:
    """The most room that `count` packed values can need."""
    return 64 + (count // BLOCK + 1) * (14 + 4 * BLOCK)


@inlined
def _put_varint(out: Array, at: int, value: Any) -> int:
    while value >= U(0x80):
        out[at] = value | U(0x80)
        value >>= U(7)
        at += 1
    out[at] = value
    return at + 1


@inlined
def _zigzag(value: Any) -> Any:
    return U(np.int64(value) << 1 ^ np.int64(value) >> 63)


@kernel
def pack_deltas(values: Array, out: Array, at: int) -> int:
    """Write at least one value from `at` on, and return where they end, or `TOO_WIDE`."""
    for number in (U(BLOCK), U(MINIBLOCKS), U(len(values)), _zigzag(values[0])):
        at = _put_varint(out, at, number)
    # Differences wrap around in the values' own width, as the format asks.
    deltas = np.empty(BLOCK, values.dtype)
    for start in range(1, len(values), BLOCK):
        count = min(BLOCK, len(values) - start)
        for step in range(count):
            deltas[step] = values[U(start + step)] - values[U(start + step - 1)]
        low = high = deltas[0]
        for step in range(count):
            low, high = min(low, deltas[step]), max(high, deltas[step])
        deltas[count:] = low
        width = U(64 - leading_zeros(U(high) - U(low)))
        if width > MAX_WIDTH:
            return TOO_WIDE
        used = (count + MINIBLOCK - 1) // MINIBLOCK
        at = _put_varint(out, at, _zigzag(low))
        for miniblock in range(MINIBLOCKS):
            out[at + miniblock] = width if miniblock < used else 0
        at += MINIBLOCKS
        word = filled = U(0)
        for step in range(0, used * MINIBLOCK, 2):  # two values and seven waiting bits fill a word
            pair = U(deltas[step]) - U(low) | U(deltas[step + 1]) - U(low) << width
            word |= pair << filled
            store_word(out, at, word)
            filled += width + width
            at += np.int64(filled >> U(3))  # type: ignore[assignment]
            word >>= filled & U(56)
            filled &= U(7)
    return at


@kernel
def pack_definitions(lengths: Array, out: Array) -> int:
    """Write the definition levels of lists as runs, and return their size.

    An item has level 3, and an empty list takes one place at level 1.
    """
    at = run = 0
    for row in range(len(lengths)):
        run += max(lengths[row], 1)
        if row + 1 == len(lengths) or (lengths[row] == 0) != (lengths[row + 1] == 0):
            at = _put_varint(out, at, U(run << 1))
            out[at] = 3 if lengths[row] else 1
            at, run = at + 1, 0
    return at


@kernel
def mark_list_starts(lengths: Array, bits: Array) -> None:
    """Clear the repetition bit of each list's first place."""
    place = 0
    for length in lengths:
        bits[place >> 3] &= ~(1 << (place & 7))
        place += max(length, 1)
