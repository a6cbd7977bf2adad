"""Sorting values into bins, and exact sums."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import float_bits, select

U = np.uint64
# Ids below this have a bin each; larger ones share a bin per power of two.
EXACT_BINS = 1024
BINS = EXACT_BINS + 64
EXPONENTS = 2048
RUN = 1024


@inlined
def _nudged(value: float, missing_as: float) -> float:
    filled: float = select(value != value, missing_as, value)
    return filled + (1e-8 + 1e-5 * abs(filled))


@kernel
def uniform_buckets(values: Array, edges: Array, missing_as: float, ids: Array) -> None:
    """Count the evenly spaced edges after the first that a value, nudged upwards, reaches.

    NaN counts as `missing_as`; if that is NaN too, it gets the id after the last bucket.
    """
    buckets = len(edges) - 1
    low = edges[0]
    scale = buckets / (edges[buckets] - low)
    # Arithmetic, which compiles to SIMD, settles each value further than this from an edge.
    doubt = 1e-9 + 1e-14 * (abs(low) + abs(edges[buckets])) * scale
    doubtful = 0
    for row in range(len(values)):
        nudged = _nudged(values[row], missing_as)
        place = (nudged - low) * scale
        place = select(place > buckets + 0.5, buckets + 0.5, select(place > 0.5, place, 0.5))
        bucket = np.int64(place)
        is_sure = abs(place - bucket - 0.5) < 0.5 - doubt
        ids[row] = select(nudged != nudged, buckets + 1, select(is_sure, bucket, -1))
        doubtful += ~is_sure
    for row in range(len(values) if doubtful else 0):
        if ids[row] < 0:
            nudged = _nudged(values[row], missing_as)
            first, last = 0, buckets
            while first < last:
                middle = (first + last + 1) >> 1
                first, last = (middle, last) if edges[middle] <= nudged else (first, middle - 1)
            ids[row] = first


@kernel
def stacked_buckets(
    values: Array, edges: Array, starts: Array, are_uniform: Array, missing_as: Array, ids: Array
) -> None:
    """Find the buckets of several columns. Each has the edges from its start to the next."""
    rows = len(values) // len(are_uniform)
    for column in range(len(are_uniform)):
        own, first = edges[starts[column] : starts[column + 1]], column * rows
        if are_uniform[column]:
            span = slice(first, first + rows)
            uniform_buckets(values[span], own, missing_as[column], ids[span])
            continue
        for at in range(first, first + rows):
            value = missing_as[column] if values[at] != values[at] else values[at]
            ids[at] = len(own) + 1 if value != value else np.searchsorted(own, value, side="right")


@inlined
def _highest_bit(number: np.uint64) -> int:
    """Of a number's low 52 bits, by a float's exponent: few CPUs count leading zeros in SIMD."""
    exact = U(number & U((1 << 52) - 1) | U(1075 << 52) | U(1)).view(np.float64) - 2.0**52
    return (float_bits(exact) >> 52) - 1023  # type: ignore[no-any-return]


@kernel
def tally_ids(
    ids: Array, unseen: tuple[int, int], offset: int, bins: Array, out: Array
) -> tuple[int, int]:
    """Bin the ids and write them moved by `offset`. Gives the unseen count and the highest."""
    first_unseen, unseen_ids = unseen
    count, highest = 0, U(0)
    places = np.empty(RUN, np.uint32)
    # In four lanes, or a run of equal ids would wait for one counter.
    lanes = np.zeros(4 * BINS, np.int32)
    for start in range(0, len(ids), RUN):
        run = min(RUN, len(ids) - start)
        for step in range(run):  # no branch, so this compiles to SIMD
            value = np.int64(ids[U(start + step)])
            highest = max(highest, U(value))
            coarse = EXACT_BINS + _highest_bit(U(value) // U(EXACT_BINS))
            places[step] = 4 * select(U(value) < U(EXACT_BINS), value, coarse) + (step & 3)
            count += U(value - first_unseen) < U(unseen_ids)  # type: ignore[assignment]
            out[U(start + step)] = value + offset
        for step in range(run):
            lanes[places[step]] += 1
    for place in range(BINS):
        bins[place] += lanes[4 * place] + lanes[4 * place + 1]
        bins[place] += lanes[4 * place + 2] + lanes[4 * place + 3]
    return count, highest  # type: ignore[return-value]


@kernel
def tally_floats(values: Array, bins: Array, out: Array) -> int:
    """Write finite float32 values, with 0 for NaN, and bin them in order, two bins per octave.

    Gives the count of whole numbers that float32 changes.
    """
    rounded = 0
    largest = np.float64(np.finfo(np.float32).max)
    for row in range(len(values)):
        value = min(max(select(values[row] != values[row], 0.0, values[row]), -largest), largest)
        out[row] = value
        rounded += (out[row] != values[row]) & (values[row] == np.floor(values[row]))
        magnitude = max(
            (float_bits(abs(value)) >> 51) - 2 * (1023 - 8) + 1, select(value != 0, 1, 0)
        )
        bins[U(EXACT_BINS // 2 + select(value < 0, -magnitude, magnitude))] += 1
    return rounded


@inlined
def _add_exactly(sums: Array, value: float) -> None:
    bits = float_bits(value)
    exponent = bits >> 52 & 0x7FF
    mantissa = bits & (1 << 52) - 1 | select(exponent > 0, 1 << 52, 0)
    mantissa = select(bits < 0, -mantissa, mantissa)
    sums[U(exponent), 0] += mantissa >> 26
    sums[U(exponent), 1] += mantissa & (1 << 26) - 1


@kernel
def add_moments(values: Array, sums: Array, squares: Array) -> int:
    """Add values and their squares as integers per binary exponent, so that order cannot matter.

    Magnitudes are capped at 1e150, whose square is finite. Returns how many were not NaN.
    """
    count = 0
    for row in range(len(values)):
        present = values[row] == values[row]
        value = min(max(select(present, values[row], 0.0), -1e150), 1e150)
        count += present
        _add_exactly(sums, value)
        # Dekker's split: the products of halves are exact.
        spread = value * 134217729.0
        high = spread - (spread - value)
        low = value - high
        _add_exactly(squares, high * high)
        if low:
            _add_exactly(squares, 2 * high * low)
            _add_exactly(squares, low * low)
    return count
