"""Dealing an epoch's positions to steps, ranks and workers."""

from dataclasses import dataclass

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.ranges import expand_ranges


@dataclass(frozen=True)
class Steps:
    """One pass over positions `start` to `rows` - 1, as one worker of one rank takes it.

    Each step is a global batch, which the ranks share out. Workers take steps in turn.
    """

    rows: int
    start: int
    batch_size: int
    rank: int = 0
    world_size: int = 1
    drop_last: bool = False
    worker: int = 0
    workers: int = 1

    @property
    def count(self) -> int:
        """The steps of the pass, which every rank takes."""
        whole, rest = divmod(self.rows - self.start, self._global_size)
        return whole + bool(rest and not self.drop_last)

    @property
    def own(self) -> range:
        """The steps that this worker takes."""
        return range(self.worker, self.count, self.workers)

    def position(self, steps: int) -> int:
        """The position that the pass has reached after so many steps."""
        return int(self._edges(np.array(steps)))

    def slices(self, steps: range) -> tuple[Array, Array]:
        """Where this rank's slice of each step starts and stops."""
        numbers = np.arange(steps.start, steps.stop, steps.step)
        starts = self._edges(numbers)
        sizes = self._edges(numbers + 1) - starts
        return starts + self._below(self.rank, sizes), starts + self._below(self.rank + 1, sizes)

    def positions(self, start: int, stop: int, keys: Array | None = None) -> Array:
        """This worker's positions from `start` to `stop` - 1, less `start`.

        Rank r has the r-th slice of each step: as it stands, or when it is sorted by `keys`, which
        are a permutation of those positions. Each rank then needs only one range of the keys.
        """
        first = max((start - self.start) // self._global_size, 0)
        first += (self.worker - first) % self.workers
        # One more, since the last step may begin early.
        end = min((stop - self.start) // self._global_size + 2, self.count)
        if keys is None or self.world_size == 1:
            lows, highs = np.clip(self.slices(range(first, end, self.workers)), start, stop) - start
            return _all_between(lows, highs)
        numbers = np.arange(first, end, self.workers)
        edges = np.array([self._edges(numbers), self._edges(numbers + 1)])
        # A step may begin before these positions or end after them. Its parts are shared out apart.
        within = np.clip(edges, start, stop)
        sizes, taken = within[1] - within[0], np.clip(within, *edges) - edges[0]
        positions = _all_between(*(within - start))
        order = np.argsort(np.arange(len(sizes)).repeat(sizes) * len(keys) + keys[positions])
        lows, highs = (
            np.cumsum(sizes) - sizes + np.diff(self._below(rank, taken), axis=0)[0]
            for rank in (self.rank, self.rank + 1)
        )
        return np.sort(positions[order[_all_between(lows, highs)]])

    def _below(self, rank: int, rows: Array) -> Array:
        """How many of a step's first rows go to the ranks below one, dealt from the last down."""
        rounds, rest = np.divmod(rows, self.world_size)
        return np.asarray(rounds * rank + np.maximum(rest - (self.world_size - rank), 0))

    @property
    def _global_size(self) -> int:
        return self.batch_size * self.world_size

    def _edges(self, steps: Array) -> Array:
        edges = np.minimum(self.start + steps * self._global_size, self.rows)
        if self.count >= 2 and self.batch_size >= 2:
            # A last step with too few rows to go round takes some from the step before it.
            latest = np.where(steps == self.count - 1, self.rows - self.world_size, self.rows)
            edges = np.minimum(edges, latest)
        return np.asarray(edges)


def _all_between(lows: Array, highs: Array) -> Array:
    """The numbers of some ranges, one range after another."""
    return expand_ranges(lows, highs - lows)
