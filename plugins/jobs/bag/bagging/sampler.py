"""The ways to draw a bag. A *unit* is what takes a draw: a row, or a query with all its rows."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream

Counts = NDArray[np.uint8]
Numbers = NDArray[np.integer]


class Sampler:
    """How often each unit is in each bag. `strata` gives each unit's class, from 0."""

    def __init__(
        self,
        units: int,
        fraction: float,
        seed: int,
        *,
        replace: bool = False,
        folds: int | None = None,
        strata: Numbers | None = None,
    ) -> None:
        if folds and folds > units:
            raise BadInput(f"{units:,} rows or queries cannot fill {folds:,} folds. Ask for fewer.")
        self._units, self._fraction, self._seed = units, fraction, seed
        self._replace, self._folds = replace, folds
        # Each unit then has a draw of its own, from ML.NET's stream.
        self.is_independent = not replace and not folds and strata is None
        self._stream = RandomStream(seed)
        self._strata = np.zeros(units, np.uint8) if strata is None else strata

    def counts(self, bag: int) -> Counts:
        """How often each unit is in one bag."""
        if self.is_independent:
            return self.counts_between(bag, 0, self._units)
        if self._folds:
            return np.asarray(self._fold_of_unit != bag).view(np.uint8)
        sizes = np.bincount(self._strata)
        quotas = np.floor(sizes * self._fraction + 0.5).astype(np.int64)
        starts = (np.cumsum(sizes) - sizes).repeat(quotas)
        if self._replace:
            places = self._random(bag, len(starts)) % sizes.repeat(quotas).astype(np.uint64)
            chosen = np.argsort(self._strata, kind="stable")[starts + places.astype(np.int64)]
        else:
            ranks = np.arange(len(starts)) - (np.cumsum(quotas) - quotas).repeat(quotas)
            chosen = self._shuffled_within_strata(bag)[starts + ranks]
        return np.bincount(chosen, minlength=self._units).astype(np.uint8)

    def counts_between(self, bag: int, start: int, stop: int) -> Counts:
        """The counts of some units, without drawing the others. For independent draws alone."""
        first = bag * self._units + start
        return self._stream.below(self._fraction, first, stop - start).view(np.uint8)

    @cached_property
    def _fold_of_unit(self) -> Numbers:
        """Dealt like cards, so folds differ by at most one unit, in all and in each class."""
        assert self._folds
        folds = np.empty(self._units, np.min_scalar_type(self._folds))
        folds[self._shuffled_within_strata(0)] = np.arange(self._units) % self._folds
        return folds

    def _shuffled_within_strata(self, bag: int) -> Numbers:
        return np.lexsort((self._random(bag, self._units), self._strata))

    def _random(self, bag: int, count: int) -> NDArray[np.uint64]:
        # NumPy promises that raw bits stay the same across its versions, and not so `Generator`.
        return np.random.PCG64([self._seed % 2**32, bag]).random_raw(count)


def strata_of_queries(classes: Numbers, query_of_row: Numbers) -> Numbers:
    """Each query's stratum: the rarest class among its rows, so that rare ones are spread."""
    rarity = np.argsort(np.argsort(np.bincount(classes), kind="stable"))
    strata = np.full(int(query_of_row.max(initial=0)) + 1, len(rarity))
    np.minimum.at(strata, query_of_row, rarity[classes])
    return strata
