"""Reading one worker's rows in the epoch's order, ahead of the trainer.

A pool of threads decodes the next buffer while one more gathers batches from the current one.
"""

from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.core.pool import WorkerPool
from shardmill.dataset.loading.order import Order, Span
from shardmill.dataset.loading.sources import Source, taken
from shardmill.dataset.loading.steps import Steps
from shardmill.kernels.buffers import Array, column_of
from shardmill.tables.format import StoredRows
from shardmill.tables.schema import arrow_schema

Item = TypeVar("Item")
# Small batches are gathered many at a time, to spread the cost of a call.
GROUP_BYTES = 4 << 20
GROUPS_AHEAD = 3


class Group(NamedTuple):
    """The rows of a few steps. Step i has those from `edges[i]` to the next edge."""

    rows: pa.RecordBatch
    edges: list[int]


class _Buffer(NamedTuple):
    """A worker's rows of one buffer as they were read, and the order in which it takes them."""

    rows: pa.RecordBatch
    places: Array


def read_groups(source: Source, order: Order, steps: Steps, threads: int) -> Iterator[Group]:
    """One worker's steps, a few at a time. The threads end when the iterator is dropped."""
    pool = WorkerPool(threads)
    try:
        buffers = _ahead(_buffers(source, order, steps, pool), 1)
        yield from _ahead(_groups(source, steps, buffers), GROUPS_AHEAD)
    finally:
        pool.stopping.set()


def _groups(
    source: Source, steps: Steps, buffers: Iterator[_Buffer]
) -> Generator[Group, None, None]:
    batch_bytes = steps.batch_size * int(source.blocks.row_bytes.max(initial=1))
    count, own = max(GROUP_BYTES // batch_bytes, 1), steps.own
    empty = pa.RecordBatch.from_arrays(
        [pa.nulls(0, kind) for kind in arrow_schema(source.schema).types],
        schema=arrow_schema(source.schema),
    )
    rows, places = empty, np.zeros(0, np.int64)
    for first in range(0, len(own), count):
        starts, stops = steps.slices(own[first : first + count])
        edges = [0, *np.cumsum(stops - starts).tolist()]
        parts, needed = [], edges[-1]
        while needed:
            if not len(places):
                rows = empty  # so that its memory is free before the next but one is begun
                rows, places = next(buffers)
            parts.append(rows.take(column_of(places[:needed])))
            places, needed = places[needed:], needed - len(parts[-1])
        yield Group(parts[0] if len(parts) == 1 else pa.concat_batches([empty, *parts]), edges)


def _buffers(
    source: Source, order: Order, steps: Steps, pool: WorkerPool
) -> Generator[_Buffer, None, None]:
    cursors: dict[int, _Cursor] = {}

    def read_span(job: tuple[Span, Array]) -> list[pa.RecordBatch]:
        span, is_own = job
        if not is_own.any():
            return []
        cursor = cursors.pop(span.block, None) or _Cursor(source.read(span.block), pool)
        parts = cursor.read(span.start, is_own)
        if span.stop < source.blocks.rows[span.block]:
            cursors[span.block] = cursor
        else:
            cursor.finish()
        return parts

    def read_buffer(spans: list[Span], places: Array, positions: Array) -> _Buffer:
        is_own = np.ones(len(places), np.bool_)
        if len(positions) < len(places):
            places, is_own[:] = places[positions], False
            is_own[places] = True
            places = np.cumsum(is_own)[places] - 1
        for block in cursors.keys() - {span.block for span in spans}:
            del cursors[block]
        masks = np.split(is_own, np.cumsum([span.stop - span.start for span in spans[:-1]]))
        parts = pool.map(read_span, zip(spans, masks, strict=True))
        return _Buffer(pa.concat_batches([part for own in parts for part in own]), places)

    with closing(pool):
        for number in range(order.starts.searchsorted(steps.start, "right") - 1, order.buffers):
            start, stop = order.starts[number : number + 2].tolist()
            places = order.places(number)
            if len(positions := steps.positions(start, stop, order.keys(places))):
                yield read_buffer(order.spans(number), places, positions)


class _Cursor:
    """A place in a block that is read from start to end, over one buffer or several."""

    def __init__(self, parts: Iterator[StoredRows], pool: WorkerPool) -> None:
        self._parts, self._pool = parts, pool
        self._rows: StoredRows | None = None
        self._start = self._stop = 0

    def read(self, start: int, is_wanted: Array) -> list[pa.RecordBatch]:
        """The marked rows among those from `start` on."""
        found = []
        while len(is_wanted):
            while self._rows is None or self._stop <= start:
                self._pool.check()
                self._rows = next(self._parts)
                self._start, self._stop = self._stop, self._stop + len(self._rows)
            count = self._stop - start
            if len(indices := np.flatnonzero(is_wanted[:count])):
                found.append(taken(self._rows, indices + (start - self._start)))
            start, is_wanted = self._stop, is_wanted[count:]
        return found

    def finish(self) -> None:
        """Let the source check that the block ends here."""
        deque(self._parts, 0)


def _ahead(items: Generator[Item, None, None], count: int) -> Iterator[Item]:
    """Make items on a thread of their own, up to `count` before they are asked for."""
    thread = ThreadPoolExecutor(1, thread_name_prefix="shardmill-loader")
    # The context holds the storage's credentials.
    context = copy_context()

    def make() -> list[Item]:
        return [item] if (item := context.run(next, items, None)) is not None else []

    try:
        pending = deque(thread.submit(make) for _ in range(count))
        while made := pending.popleft().result():
            pending.append(thread.submit(make))
            yield made.pop()
    finally:
        # Without waiting, since the garbage collector may call this on the very thread.
        thread.shutdown(wait=False, cancel_futures=True)
