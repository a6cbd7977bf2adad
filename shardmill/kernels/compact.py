"""Columns in fewer bytes, and back."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, frozen, string_column, strings_of
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import load_word, prefetch, store_word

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
def _pick(values: Array, rows: Array, out: Array) -> None:
    for at in range(len(rows)):
        out[at] = values[U(rows[at])]


def picked(values: Array, rows: Array) -> Array:
    """The values of some rows, which must exist. NumPy's `take` checks each, at twice the cost."""
    words = f"u{values.itemsize}"  # so that one compiled loop serves every type of a size
    out = np.empty(len(rows), words)
    _pick(frozen(values.view(words)), rows, out)
    return frozen(out.view(values.dtype))


@kernel
def _pick_strings(offsets: Array, data: Array, rows: Array, ends: Array) -> Array:
    end = ends[0] = 0
    for at in range(len(rows)):
        end += offsets[U(rows[at] + 1)] - offsets[U(rows[at])]
        ends[at + 1] = end
    out = np.empty(end + 8, np.uint8)
    for at in range(len(rows)):
        start, length = offsets[U(rows[at])], ends[at + 1] - ends[at]
        if length <= 8 and start + 8 <= len(data):  # most tokens, as one word
            store_word(out, ends[at], load_word(data, start))
        else:
            for byte in range(length):
                out[U(ends[at] + byte)] = data[U(start + byte)]
    return out[:end]


def picked_strings(tokens: pa.Array, rows: Array) -> pa.Array:
    """As `picked`, for text with no nulls. Arrow's `take` needs four times as long for tokens."""
    ends, places = np.empty(len(rows) + 1, np.int64), frozen(rows.astype(np.int64))
    return string_column(ends, _pick_strings(*strings_of(tokens), places, ends))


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
