"""Ordering rows by key and time, and moving their values."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels.buffers import Array, allocate, frozen
from shardmill.kernels.compiler import kernel

U = np.uint64
_NO_ROWS = np.zeros(0, np.int64)


def read_only(array: Array, dtype: type) -> Array:
    """An array in the one form for which a kernel is compiled."""
    return frozen(np.ascontiguousarray(array, dtype).view())


class Grouping(NamedTuple):
    """A stable order of rows by key, the place of each row in it, and each key's count."""

    order: Array
    places: Array
    counts: Array


def grouped(codes: Array, times: Array | None = None) -> Grouping:
    """Order rows by key, and then by any `times`. Keys whose times ascend need no sort."""
    codes = read_only(codes, np.int32)
    times = read_only(_NO_ROWS if times is None else times, np.int64)
    counts = np.zeros(codes.max(initial=-1) + 1, np.int64)
    order, places = allocate(len(codes), np.int64), allocate(len(codes), np.int64)
    by_time, is_exact = (_NO_ROWS, True) if _count(codes, times, counts) else _by_time(times)
    _group(codes, by_time, counts, order, places)
    if not is_exact:
        keys, found = codes.take(order), times.take(order)
        is_unsorted = np.zeros(len(counts), np.bool_)
        is_unsorted[keys[1:][(keys[1:] == keys[:-1]) & (found[1:] < found[:-1])]] = True
        own = np.flatnonzero(is_unsorted[keys])
        order[own] = order[own[np.lexsort((found[own], keys[own]))]]
        places[order[own]] = own
    return Grouping(order, places, counts)


def by_key_and_time(codes: Array, times: Array) -> Array:
    """The stable order of events by key and time."""
    return grouped(codes, times).order


def _by_time(times: Array) -> tuple[Array, bool]:
    """The rows in order of the leading bits of their times, and whether those were all the bits.

    NumPy sorts words with SIMD, many times faster than it finds their order. So each word holds
    a time above its row.
    """
    row_bits, words = len(times).bit_length(), (times - times.min()).view(U)
    bits = int(np.bitwise_or.reduce(words))
    cut = max(bits.bit_length() + row_bits - 64, 0)
    words >>= U(cut)
    words <<= U(row_bits)
    words |= np.arange(len(times), dtype=U)
    words.sort()
    words &= U((1 << row_bits) - 1)
    return words.view(np.int64), bits % (1 << cut) == 0


@kernel
def _count(codes: Array, times: Array, counts: Array) -> bool:
    """Count each key's events, and tell whether the times of every key ascend."""
    for row in range(len(codes)):
        counts[U(codes[row])] += 1
    falls = 0
    for row in range(1, len(times)):
        falls += times[row] < times[row - 1]
    latest = np.full(len(counts), np.iinfo(np.int64).min)
    for row in range(len(codes) if falls else 0):
        if times[row] < latest[U(codes[row])]:
            return False
        latest[U(codes[row])] = times[row]
    return True


@kernel
def _group(codes: Array, rows: Array, counts: Array, order: Array, places: Array) -> None:
    """Counting sort by key, of the rows in the order given, or with none given, as they stand."""
    free = np.cumsum(counts) - counts
    for at in range(len(codes)):
        row = rows[at] if len(rows) else at
        key = U(codes[U(row)])
        place = free[key]
        order[U(place)], places[U(row)], free[key] = row, place, place + 1


def gathered(values: Array, rows: Array) -> Array:
    """`values[rows]`, for rows that are known to be in range, in pages that are already mapped."""
    if values.itemsize not in (4, 8):
        return values.take(rows)
    words = np.uint32 if values.itemsize == 4 else U
    out = allocate(len(rows), words)
    _gather(frozen(np.ascontiguousarray(values).view(words)), read_only(rows, np.int64), out)
    return out.view(values.dtype)


@kernel
def _gather(values: Array, rows: Array, out: Array) -> None:
    for at in range(len(rows)):
        out[at] = values[U(rows[at])]


def scattered(values: Array, places: Array, count: int) -> Array:
    """`count` numbers of 4 or 8 bytes, with each value at its place, or at `count` left out."""
    words = np.uint32 if values.itemsize == 4 else U
    out = allocate(count + 1, words)
    _scatter(frozen(values.view(words)), read_only(places, np.int64), out)
    return out[:count].view(values.dtype)


@kernel
def _scatter(values: Array, places: Array, out: Array) -> None:
    for at in range(len(places)):
        out[U(places[at])] = values[at]
