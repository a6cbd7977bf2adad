"""The order of an epoch's rows, as a function of the dataset's blocks, a seed and the epoch.

Blocks are drawn at random, evenly from all shards, and dealt into lanes. Each buffer takes the next
stretch of every lane, and its rows are permuted. So a buffer mixes many blocks even where a block
is larger than a buffer, while each block is still read only once, from its start to its end.

Saved states point into this order: after any change to it, raise `feed.STATE_VERSION`.
"""

from typing import NamedTuple

import numpy as np
import xxhash

from shardmill.kernels.buffers import Array
from shardmill.kernels.permutation import permutation

LANES = 16
# The decoded rows that are mixed at a time. Rows in order need only enough to keep threads busy.
SHUFFLE_BYTES, ORDERED_BYTES = 96 << 20, 16 << 20
# What the indices that move a row take.
_BYTES_PER_ROW = 24


class Blocks(NamedTuple):
    """For each block: its rows, what one of them takes in memory, and the number of its shard."""

    rows: Array
    row_bytes: Array
    shards: Array


class Span(NamedTuple):
    """Rows `start` to `stop` - 1 of a block."""

    block: int
    start: int
    stop: int


class Order:
    """One epoch, as a series of buffers. Buffer i has the positions from `starts[i]` to the next.

    Only integers go into it, so that no machine rounds it differently.
    """

    def __init__(self, blocks: Blocks, *, shuffle: bool, seed: int, epoch: int) -> None:
        self._shuffle, self._name = shuffle, f"{seed} {epoch}"
        numbers = np.flatnonzero(blocks.rows)
        weights = blocks.row_bytes + _BYTES_PER_ROW
        budget = SHUFFLE_BYTES if shuffle else ORDERED_BYTES
        self.buffers = -(-int((blocks.rows * weights).sum()) // budget)
        lanes = min(LANES if shuffle else 1, len(numbers))
        if shuffle:
            numbers = numbers[self._evenly_drawn(blocks.shards[numbers])]
        self._lanes = [
            _Lane(own, blocks.rows[own], weights[own], self.buffers)
            for own in (numbers[lane::lanes] for lane in range(lanes))
        ]
        self.starts: Array = sum((lane.cuts for lane in self._lanes), np.zeros(1, np.int64))

    def spans(self, buffer: int) -> list[Span]:
        """The rows that a buffer holds. No block comes twice."""
        return [span for lane in self._lanes for span in lane.spans(buffer)]

    def places(self, buffer: int) -> Array:
        """For each of a buffer's positions, the place of its row among those of the spans."""
        rows = int(self.starts[buffer + 1] - self.starts[buffer])
        return self._permutation(rows, f"buffer {buffer}") if self._shuffle else np.arange(rows)

    def keys(self, places: Array) -> Array | None:
        """What ranks share a buffer's rows out by, so that each has to read only its own lanes."""
        if len(self._lanes) < LANES:  # each rank would get the same stretch of rows in every epoch
            return None
        # Where one rank's rows end varies from step to step. In the middle of a lane, that costs
        # each of two ranks one lane more. At its edge, it would cost them two.
        return np.asarray((places + len(places) // (2 * LANES)) % max(len(places), 1))

    def _evenly_drawn(self, shards: Array) -> Array:
        """A random order of blocks, of which every stretch has each shard's share."""
        count = len(shards)
        by_shard = np.lexsort((self._permutation(count, "turns"), shards))
        sizes = np.bincount(shards)
        turns = np.empty(count, np.int64)
        turns[by_shard] = np.arange(count) - (np.cumsum(sizes) - sizes)[shards[by_shard]]
        jitter = self._permutation(count, "jitter")
        return np.lexsort((jitter, (turns * count + jitter) // sizes[shards]))

    def _permutation(self, count: int, purpose: str) -> Array:
        return permutation(count, xxhash.xxh3_64_intdigest(f"{self._name} {purpose}".encode()))


class _Lane:
    """Blocks one after another, cut into a stretch of equal weight for each buffer."""

    def __init__(self, blocks: Array, rows: Array, weights: Array, buffers: int) -> None:
        self._blocks = blocks
        self._starts = np.r_[0, np.cumsum(rows)]
        before = np.r_[0, np.cumsum(rows * weights)]
        (share, rest), turns = divmod(before[-1], buffers), np.arange(buffers + 1)
        marks = share * turns + rest * turns // buffers
        within = np.minimum(before.searchsorted(marks, "right") - 1, len(blocks) - 1)
        self.cuts = self._starts[within] + (marks - before[within]) // weights[within]

    def spans(self, buffer: int) -> list[Span]:
        start, stop = self.cuts[buffer : buffer + 2].tolist()
        spans = []
        while start < stop:
            at = int(self._starts.searchsorted(start, "right")) - 1
            first, end = self._starts[at : at + 2].tolist()
            spans.append(Span(int(self._blocks[at]), start - first, min(end, stop) - first))
            start = end
        return spans
