"""The walk: one pass over events in time order, with every key's state in memory and no exchange.

It reads a few million events at a time, and hands each partition's share of them to the same
aggregator that an exchange would. A log that fits in one such round may be in any order.
"""

import math
from collections.abc import Generator, Sequence
from contextlib import closing
from copy import copy
from itertools import groupby

import pyarrow as pa

from shardmill.core.manifest import TaskResult
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.events.aggregating import (
    AggregateSpec,
    Aggregation,
    FromLogs,
    PartitionAggregator,
    PartitionResult,
    chunk_rows,
    in_chunks,
)
from shardmill.engine.events.shuffling import BlockEvents, EventReader, EventTotals, ShuffleSpec
from shardmill.engine.exchange import pieces_of
from shardmill.tables.rejects import Rejects

# The most bytes of events in a round, and of state between rounds.
ROUND_BYTES, STATE_BYTES = 160 << 20, 384 << 20
# The room that a walk needs, with its codebooks and the shards that it reads ahead.
WALK_MEMORY = 2 * (ROUND_BYTES + STATE_BYTES)
# Up to so many rows, a shard has too few blocks for many threads, and is read whole by one.
SMALL_SHARD_ROWS = 1 << 20


class WalkResult(TaskResult):
    """The results of each stream's partitions. There are none if the walk had to give up."""

    streams: list[list[PartitionResult]] = []
    totals: EventTotals = EventTotals()


def walk_events(
    task: TaskContext,
    groups: Sequence[Sequence[Shard]],
    shuffle: ShuffleSpec,
    spec: AggregateSpec,
    logs: Sequence[Sequence[FromLogs]],
) -> WalkResult:
    """Annotate all rows, unless they are out of order or their keys' state grows too large.

    `groups` has the shards as the other passes give them to their tasks. `logs` has what second
    logs have sent, by stream and partition.
    """
    reader, rejects = EventReader(shuffle, task.pool), Rejects(shuffle.mode.max_bad_rows)
    walk = _Walk(task, spec, logs)
    totals, blocks_left = EventTotals(), sum(len(shard.blocks) for own in groups for shard in own)
    blocks_read, bytes_read = 0, 0
    with closing(_blocks(task, groups, reader)) as blocks:
        for block in blocks:
            rejects.add(block.rejects)
            totals = totals.merge(block.totals)
            bytes_read += walk.add(block)
            blocks_read, blocks_left = blocks_read + 1, blocks_left - 1
            # The rounds to come, going by the blocks so far, are to be of one size.
            expected = walk.held_bytes + bytes_read / blocks_read * blocks_left
            rounds = math.ceil(expected / ROUND_BYTES)
            if not totals.is_in_order and (rounds > 1 or walk.has_begun):
                return WalkResult()
            is_full = rounds > 1 and blocks_left and walk.held_bytes >= expected / rounds
            if is_full and not walk.aggregate():
                return WalkResult()
    if not totals.is_in_order and walk.has_heavy_partition:
        return WalkResult()
    return WalkResult(rows=totals.rows, streams=walk.finish(), totals=totals)


def _blocks(
    task: TaskContext, groups: Sequence[Sequence[Shard]], reader: EventReader
) -> Generator[BlockEvents, None, None]:
    """The events of every block in order, read on all threads."""
    alone = copy(task)
    alone.pool = WorkerPool()
    for are_small, run in groupby(groups, lambda own: sum(s.rows for s in own) <= SMALL_SHARD_ROWS):
        alike = list(run)
        if are_small and len(alike) >= task.pool.workers:
            for blocks in task.map(lambda shards: list(reader.blocks(alone, shards)), alike):
                yield from blocks
        else:
            for shards in alike:
                yield from reader.blocks(task, shards)


class _Walk:
    """Every partition of every stream, with its state and its events of the current round."""

    def __init__(
        self, task: TaskContext, spec: AggregateSpec, logs: Sequence[Sequence[FromLogs]]
    ) -> None:
        self._task, self._spec, self._logs = task, spec, logs
        self._places = [(s, n) for s in range(len(spec.streams)) for n in range(spec.partitions)]
        self._held: dict[tuple[int, int], list[pa.Table]] = {}
        self._aggregators: dict[tuple[int, int], PartitionAggregator] = {}
        self._aggregation = Aggregation(spec, task.pool)
        self._chunk_rows = min(map(chunk_rows, spec.streams))
        self._held_rows = self.held_bytes = 0

    @property
    def has_heavy_partition(self) -> bool:
        """Whether a partition has more events in this round than can be sorted together."""
        return any(sum(map(len, own)) > self._chunk_rows for own in self._held.values())

    @property
    def has_begun(self) -> bool:
        """Whether any round has been aggregated."""
        return bool(self._aggregators)

    def add(self, block: BlockEvents) -> int:
        """Add a block to the round, and give its bytes."""
        size = 0
        for stream, (table, counts) in enumerate(block.streams):
            size += table.get_total_buffer_size()
            for number, piece in pieces_of(table, counts):
                self._held.setdefault((stream, number), []).append(piece)
        self._held_rows += block.totals.rows
        self.held_bytes += size
        return size

    def aggregate(self) -> bool:
        """End the round. False if the state has grown too large."""
        total = 0
        for size in self._task.map(lambda place: self._update(place).nbytes, self._places):
            if (total := total + size) > STATE_BYTES:
                return False
        self._held_rows = self.held_bytes = 0
        return True

    def finish(self) -> list[list[PartitionResult]]:
        """End the last round, and store the state. No partition's is kept after its turn."""

        def finish(place: tuple[int, int]) -> PartitionResult:
            self._update(place)
            return self._aggregators.pop(place).finish(self._task)

        results, count = list(self._task.map(finish, self._places)), self._spec.partitions
        return [results[at : at + count] for at in range(0, len(results), count)]

    def _update(self, place: tuple[int, int]) -> PartitionAggregator:
        if place not in self._aggregators:
            logs = self._logs[place[0]][place[1]]
            self._aggregators[place] = PartitionAggregator(self._aggregation, *place, logs)
        if place in self._held:
            for table in in_chunks(self._held.pop(place), self._chunk_rows):
                self._aggregators[place].update(self._task, table, self._held_rows)
        return self._aggregators[place]
