"""Each shard's place in the one random stream, and the bags that it draws from there."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import DESCRIPTION_FILE, Bags, membership_name
from shardmill.engine.key_runs import continuing, read_sizes
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream
from shardmill.plugins.jobs.bag.counting import CountResult

_STEP_ROWS = 1 << 22


class StreamPlace(Model):
    """An input shard's first draw within a bag. `continues` if its first query began before it."""

    rows: int
    first_draw: int
    sizes: StoredFile | None = None
    continues: bool = False


class DrawResult(TaskResult):
    """The training rows and queries of each bag."""

    train_rows: list[int]
    train_queries: list[int]


def places_of(counts: Sequence[CountResult]) -> tuple[list[StreamPlace], int]:
    """Every input shard's place, and the draws that one bag takes."""
    places, draws = [], 0
    joins = continuing(count.runs for count in counts)
    for count, continues in zip(counts, joins, strict=True):
        draws -= continues
        sizes = count.runs.sizes if count.runs else None
        places.append(
            StreamPlace(rows=count.rows, first_draw=draws, sizes=sizes, continues=continues)
        )
        draws += count.runs.count if count.runs else count.rows
    return places, draws


class ShardDraws:
    """The draws of one input shard, for any bag."""

    def __init__(self, task: TaskContext, bags: Bags, place: StreamPlace) -> None:
        self._bags = bags
        self._first_draw = place.first_draw
        self._stream = RandomStream(bags.seed)
        self.sizes = read_sizes(task, place.sizes) if place.sizes else None
        self._edges = None if self.sizes is None else np.r_[0, np.cumsum(self.sizes)]

    def draws(self, bag: int, start: int, stop: int) -> Array:
        """Whether each of these queries of the shard trains, or if it has none, each row."""
        before = bag * (self._bags.queries or self._bags.rows) + self._first_draw
        return self._stream.below(self._bags.fraction, before + start, stop - start)

    def rows(self, bag: int, start: int, stop: int) -> Array:
        """Whether each of these rows of the shard trains."""
        if self._edges is None or start == stop:
            return self.draws(bag, start, stop)
        first, last = np.searchsorted(self._edges, [start, stop - 1], side="right").tolist()
        sizes = np.diff(self._edges[first - 1 : last + 1].clip(start, stop))
        return self.draws(bag, first - 1, last).repeat(sizes)


def write_membership(task: TaskContext, bags: Bags, places: Sequence[StreamPlace]) -> DrawResult:
    """Write each bag's file of one bit a row, and the description of all bags."""

    def write(bag: int) -> tuple[int, int]:
        rows = queries = 0
        waiting = np.empty(0, np.bool_)
        with task.create(membership_name(bag), "shard") as file:
            file.rows = bags.rows
            for trains, new_queries in _draw(task, bags, bag, places):
                rows, queries = rows + int(np.count_nonzero(trains)), queries + new_queries
                trains = np.concatenate([waiting, trains])
                whole, waiting = np.split(trains, [len(trains) // 8 * 8])
                file.write(np.packbits(whole, bitorder="little"))
            file.write(np.packbits(waiting, bitorder="little"))
        task.advance(1 / bags.bags)
        return rows, queries

    rows, queries = zip(*task.map(write, range(bags.bags)), strict=True)
    task.write(DESCRIPTION_FILE, "state", bags.to_json())
    return DrawResult(train_rows=list(rows), train_queries=list(queries))


def _draw(
    task: TaskContext, bags: Bags, bag: int, places: Sequence[StreamPlace]
) -> Iterator[tuple[Array, int]]:
    """Runs of rows, each with the number of training queries that it adds."""
    for place in places:
        task.pool.check()
        shard = ShardDraws(task, bags, place)
        queries = 0 if shard.sizes is None else len(shard.sizes)
        added = int(np.count_nonzero(shard.draws(bag, place.continues, queries))) if queries else 0
        for start in range(0, place.rows, _STEP_ROWS):
            yield shard.rows(bag, start, min(start + _STEP_ROWS, place.rows)), 0 if start else added
