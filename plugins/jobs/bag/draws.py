"""Each shard's place in the one random stream, and the bags that it draws from there."""

from collections.abc import Iterator, Sequence

import numpy as np

from shardmill.core.base import Model
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import DESCRIPTION_FILE, Bags, membership_name
from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream
from shardmill.plugins.jobs.bag.counting import COUNT_TYPE, SIZES_FILE

_STEP_ROWS = 1 << 22


class Place(Model):
    """`first_draw` is within a bag. `goes_on` if the first query began in the shard before."""

    rows: int
    first_draw: int
    sizes: StoredFile | None = None
    goes_on: bool = False


def places_of(counts: Sequence[Receipt]) -> tuple[list[Place], int]:
    """Every shard's place, and the draws that one bag takes."""
    places, draws, last_query = [], 0, None
    for count in counts:
        if ends := count.facts["ends"]:
            goes_on = ends[0] == last_query
            draws -= goes_on
            sizes = count.file(SIZES_FILE)
            places.append(Place(rows=count.rows, first_draw=draws, sizes=sizes, goes_on=goes_on))
            draws, last_query = draws + count.facts["queries"], ends[1]
        else:
            places.append(Place(rows=count.rows, first_draw=draws))
            draws += count.rows
    return places, draws


class ShardDraws:
    def __init__(self, task: TaskContext, bags: Bags, place: Place) -> None:
        self._bags = bags
        self._first_draw = place.first_draw
        self._stream = RandomStream(bags.seed)
        self.sizes = np.frombuffer(task.read(place.sizes), COUNT_TYPE) if place.sizes else None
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


def write_membership(task: TaskContext, bags: Bags, places: Sequence[Place]) -> Receipt:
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
    return task.receipt(train_rows=list(rows), train_queries=list(queries))


def _draw(
    task: TaskContext, bags: Bags, bag: int, places: Sequence[Place]
) -> Iterator[tuple[Array, int]]:
    """Runs of rows, each with the number of training queries that it adds."""
    for place in places:
        task.pool.check()
        shard = ShardDraws(task, bags, place)
        queries = 0 if shard.sizes is None else len(shard.sizes)
        added = int(np.count_nonzero(shard.draws(bag, place.goes_on, queries))) if queries else 0
        for start in range(0, place.rows, _STEP_ROWS):
            yield shard.rows(bag, start, min(start + _STEP_ROWS, place.rows)), 0 if start else added
