"""The per-record loops of the SequenceFile reader. No length in the data is trusted."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels.compiler import inlined, kernel

Bytes = NDArray[np.uint8]
Positions = NDArray[np.int64]

SYNC_BYTES = 20
_STRETCH_WORDS = 256

# Why `scan_records` stopped.
AT_STOP, NEEDS_MORE, BAD_SYNC, BAD_LENGTH, TOO_LARGE, CROSSES_SYNC = range(6)

# How a Writable frames its payload. Any other framing is a fixed width in bytes.
VINT_PREFIX, INT_PREFIX, UNFRAMED = -1, -2, -3


@inlined
def _int32(data: Bytes, at: Any) -> Any:
    return (
        np.int64(np.int8(data[at])) << 24
        | np.int64(data[at + 1]) << 16
        | np.int64(data[at + 2]) << 8
        | np.int64(data[at + 3])
    )


@inlined
def _length(data: Bytes, at: Any, end: Any) -> tuple[Any, Any]:
    """A vint and the position after it. A negative, oversized or cut one gives -1."""
    if at >= end:
        return -1, at
    first = np.int64(np.int8(data[at]))
    if first >= 0:
        return first, at + 1
    width = -112 - first
    if width < 1 or width > 4 or at + 1 + width > end:
        return -1, at
    value = np.int64(0)
    for index in range(width):
        value = value << 8 | np.int64(data[at + 1 + index])
    return value, at + 1 + width


@kernel
def find_syncs(data: Bytes, sync: Bytes) -> Positions:
    """Where `sync` occurs, without overlaps."""
    # Wherever a sync lies, one of these four words of its marker is aligned. Comparing whole
    # stretches of words with them vectorises, and rules out nearly every stretch.
    first, second = sync[4:8].copy().view(np.uint32)[0], sync[5:9].copy().view(np.uint32)[0]
    third, fourth = sync[6:10].copy().view(np.uint32)[0], sync[7:11].copy().view(np.uint32)[0]
    words = data[: len(data) // 4 * 4].view(np.uint32)
    found = np.empty(len(data) // SYNC_BYTES + 1, np.int64)
    count = start = 0
    for low in range(0, len(words), _STRETCH_WORDS):
        high = min(low + _STRETCH_WORDS, len(words))
        nearest = np.uint32(1)
        for index in range(np.uint64(low), np.uint64(high)):
            word = words[np.uint64(index)]
            nearest = min(nearest, np.uint32(word ^ first), np.uint32(word ^ second))
            nearest = min(nearest, np.uint32(word ^ third), np.uint32(word ^ fourth))
        if nearest:
            continue
        start = max(start, 4 * low - 7)
        while start < min(4 * high - 7, len(data) - SYNC_BYTES + 1):
            matched = 0
            while matched < SYNC_BYTES and data[start + matched] == sync[matched]:
                matched += 1
            if matched == SYNC_BYTES:
                found[count] = start
                count += 1
            start += SYNC_BYTES if matched == SYNC_BYTES else 1
    return found[:count]


@kernel
def scan_records(
    data: Bytes, usable: int, syncs: Positions, stop: int, max_bytes: int
) -> tuple[Positions, int, int]:
    """Frame the records in `data[:usable]`, up to the first sync at or after `stop`.

    Returns a row (key start, value start, end) per record, where the scan ended, and why.
    """
    bounds = np.empty((usable // 8 + 1, 3), np.int64)
    count, at, next_sync = 0, 0, 0
    while True:
        fenced = next_sync < len(syncs)
        fence = syncs[next_sync] if fenced else usable
        if fenced and at == fence:
            if at >= stop:
                return bounds[:count], at, AT_STOP
            at, next_sync = at + SYNC_BYTES, next_sync + 1
            continue
        overrun = CROSSES_SYNC if fenced else NEEDS_MORE
        if at + 8 > fence:
            return bounds[:count], at, overrun
        total, key = _int32(data, at), _int32(data, at + 4)
        if total == -1:
            return bounds[:count], at, BAD_SYNC if at + SYNC_BYTES <= fence else overrun
        if key < 0 or key > total:
            return bounds[:count], at, BAD_LENGTH
        if total > max_bytes:
            return bounds[:count], at, TOO_LARGE
        if at + 8 + total > fence:
            return bounds[:count], at, overrun
        bounds[count, 0] = at + 8
        bounds[count, 1] = at + 8 + key
        at += 8 + total
        bounds[count, 2] = at
        count += 1


@kernel
def read_lengths(data: Bytes, bounds: Positions) -> bool:
    """Fill `bounds` with the running sum of the vints. False unless they use up `data` exactly."""
    at = 0
    bounds[0] = 0
    for index in range(1, len(bounds)):
        length, at = _length(data, at, len(data))
        if length < 0:
            return False
        bounds[index] = bounds[index - 1] + length
    return at == len(data)


@kernel
def unwrap(data: Bytes, starts: Positions, ends: Positions, framing: int) -> Positions:
    """Where the payload of each serialised Writable starts.

    Stops before the first Writable whose own framing disagrees with its size.
    """
    payloads = np.empty(len(starts), np.int64)
    for index in range(len(starts)):
        at, end = starts[index], ends[index]
        if framing == VINT_PREFIX:
            length, at = _length(data, at, end)
        elif framing == INT_PREFIX:
            length = _int32(data, at) if at + 4 <= end else -1
            at += 4
        else:
            length = end - at if framing == UNFRAMED else framing
        if length < 0 or at + length != end:
            return payloads[:index]
        payloads[index] = at
    return payloads


@kernel
def pack(data: Bytes, starts: Positions, ends: Positions, out: Bytes) -> Positions:
    """Copy spans into `out`, one after another, and return their offsets."""
    offsets = np.zeros(len(starts) + 1, np.int64)
    filled = np.uint64(0)  # unsigned indices need no check for wrapping around
    for index in range(len(starts)):
        for at in range(np.uint64(starts[index]), np.uint64(ends[index])):
            out[filled] = data[np.uint64(at)]
            filled += np.uint64(1)
        offsets[index + 1] = filled
    return offsets


@kernel
def binary_views(data: Bytes, starts: Positions, ends: Positions) -> Bytes:
    """Spans as Arrow's 16-byte views: a length, then 12 bytes inline, or 4 and an offset."""
    words = np.zeros(4 * len(starts), np.int32)
    views = words.view(np.uint8)
    for index in range(len(starts)):
        start, length = starts[index], ends[index] - starts[index]
        words[4 * index] = length
        if length > 12:
            words[4 * index + 3] = start
        for step in range(length if length <= 12 else 4):
            views[16 * index + 4 + step] = data[start + step]
    return views


@kernel
def plain_labels(data: Bytes, offsets: Positions) -> tuple[NDArray[np.float32], Positions]:
    """Labels of the keys `<digits>` and `<name>\\n<digits>`, and NaN for every other key.

    Also returns the length of each key's name, or -1 for a key of one line.
    """
    count = len(offsets) - 1
    labels = np.full(count, np.nan, np.float32)
    name_lengths = np.full(count, -1, np.int64)
    for index in range(count):
        start, end = offsets[index], offsets[index + 1]
        first_digit = start
        for at in range(start, end):
            if data[at] == 10:
                name_lengths[index], first_digit = at - start, at + 1
                break
        if not 0 < end - first_digit <= 15:
            continue
        value = np.int64(0)
        for at in range(first_digit, end):
            if not 48 <= data[at] <= 57:
                break
            value = value * 10 + np.int64(data[at]) - 48
        else:
            labels[index] = value
    return labels, name_lengths
