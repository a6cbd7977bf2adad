"""Ordering rows by key and time, and moving their values."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels.buffers import Array, allocate, frozen
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import prefetch

U = np.uint64
# The type of a row's place in a chunk. Most of the work on events is waiting for memory.
PLACE = np.int32
# Up to so many events of a key are sorted by comparing every pair, which needs no branch.
FEW_EVENTS = 160
AHEAD = 16
_NO_TIMES = np.zeros(0, np.int64)


def read_only(array: Array, dtype: type) -> Array:
    """An array in the one form for which a kernel is compiled."""
    return frozen(np.ascontiguousarray(array, dtype).view())


class Grouping(NamedTuple):
    """A stable order of rows by key, and each key's count."""

    order: Array
    counts: Array


def grouped(codes: Array, times: Array | None = None) -> Grouping:
    """Order rows by key, and then by any `times`. Keys whose times ascend need no sort."""
    codes = read_only(codes, np.int32)
    times = read_only(_NO_TIMES if times is None else times, np.int64)
    counts, order = np.zeros(codes.max(initial=-1) + 1, np.int64), allocate(len(codes), PLACE)
    if _count(codes, times, counts):
        _group(codes, counts, order)
    else:
        _sort(codes, times, counts, order)
    return Grouping(order, counts)


def by_key_and_time(codes: Array, times: Array) -> Array:
    """The stable order of events by key and time."""
    return grouped(codes, times).order.astype(np.int64)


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
def _group(codes: Array, counts: Array, order: Array) -> None:
    free = (np.cumsum(counts) - counts).astype(PLACE)
    for row in range(len(codes)):
        key = U(codes[row])
        order[U(free[key])] = row
        free[key] += 1


def _sort(codes: Array, times: Array, counts: Array, order: Array) -> None:
    """Group by key, and sort each key's events while they are in the cache.

    Words are sorted much faster than their order is found, so each holds a time above its row.
    """
    words, row_bits = allocate(len(codes), np.int64), len(codes).bit_length()
    earliest, ends = int(times.min()), np.cumsum(counts)
    cut = max((int(times.max()) - earliest).bit_length() + row_bits - 63, 0)
    is_exact = _group_words(codes, times, earliest, cut, row_bits, ends - counts, words)
    many = np.flatnonzero(counts > FEW_EVENTS)
    for end, count in zip(ends[many].tolist(), counts[many].tolist(), strict=True):
        words[end - count : end].sort()
    _rank_words(words, counts, row_bits, order)
    if not is_exact:  # times that differ only in the bits that were cut may be out of order
        keys, found = codes.take(order), times.take(order)
        is_unsorted = np.zeros(len(counts), np.bool_)
        is_unsorted[keys[1:][(keys[1:] == keys[:-1]) & (found[1:] < found[:-1])]] = True
        own = np.flatnonzero(is_unsorted[keys])
        order[own] = order[own[np.lexsort((found[own], keys[own]))]]


@kernel
def _group_words(
    codes: Array, times: Array, earliest: int, cut: int, row_bits: int, free: Array, words: Array
) -> bool:
    bits = U(0)
    for row in range(len(codes)):
        key, since = U(codes[row]), U(times[row] - earliest)
        prefetch(words, U(free[U(codes[min(row + AHEAD, len(codes) - 1)])]))
        words[U(free[key])] = since >> U(cut) << U(row_bits) | U(row)
        free[key] += 1
        bits |= since
    return bool(bits >> U(cut) << U(cut) == bits)


@kernel
def _rank_words(words: Array, counts: Array, row_bits: int, order: Array) -> None:
    """Write the rows in the order of each key's words. Those of many are sorted already."""
    start, rows = 0, (1 << row_bits) - 1
    for count in counts:
        for at in range(start, start + count):
            word, place = words[U(at)], at
            if count <= FEW_EVENTS:
                place = start
                for other in range(start, start + count):
                    place += words[U(other)] < word
            order[U(place)] = word & rows
        start += count


def places_in(order: Array) -> Array:
    """The place of each row in an order."""
    return scattered(np.arange(len(order), dtype=PLACE), order, len(order))


def places_by_key(codes: Array) -> tuple[Array, Array]:
    """Each row's place in the stable order by key, and each key's count."""
    codes = read_only(codes, np.int32)
    counts, places = np.zeros(codes.max(initial=-1) + 1, np.int64), allocate(len(codes), PLACE)
    _rank_by_key(codes, counts, places)
    return places, counts


@kernel
def _rank_by_key(codes: Array, counts: Array, places: Array) -> None:
    for row in range(len(codes)):
        key = U(codes[row])
        places[row] = counts[key]
        counts[key] += 1
    starts = np.cumsum(counts) - counts
    for row in range(len(codes)):
        places[row] += starts[U(codes[row])]


def gathered(values: Array, rows: Array) -> Array:
    """`values[rows]`, for rows that are known to be in range, in pages that are already mapped."""
    if values.itemsize not in (4, 8):
        return values.take(rows)
    words = np.uint32 if values.itemsize == 4 else U
    out = allocate(len(rows), words)
    _gather(frozen(np.ascontiguousarray(values).view(words)), read_only(rows, PLACE), out)
    return out.view(values.dtype)


@kernel
def _gather(values: Array, rows: Array, out: Array) -> None:
    for at in range(len(rows)):
        out[at] = values[U(rows[at])]


def scattered(values: Array, places: Array, count: int) -> Array:
    """`count` numbers of 4 or 8 bytes, with each value at its place, or at `count` left out."""
    words = np.uint32 if values.itemsize == 4 else U
    out = allocate(count + 1, words)
    _scatter(frozen(values.view(words)), read_only(places, PLACE), out)
    return out[:count].view(values.dtype)


@kernel
def _scatter(values: Array, places: Array, out: Array) -> None:
    for at in range(len(places)):
        out[U(places[at])] = values[at]
