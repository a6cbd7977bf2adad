"""A feature's commonest tokens, or a histogram of its numbers, with the label along it."""

import math

import numpy as np

from shardmill.engine.write.sampler import cell_text
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.audit.columns import MISSING, Column
from shardmill.report.audit import Bin
from shardmill.report.numbers import number_text

TOP_VALUES, MOST_RANGES = 6, 14
# The mean label of fewer sampled rows says too little to be shown.
FEWEST_ROWS = 5


def bins_of(column: Column, weights: Array, labels: Array | None) -> list[Bin]:
    """The bins of a feature's chart. Empty ones of `other` and `missing` are left out."""
    if column.numbers is not None and column.distinct > TOP_VALUES + 1:
        edges = _edges(column.numbers, column.counts[1:])
        names = [number_text(each) for each in (column.numbers[0], *edges)]
        places = np.concatenate([[0], edges.searchsorted(column.numbers, "right")])
        role = "range"
    else:
        chosen = _shown_codes(column, weights)
        names = [
            number_text(each) if isinstance(each, float) else cell_text(each)
            for each in column.value_of(chosen)
        ]
        places = np.full(column.size, len(chosen))
        places[chosen], role = np.arange(len(chosen)), "value"
    places[MISSING] = len(names) + 1
    of_values, own = places[column.codes], column.for_each_value(weights)
    rows, totals = (np.bincount(of_values, each, len(names) + 2) for each in (None, own))
    shares = own / totals[of_values]
    means = (
        None if labels is None else np.bincount(of_values, shares * column.for_each_value(labels))
    )
    roles = [role] * len(names) + ["other", "missing"]
    return [
        Bin.model_construct(
            name=name,
            share=_rounded(totals[at] / totals.sum()),
            label=_rounded(means[at]) if means is not None and rows[at] >= FEWEST_ROWS else None,
            role=roles[at],  # type: ignore[arg-type]
        )
        for at, name in enumerate([*names, "", ""])
        if rows[at] or at < len(names)
    ]


def _rounded(value: float) -> float:
    return float(f"{value:.5g}")


def _shown_codes(column: Column, weights: Array) -> Array:
    """All of a few numbers by size, or the commonest tokens."""
    if column.numbers is not None:
        return np.arange(1, column.size)
    totals = np.bincount(column.codes, column.for_each_value(weights), column.size)[1:]
    # One token more takes the line that `other` would.
    count = column.distinct if column.distinct <= TOP_VALUES + 1 else TOP_VALUES
    likely = np.flatnonzero(column.counts[1:] > 1)
    likely = likely if len(likely) >= count else np.flatnonzero(totals)
    return likely[np.argsort(-totals[likely], kind="stable")[:count]] + 1


def _edges(numbers: Array, counts: Array) -> Array:
    """Round edges between the ranges. The first and last range take the outer 1% of the rows."""
    shares = np.cumsum(counts) / counts.sum()
    low, median, high = numbers[shares.searchsorted([0.01, 0.5, 0.99])].tolist()
    if low == high:
        low, high = float(numbers[0]), float(numbers[-1])
    are_whole = bool((numbers == np.floor(numbers)).all())
    has_tail = high > 0 and abs(median) < high / 10 and median - low < (high - low) / 10
    if has_tail and (high > 2 * MOST_RANGES or not are_whole):
        edges = _growing(max(float(numbers[numbers > 0][0]), high / 1e6), high)
    else:
        step = _round_above(max((high - low) / (MOST_RANGES - 1), 1 if are_whole else 1e-300))
        edges = (math.floor(low / step) + np.arange(1.0, MOST_RANGES + 1)) * step
        # As they are written, so that 0.3 lies in the range that begins with 0.3.
        edges = np.unique([float(f"{edge:.14g}") for edge in edges])
    return edges[(edges > numbers[0]) & (edges <= high)]  # type: ignore[no-any-return]


def _round_above(value: float) -> float:
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= value)


def _growing(low: float, high: float) -> Array:
    """Edges such as 0, 1, 2, 5, 10, 20, for numbers that crowd near zero and have a long tail."""
    powers = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)
    for factors in ((1, 2, 5), (1, 3), (1,)):
        edges = np.array([0, *(float(f"{f}e{power}") for power in powers for f in factors)])
        if np.count_nonzero(edges <= high) <= MOST_RANGES:
            break
    return edges
