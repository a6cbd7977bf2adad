"""Columns in fewer bytes, and back."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import prefetch

U = np.uint64
AHEAD = 48
# So many counts stay in the CPU's cache.
CACHED_COUNTS = 1 << 14


@kernel
def narrow_floats(values: Array, out: Array) -> bool:
    """Whether float32 holds every value exactly."""
    changed = 0
    for row in range(len(values)):
        out[row] = values[row]
        changed += (out[row] != values[row]) & (values[row] == values[row])
    return changed == 0


@kernel
def look_up_codes(table: Array, codes: Array, ids: Array) -> None:
    for row in range(len(codes)):
        ids[row] = table[codes[row]]


@kernel
def count_codes(codes: Array, counts: Array, order: Array, seen: int, firsts: Array) -> int:
    """Count each code, and list those that had no count in `order`, from `seen` on.

    Gives how many are listed then. Unless it is empty, `firsts` gets the rows of the new ones.
    """
    if seen == len(counts) <= min(CACHED_COUNTS, len(codes)):
        # None can be new. In four lanes, or a run of equal codes would wait for one counter.
        lanes, whole = np.zeros(4 * len(counts), np.int32), len(codes) & ~3
        for row in range(0, whole, 4):
            for lane in range(4):
                lanes[U(4) * U(codes[U(row + lane)]) + U(lane)] += 1
        for row in range(whole, len(codes)):
            counts[codes[row]] += 1
        for place in range(len(lanes)):
            counts[place >> 2] += lanes[place]
        return seen
    listed, ahead = U(seen), len(codes) - AHEAD if len(counts) > CACHED_COUNTS else 0
    for row in range(len(codes)):
        if row < ahead:
            prefetch(counts, U(codes[U(row + AHEAD)]))
        code = codes[row]
        count = counts[code]
        counts[code] = count + 1
        # Written whether it is new or not, since that cannot be predicted.
        order[listed] = code
        if len(firsts):
            firsts[listed - U(seen)] = row
        listed += U(count == 0)
    return np.int64(listed)  # type: ignore[return-value]
