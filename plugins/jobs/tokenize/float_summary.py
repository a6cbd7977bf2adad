"""What a shard knows of a float column. Merging gives the same for any cut into shards."""

from typing import Self

import numpy as np
from numpy.typing import NDArray

from shardmill.core.base import Model
from shardmill.kernels.fingerprint import scrambled
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Distribution, Floats, FloatSample
from shardmill.recipe.statistics.numbers import pooled
from shardmill.tables.mergeable import StoredArray

MAX_DISTINCT = 200_000
SAMPLE_ROWS = 200_000


class FloatSummary(Model):
    """A float column's extremes, distinct values with their counts, and a sample of its rows."""

    # Both are empty past `MAX_DISTINCT`.
    values: StoredArray
    counts: StoredArray
    # The values of the rows with the lowest `keys`, in input order.
    sample: StoredArray
    keys: StoredArray
    size: int
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, rows: NDArray[np.int64], seed: int) -> Self:
        """Summarise one or more finite values. `seed` and the rows' numbers decide the sample."""
        values = values + 0.0  # -0.0 and 0.0 are one value, whichever a shard meets first
        distinct, counts = np.unique(values, return_counts=True)
        return cls(
            values=distinct,
            counts=counts,
            sample=values,
            keys=scrambled(rows, seed, "scaler"),
            size=len(values),
            low=distinct[0],
            high=distinct[-1],
        )._bounded()

    def merge(self, later: Self) -> Self:
        """Add the summary of later rows."""
        values, counts = self.values[:0], self.counts[:0]
        if self.exact and later.exact:
            values = np.concatenate([self.values, later.values])
            values, counts = pooled(values, np.concatenate([self.counts, later.counts]))
        return type(self)(
            values=values,
            counts=counts,
            sample=np.concatenate([self.sample, later.sample]),
            keys=np.concatenate([self.keys, later.keys]),
            size=self.size + later.size,
            low=min(self.low, later.low),
            high=max(self.high, later.high),
        )._bounded()

    @property
    def exact(self) -> Distribution | None:
        """The distribution of all values, unless there are too many."""
        return Distribution(self.values, self.counts) if len(self.values) else None

    def is_sampled_for(self, transform: str) -> bool:
        """Whether this scaler is fitted on the sample rather than on all values."""
        # Yeo-Johnson's optimiser needs the rows themselves, not their counts.
        return len(self.sample) < self.size and (transform == "yeo-johnson" or not self.exact)

    def to_fit(self) -> FloatSample:
        """What a scaler is fitted on."""
        distribution = self.exact or Distribution.of(self.sample)
        return FloatSample(distribution, self.sample, self.low, self.high)

    def _bounded(self) -> Self:
        cut = {}
        if len(self.keys) > SAMPLE_ROWS:
            kept = self.keys <= np.partition(self.keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
            cut = {"sample": self.sample[kept], "keys": self.keys[kept]}
        if len(self.values) > MAX_DISTINCT:
            cut |= {"values": self.values[:0].copy(), "counts": self.counts[:0].copy()}
        return self.model_copy(update=cut)
