"""Statistics of a numeric column. Missing values stay out of all of them."""

from abc import abstractmethod
from fractions import Fraction
from typing import Self

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.histograms import EXPONENTS, add_moments
from shardmill.recipe.op import Collector, Context, Statistic
from shardmill.tables.mergeable import StoredArray

MAX_DISTINCT_VALUES = 1 << 16


class _Summary(Model):
    """A `Mergeable` summary of numbers. Its fields are the columns of its statistic's table."""

    @classmethod
    @abstractmethod
    def of(cls, values: Array) -> Self:
        """Summarise some values, of which there may be none."""

    @abstractmethod
    def merge(self, later: Self) -> Self:
        """The summary of these values and of some later ones."""

    @classmethod
    def from_table(cls, table: pa.Table) -> Self:
        return cls(**{name: values_of(table[name].combine_chunks()) for name in table.column_names})


class _SummaryCollector(Collector):
    """The collector of any summary, which it merges with that of each column or table."""

    def __init__(self, kind: type[_Summary]) -> None:
        self._total = kind.of(np.zeros(0))

    def add(self, column: pa.Array, context: Context) -> None:
        self._total = self._total.merge(self._total.of(values_of(column)))

    def absorb(self, table: pa.Table) -> None:
        self._total = self._total.merge(self._total.from_table(table))

    def table(self) -> pa.Table:
        columns = dict(self._total)
        return pa.Table.from_arrays(list(map(column_of, columns.values())), list(columns))


class Extremes(_Summary):
    """The lowest and the highest value, in the values' own type."""

    bounds: StoredArray

    @classmethod
    def of(cls, values: Array) -> Self:
        # These two pass over NaN, and give it only if there is nothing else.
        if len(values) and not np.isnan(low := np.fmin.reduce(values)):
            return cls(bounds=np.array([low, np.fmax.reduce(values)]))
        return cls(bounds=np.array([np.inf, -np.inf]))

    def merge(self, later: Self) -> Self:
        lows, highs = zip(self.bounds, later.bounds, strict=True)
        return type(self)(bounds=np.array([min(lows), max(highs)]))


class Range(Statistic):
    """The lowest and the highest value."""

    def collector(self) -> Collector:
        return _SummaryCollector(Extremes)

    @staticmethod
    def of(table: pa.Table) -> tuple[float, float] | None:
        """The lowest and the highest value in a gathered table, or None if there was none."""
        low, high = Extremes.from_table(table).bounds.tolist()
        return (low + 0.0, high + 0.0) if low <= high else None  # adding zero drops the sign of -0


class _Sums(_Summary):
    """The count, then the values' sum and sum of squares as integers for each exponent."""

    counters: StoredArray

    @classmethod
    def of(cls, values: Array) -> Self:
        counters = np.zeros(1 + 4 * EXPONENTS, np.int64)
        if len(values):
            counters[0] = add_moments(values, *counters[1:].reshape(2, EXPONENTS, 2))
        return cls(counters=counters)

    def merge(self, later: Self) -> Self:
        return type(self)(counters=self.counters + later.counters)


class Moments(Statistic):
    """The count, sum and sum of squares, all exact."""

    def collector(self) -> Collector:
        return _SummaryCollector(_Sums)

    @staticmethod
    def of(table: pa.Table) -> tuple[int, Fraction, Fraction]:
        """The count, and the exact sum and sum of squares."""
        counters = _Sums.from_table(table).counters
        total, squares = (
            Fraction(
                sum(((high << 26) + low) << max(at, 1) for at, (high, low) in enumerate(part)),
                2**1075,
            )
            for part in counters[1:].reshape(2, EXPONENTS, 2).tolist()
        )
        return int(counters[0]), total, squares


def pooled(values: Array, counts: Array) -> tuple[Array, Array]:
    """The distinct values in order, each with the sum of its counts."""
    order = np.argsort(values, kind="stable")  # which merges sorted runs in linear time
    values = values[order]
    starts = np.flatnonzero(np.r_[True, values[1:] != values[:-1]])
    return values[starts], np.add.reduceat(counts[order], starts)


class _Histogram(_Summary):
    """Distinct values in order, their counts, and how many binary digits each has lost."""

    value: StoredArray
    count: StoredArray
    dropped_bits: StoredArray

    @classmethod
    def of(cls, values: Array) -> Self:
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        return cls(value=distinct, count=counts, dropped_bits=np.zeros(len(counts), np.uint8))

    def merge(self, later: Self) -> Self:
        values, counts = np.r_[self.value, later.value], np.r_[self.count, later.count]
        bits = int(np.r_[self.dropped_bits, later.dropped_bits].max(initial=0))
        while len(values):
            values = (values.view(np.int64) & -(1 << bits)).view(np.float64) + 0.0
            values, counts = pooled(values, counts)
            if len(values) <= MAX_DISTINCT_VALUES:
                break
            bits += 1
        dropped = np.full(len(values), bits, np.uint8)
        return type(self)(value=values, count=counts, dropped_bits=dropped)


class ValueCounts(Statistic):
    """Exact counts, up to `MAX_DISTINCT_VALUES`.

    Past that, values lose their last binary digits: as few as will do. That number depends on the
    set of values alone, so this sketch, unlike a sampled one, is the same for any sharding.
    """

    def collector(self) -> Collector:
        return _SummaryCollector(_Histogram)

    @staticmethod
    def of(table: pa.Table) -> tuple[Array, Array, int]:
        """The values in order, their counts, and the binary digits dropped."""
        found = _Histogram.from_table(table)
        return found.value, found.count, int(found.dropped_bits.max(initial=0))
