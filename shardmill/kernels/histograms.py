"""Sorting values into bins, and exact sums."""

import math
from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import float_bits, prefetch, select

U = np.uint64
# Ids below this have a bin each; larger ones share a bin per power of two.
EXACT_BINS = 1024
BINS = EXACT_BINS + 64
EXPONENTS = 2048
RUN = 1024
SMALL_WHOLE = 2.0**26
LOW = U(0xFFFFFFFF)
# So many ids stay in the CPU's cache. Of more, each is prefetched so many rows ahead.
CACHED_IDS, AHEAD = 1 << 15, 64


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
        bucket = np.int32(place)  # few CPUs make 64-bit integers of floats in SIMD
        is_sure = abs(place - np.float64(bucket) - 0.5) < 0.5 - doubt
        ids[row] = select(nudged != nudged, buckets + 1, select(is_sure, np.int64(bucket), -1))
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


@inlined
def _bin_of(value: np.uint64) -> Any:
    coarse = EXACT_BINS + _highest_bit(value // U(EXACT_BINS))
    return U(select(value < U(EXACT_BINS), np.int64(value), coarse))


@kernel
def tally_ids(
    ids: Array, unseen: tuple[int, int], offset: int, bins: Array, out: Array
) -> tuple[int, int]:
    """Bin the ids and write them moved by `offset`. Gives the unseen count and the highest."""
    first_unseen, unseen_ids = unseen
    count, highest = 0, U(0)
    places = np.empty(RUN, U)
    # In four lanes, or a run of equal ids would wait for one counter.
    lanes = np.zeros(4 * BINS, np.int32)
    for start in range(0, len(ids), RUN):
        own, bits = ids[start : start + RUN], U(0)
        written = out[start : start + RUN]
        for step in range(len(own)):  # no branch, so this compiles to SIMD
            bits |= U(own[step])
            places[step] = U(own[step]) * U(4) + U(step & 3)
            written[step] = own[step] + offset
        for step in range(len(own) if unseen_ids else 0):
            count += U(own[step] - first_unseen) < U(unseen_ids)  # type: ignore[assignment]
        for step in range(len(own) if bits >= EXACT_BINS else 0):
            highest = max(highest, U(own[step]))
            places[step] = U(4) * _bin_of(U(own[step])) + U(step & 3)
        for step in range(len(own)):
            lanes[places[step]] += 1
    for place in range(BINS):
        total = lanes[4 * place] + lanes[4 * place + 1]
        total += lanes[4 * place + 2] + lanes[4 * place + 3]
        bins[place] += total
        highest = max(highest, U(place if total and place < EXACT_BINS else 0))
    return count, highest  # type: ignore[return-value]


@kernel
def tag_ids(ids: Array, unseen: tuple[int, int], tagged: Array) -> int:
    """Put each id beside its tag, for `tally_codes`. Gives the highest id.

    The tag is twice the id's bin, plus one if it is unseen. An id must fit 32 bits.
    """
    highest = U(0)
    for code in range(len(ids)):
        value = U(ids[code])
        highest = max(highest, value)
        tag = U(2) * _bin_of(value) + U(U(np.int64(value) - unseen[0]) < U(unseen[1]))
        tagged[code] = value << U(32) | tag
    return highest  # type: ignore[return-value]


@kernel
def tally_codes(tagged: Array, codes: Array, offset: int, bins: Array, out: Array) -> int:
    """As `tally_ids`, for the ids that some codes have in `tagged`. Gives the unseen count."""
    lanes = np.zeros((4, 2 * BINS), np.int32)
    whole = len(codes) & ~3
    for row in range(0, whole, 4):
        if len(tagged) > CACHED_IDS and row + AHEAD + 4 <= len(codes):
            for lane in range(4):
                prefetch(tagged, U(codes[U(row + AHEAD + lane)]))
        for lane in range(4):
            entry = tagged[codes[U(row + lane)]]
            out[U(row + lane)] = np.int64(entry >> U(32)) + offset
            lanes[lane, entry & LOW] += 1
    for row in range(whole, len(codes)):
        entry = tagged[codes[row]]
        out[row] = np.int64(entry >> U(32)) + offset
        lanes[0, entry & LOW] += 1
    unseen = 0
    for lane in range(4):
        for place in range(BINS):
            bins[place] += lanes[lane, 2 * place] + lanes[lane, 2 * place + 1]
            unseen += lanes[lane, 2 * place + 1]
    return unseen


@kernel
def tally_floats(values: Array, bins: Array, out: Array) -> int:
    """Write finite float32 values, with 0 for NaN, and bin them in order, two bins per octave.

    Gives the count of whole numbers that float32 changes.
    """
    rounded = 0
    largest = np.float64(np.finfo(np.float32).max)
    places, lanes = np.empty(RUN, U), np.zeros(4 * BINS, np.int32)
    for start in range(0, len(values), RUN):
        own, written = values[start : start + RUN], out[start : start + RUN]
        for step in range(len(own)):  # no branch, so this compiles to SIMD
            given = own[step]
            value = select(given != given, 0.0, given)
            value = select(value > largest, largest, select(value < -largest, -largest, value))
            narrow = written[step] = np.float32(value)
            rounded += (np.float64(narrow) != given) & (given == np.floor(given))
            octaves = np.int64(U(float_bits(abs(value))) >> U(51)) - 2 * (1023 - 8) + 1
            magnitude = max(octaves, select(value != 0, 1, 0))
            place = EXACT_BINS // 2 + select(value < 0, -magnitude, magnitude)
            places[step] = 4 * place + (step & 3)
        for step in range(len(own)):
            lanes[places[step]] += 1
    for place in range(len(lanes)):
        bins[place >> 2] += lanes[place]
    return rounded


@kernel
def sample_amounts(values: Array, step: int, first: int) -> tuple[float, float, int, int, int, int]:
    """Measure every `step`-th value, but for NaN, and the steps between the `first` so many.

    Gives the lowest and the highest; how many are not 0, with the sum of their binary exponents
    and of those squared; and how many of the steps are 1.
    """
    low, high = np.inf, -np.inf
    amounts = exponents = squares = ones = 0
    for row in range(0, len(values), step):
        value = values[row]
        if value == value:
            low, high = value if value < low else low, value if value > high else high
            exponent = math.frexp(value)[1]
            amounts += value != 0
            exponents, squares = exponents + exponent, squares + exponent * exponent
    for row in range(1, min(first, len(values))):
        ones += values[row] - values[row - 1] == 1
    return low, high, amounts, exponents, squares, ones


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
    for start in range(0, len(values), RUN):
        own = values[start : start + RUN]
        # Counts are the usual case. So many whole numbers of 26 bits sum exactly, and in SIMD.
        total = total_of_squares = others = 0
        for step in range(len(own)):
            present = own[step] == own[step]
            whole = np.int32(select(abs(own[step]) < SMALL_WHOLE, own[step], 0.0))
            count += present
            others += present & (np.float64(whole) != own[step])
            total += np.int64(whole)  # type: ignore[assignment]
            total_of_squares += np.int64(whole) * np.int64(whole)  # type: ignore[assignment]
        if not others:
            _add_exactly(sums, float(total))
            _add_exactly(squares, float(total_of_squares >> 32 << 32))
            _add_exactly(squares, float(total_of_squares & 0xFFFFFFFF))
            continue
        for step in range(len(own)):
            value = min(max(select(own[step] == own[step], own[step], 0.0), -1e150), 1e150)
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
