"""Statistics of a numeric column. Missing values stay out of all of them."""

import math
from fractions import Fraction

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.histograms import EXPONENTS, add_moments
from shardmill.recipe.op import Collector, Context, Statistic

MAX_DISTINCT_VALUES = 1 << 16


def _table(**columns: Array) -> pa.Table:
    return pa.Table.from_arrays(list(map(column_of, columns.values())), list(columns))


def _array(table: pa.Table, name: str) -> Array:
    return values_of(table[name].combine_chunks())


def pooled(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values in order, each with the sum of its counts."""
    order = np.argsort(values, kind="stable")  # which merges sorted runs in linear time
    values = values[order]
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return values[starts], np.add.reduceat(counts[order], starts)


class Range(Statistic):
    """The lowest and the highest value."""

    def collector(self) -> Collector:
        return _Range()

    @staticmethod
    def of(table: pa.Table) -> tuple[float, float] | None:
        """The lowest and the highest value in a gathered table, or None if there was none."""
        low, high = _array(table, "bounds").tolist()
        return (low + 0.0, high + 0.0) if low <= high else None  # adding zero drops the sign of -0


class _Range(Collector):
    """The collector of `Range`."""

    def __init__(self) -> None:
        self._low, self._high = math.inf, -math.inf

    def add(self, column: pa.Array, context: Context) -> None:
        values = values_of(column)  # these two pass over NaN
        self._widen(np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))

    def absorb(self, table: pa.Table) -> None:
        self._widen(*_array(table, "bounds"))

    def table(self) -> pa.Table:
        return _table(bounds=np.array([self._low, self._high]))

    def _widen(self, low: float, high: float) -> None:
        self._low, self._high = min(self._low, low), max(self._high, high)


class Moments(Statistic):
    """The count, sum and sum of squares, all exact."""

    def collector(self) -> Collector:
        return _Moments()

    @staticmethod
    def of(table: pa.Table) -> tuple[int, Fraction, Fraction]:
        """The count, and the exact sum and sum of squares."""
        counters = _array(table, "counters")
        total, squares = (
            Fraction(
                sum(((high << 26) + low) << max(at, 1) for at, (high, low) in enumerate(part)),
                2**1075,
            )
            for part in counters[1:].reshape(2, EXPONENTS, 2).tolist()
        )
        return int(counters[0]), total, squares


class _Moments(Collector):
    """The collector of `Moments`."""

    def __init__(self) -> None:
        self._counters = np.zeros(1 + 4 * EXPONENTS, np.int64)

    def add(self, column: pa.Array, context: Context) -> None:
        sums, squares = self._counters[1:].reshape(2, EXPONENTS, 2)
        self._counters[0] += add_moments(values_of(column), sums, squares)

    def absorb(self, table: pa.Table) -> None:
        self._counters += _array(table, "counters")

    def table(self) -> pa.Table:
        return _table(counters=self._counters)


class ValueCounts(Statistic):
    """Exact counts, up to `MAX_DISTINCT_VALUES`.

    Past that, values lose their last binary digits: as few as will do. That number depends on the
    set of values alone, so this sketch, unlike a sampled one, is the same for any sharding.
    """

    def collector(self) -> Collector:
        return _ValueCounts()

    @staticmethod
    def of(table: pa.Table) -> tuple[Array, Array, int]:
        """The values in order, their counts, and the binary digits dropped."""
        dropped = int(_array(table, "dropped_bits").max(initial=0))
        return _array(table, "value"), _array(table, "count"), dropped


class _ValueCounts(Collector):
    """The collector of `ValueCounts`."""

    def __init__(self) -> None:
        self._values: Array = np.zeros(0)
        self._counts: Array = np.zeros(0, np.int64)
        self._dropped_bits = 0

    def add(self, column: pa.Array, context: Context) -> None:
        values = values_of(column)
        self._merge(*np.unique(values[~np.isnan(values)], return_counts=True), 0)

    def absorb(self, table: pa.Table) -> None:
        self._merge(*ValueCounts.of(table))

    def table(self) -> pa.Table:
        dropped = np.full(len(self._values), self._dropped_bits, np.uint8)
        return _table(value=self._values, count=self._counts, dropped_bits=dropped)

    def _merge(self, values: Array, counts: Array, dropped_bits: int) -> None:
        values = np.concatenate([self._values, values])
        counts = np.concatenate([self._counts, counts])
        self._dropped_bits = max(self._dropped_bits, dropped_bits)
        while len(values):
            values = (values.view(np.int64) & -(1 << self._dropped_bits)).view(np.float64) + 0.0
            values, counts = pooled(values, counts)
            if len(values) <= MAX_DISTINCT_VALUES:
                break
            self._dropped_bits += 1
        self._values, self._counts = values, counts
