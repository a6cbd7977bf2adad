"""Lists that are stored as ranges of shared columns of numbers, and copying them out."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from shardmill.kernels.buffers import Array, allocate
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import array_at, prefetch

U = np.uint64
# Items are copied as words of this size, of which every item is one or two.
WORD_BYTES = 4
LINE_WORDS, AHEAD = 16, 16


class SharedLists(NamedTuple):
    """Some lists, each as one number: its start in `items`, above `length_bits` of its length."""

    items: Array
    ranges: Array
    length_bits: int


def packed_ranges(starts: Array, ends: Array) -> tuple[Array, int]:
    """Ranges as the narrowest `SharedLists.ranges`, and their `length_bits`."""
    lengths = ends - starts
    bits = int(lengths.max(initial=0)).bit_length()
    kind: Any = np.uint32 if int(ends.max(initial=0)) + 1 << bits <= 2**32 else np.int64
    ranges = starts.astype(kind)
    ranges <<= bits
    np.bitwise_or(ranges, lengths, out=ranges, casting="unsafe", dtype=kind)
    return ranges, bits


def gather_lists(parts: Sequence[SharedLists], rows: Array, count: int) -> tuple[Array, Array]:
    """The offsets and items of `count` lists. `rows` has the row of each list of all the parts.

    A row that gets no list has an empty one, and a list whose row is `count` is left out.
    """
    kind = parts[0].items.dtype
    table = [(p.items.ctypes.data, len(p.items), len(p.ranges), p.length_bits) for p in parts]
    ranges = np.concatenate([part.ranges for part in parts], dtype=np.int64)
    addresses, offsets = np.zeros(count + 1 + AHEAD, np.int64), np.zeros(count + 2, np.int64)
    if not _locate(np.array(table, np.int64), ranges, rows, kind.itemsize, addresses, offsets):
        raise ValueError("A list lies outside its items.")
    offsets = offsets[:-1]
    items = allocate(int(offsets[-1]), kind)
    _copy(addresses, offsets, kind.itemsize // WORD_BYTES, items.view(np.uint32))
    return offsets, items


@kernel
def _locate(
    parts: Array, ranges: Array, rows: Array, item_bytes: int, addresses: Array, offsets: Array
) -> bool:
    first, fits = 0, True
    for part in range(len(parts)):
        address, size, count, bits = parts[part, 0], parts[part, 1], parts[part, 2], parts[part, 3]
        for at in range(first, first + count):
            start, length = ranges[U(at)] >> bits, ranges[U(at)] & (1 << bits) - 1
            fits &= 0 <= start <= size - length
            addresses[U(rows[U(at)])] = address + start * item_bytes
            offsets[U(rows[U(at)] + 1)] = length
        first += count
    for row in range(1, len(offsets)):
        offsets[row] += offsets[row - 1]
    return fits


@kernel
def _copy(addresses: Array, offsets: Array, words: int, out: Array) -> None:
    for row in range(len(offsets) - 1):
        later = array_at(addresses[row + AHEAD], 0, np.uint32)
        prefetch(later, U(0))
        prefetch(later, U(LINE_WORDS))
        start, count = offsets[row] * words, (offsets[row + 1] - offsets[row]) * words
        source = array_at(addresses[row], count, np.uint32)
        for at in range(count):
            out[U(start + at)] = source[U(at)]
