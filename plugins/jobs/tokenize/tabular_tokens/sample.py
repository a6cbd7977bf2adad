"""What a float scaler is fitted on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Distribution:
    """Finite values, ascending and distinct, and how often each occurs."""

    values: Floats
    counts: NDArray[np.int64]

    @classmethod
    def of(cls, column: Floats) -> Self:
        return cls(*np.unique(column, return_counts=True))

    @cached_property
    def _ranks(self) -> NDArray[np.int64]:
        return np.cumsum(self.counts)

    @property
    def size(self) -> int:
        return int(self._ranks[-1])

    def percentiles(self, percents: ArrayLike) -> Floats:
        """`numpy.percentile` of the whole column, with the same rounding."""
        rank = (self.size - 1) * (np.asarray(percents, np.float64) / 100)
        weight = rank - np.floor(rank)
        low, high = self._at(np.floor(rank)), self._at(np.ceil(rank))
        gap = high - low
        return np.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))

    def median(self) -> float:
        return float(self._at([(self.size - 1) // 2, self.size // 2]).mean())

    def _at(self, ranks: ArrayLike) -> Floats:
        return self.values[np.searchsorted(self._ranks, np.asarray(ranks), side="right")]


@dataclass(frozen=True)
class FloatSample:
    """A column's values, or a sample of them, with the extremes of the whole column."""

    distribution: Distribution
    in_row_order: Floats
    low: float
    high: float

    @classmethod
    def of(cls, column: Floats) -> Self:
        return cls(Distribution.of(column), column, float(column.min()), float(column.max()))
