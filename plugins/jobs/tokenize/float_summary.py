"""What a shard knows of a float column. Merging gives the same for any cut into shards."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from shardmill.kernels.fingerprint import scrambled
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Distribution, Floats, FloatSample

MAX_DISTINCT = 200_000
SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class FloatSummary:
    """`exact` is None past `MAX_DISTINCT`. `sample` has the rows of lowest `keys`, in order."""

    exact: Distribution | None
    sample: Floats
    keys: NDArray[np.uint64]
    size: int
    low: float
    high: float

    @classmethod
    def of(cls, values: Floats, rows: NDArray[np.int64], seed: int) -> Self:
        """Summarise finite values. `seed` and a row's number decide its place in the sample."""
        values = values + 0.0  # -0.0 and 0.0 are one value, whichever a shard meets first
        return cls._bounded(
            Distribution.of(values),
            values,
            scrambled(rows, seed, "scaler"),
            len(values),
            float(values.min(initial=np.inf)),
            float(values.max(initial=-np.inf)),
        )

    def merge(self, later: Self) -> Self:
        return self._bounded(
            _pooled(self.exact, later.exact) if self.exact and later.exact else None,
            np.concatenate([self.sample, later.sample]),
            np.concatenate([self.keys, later.keys]),
            self.size + later.size,
            min(self.low, later.low),
            max(self.high, later.high),
        )

    def is_sampled_for(self, transform: str) -> bool:
        # Yeo-Johnson's optimiser needs the rows themselves, not their counts.
        return len(self.sample) < self.size and (transform == "yeo-johnson" or not self.exact)

    def to_fit(self) -> FloatSample:
        distribution = self.exact or Distribution.of(self.sample)
        return FloatSample(distribution, self.sample, self.low, self.high)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        exact = {"values": self.exact.values, "counts": self.exact.counts} if self.exact else {}
        ends = np.array([self.low, self.high])
        return {
            "sample": self.sample,
            "keys": self.keys,
            "size": np.array(self.size),
            "ends": ends,
            **exact,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        exact = Distribution(arrays["values"], arrays["counts"]) if "values" in arrays else None
        low, high = arrays["ends"].tolist()
        return cls(exact, arrays["sample"], arrays["keys"], int(arrays["size"]), low, high)

    @classmethod
    def _bounded(
        cls,
        exact: Distribution | None,
        sample: Floats,
        keys: NDArray[np.uint64],
        size: int,
        low: float,
        high: float,
    ) -> Self:
        if len(keys) > SAMPLE_ROWS:
            kept = np.flatnonzero(keys <= np.partition(keys, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1])
            sample, keys = sample[kept], keys[kept]
        if exact and len(exact.values) > MAX_DISTINCT:
            exact = None
        return cls(exact, sample, keys, size, low, high)


def _pooled(left: Distribution, right: Distribution) -> Distribution:
    values = np.concatenate([left.values, right.values])
    order = values.argsort(kind="stable")  # which merges two sorted runs in linear time
    values, counts = values[order], np.concatenate([left.counts, right.counts])[order]
    firsts = np.flatnonzero(np.r_[len(values) > 0, values[1:] != values[:-1]])
    return Distribution(values[firsts], np.add.reduceat(counts, firsts))
