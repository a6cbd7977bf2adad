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
    deltas, narrow = np.empty(BLOCK, values.dtype), np.empty(BLOCK, np.int32)
    pairs = np.empty(BLOCK // 2, U)
    for start in range(1, len(values), BLOCK):
        count, wide_bits = min(BLOCK, len(values) - start), U(0)
        after, before = values[start : start + count], values[start - 1 : start + count]
        for step in range(count):
            deltas[step] = after[step] - before[step]
            narrow[step] = deltas[step]
            wide_bits |= U(np.int64(deltas[step]) + (1 << 31))
        if wide_bits >> U(32):
            low, high = np.int64(deltas[:count].min()), np.int64(deltas[:count].max())
        else:  # few CPUs find the least of 64-bit integers in SIMD
            least = most = narrow[0]
            for step in range(count):
                least, most = min(least, narrow[step]), max(most, narrow[step])
            low, high = np.int64(least), np.int64(most)
        deltas[count:] = low
        width = U(64 - leading_zeros(U(high) - U(low)))
        if width > MAX_WIDTH:
            return TOO_WIDE
        used = (count + MINIBLOCK - 1) // MINIBLOCK
        at = _put_varint(out, at, _zigzag(low))
        for miniblock in range(MINIBLOCKS):
            out[at + miniblock] = width if miniblock < used else 0
        at += MINIBLOCKS
        for step in range(BLOCK // 2):
            pairs[step] = U(deltas[2 * step] - low) | U(deltas[2 * step + 1] - low) << width
        at = _put_pairs(out, at, pairs[: used * MINIBLOCK // 2], width + width)
    return at


@inlined
def _put_pairs(out: Array, at: int, pairs: Array, width: Any) -> int:
    """Write numbers of up to 56 bits, which leaves a word room for seven waiting ones."""
    # Four of them end on a whole byte, so each of the four is always shifted alike.
    second, third, fourth = width, U(2) * width, U(3) * width
    for step in range(0, len(pairs), 4):
        word = pairs[U(step)]
        store_word(out, at, word)
        word = word >> (second & ~U(7)) | pairs[U(step + 1)] << (second & U(7))
        store_word(out, at + np.int64(second >> U(3)), word)
        word = word >> (third & ~U(7)) - (second & ~U(7)) | pairs[U(step + 2)] << (third & U(7))
        store_word(out, at + np.int64(third >> U(3)), word)
        word = word >> (fourth & ~U(7)) - (third & ~U(7)) | pairs[U(step + 3)] << (fourth & U(7))
        store_word(out, at + np.int64(fourth >> U(3)), word)
        at += np.int64(width >> U(1))  # type: ignore[assignment]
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
