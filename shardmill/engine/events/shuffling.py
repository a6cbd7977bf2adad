"""The first half of an exchange of events: from input shards to partitions of keys."""

from collections import Counter
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import scatter_column
from shardmill.engine.batch import Batch
from shardmill.engine.blocks.ids import give_ids
from shardmill.engine.engine import Engine
from shardmill.engine.event_names import CODE, KEY, ROW, TIME
from shardmill.engine.events.annotations import batch_of, positions_of
from shardmill.engine.events.codebooks import CodebookSpec
from shardmill.engine.events.keyed_aggregates import HistoryAggregate, KeyBy
from shardmill.engine.exchange import Scattered, Scatterer
from shardmill.engine.passes import Pass
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.grouping import places_by_key
from shardmill.tables.rejects import Rejects
from shardmill.tables.rows import Reject, Rows


@dataclass(frozen=True)
class ShuffleSpec:
    """What to send. Each stream is some aggregates with the same keys, which travel together."""

    fitted: Fitted
    mode: RunMode
    streams: Sequence[Sequence[KeyBy]]
    partitions: int
    codebooks: CodebookSpec
    # The NumPy type that holds every row's number.
    row_type: str
    # Rows before this time are in the stored past, and are not sent.
    cut: int | None = None
    # The second log that the rows are of. Each log's rows feed its own aggregates alone.
    log: str | None = None

    @property
    def cache_identity(self) -> object:
        return (
            *self.fitted.reading_identity,
            self.fitted.last_time,
            self.mode,
            self.streams,
            self.partitions,
            self.codebooks,
            self.row_type,
            self.cut,
            self.log,
        )


class EventTotals(Model):
    """How many events some consecutive rows gave, and what their times were like."""

    rows: int = 0
    bad_rows: int = 0
    # The earliest and the latest time, if there was any row.
    span: tuple[int, int] | None = None
    is_in_order: bool = True
    # By input, the rows from before the last time of the stored past.
    late_rows: dict[str, int] = {}

    def merge(self, later: "EventTotals") -> "EventTotals":
        span, follows = self.span or later.span, True
        if self.span and later.span:
            span = min(self.span[0], later.span[0]), max(self.span[1], later.span[1])
            follows = self.span[1] <= later.span[0]
        return EventTotals(
            rows=self.rows + later.rows,
            bad_rows=self.bad_rows + later.bad_rows,
            span=span,
            is_in_order=self.is_in_order and later.is_in_order and follows,
            late_rows=Counter(self.late_rows) + Counter(later.late_rows),
        )


class ShuffleResult(TaskResult):
    """Where some shards' events went, by stream."""

    scattered: list[Scattered]
    totals: EventTotals


class BlockEvents(NamedTuple):
    """The events of one block of rows."""

    # By stream: its events in order of their partitions, and how many each partition has.
    streams: list[tuple[pa.Table, Array]]
    totals: EventTotals
    rejects: list[Reject]


class EventReader:
    """Makes events of rows. Any number of threads may share it."""

    def __init__(self, spec: ShuffleSpec, pool: WorkerPool) -> None:
        self._spec, self._engine = spec, Engine(spec.fitted, pool, [])
        self.codebooks = spec.codebooks.load(spec.fitted.root, pool)

    def blocks(
        self, task: TaskContext, shards: Sequence[Shard]
    ) -> Generator[BlockEvents, None, None]:
        """The events of each block of some shards that share a task, in order."""
        plan, mode = self._spec.fitted.plan, self._spec.mode
        with Pass(task, shards, plan, mode) as rows_pass:
            if mode.store and self._spec.codebooks.files and not self._spec.log:
                given = give_ids(mode.store, plan, rows_pass.name, rows_pass.dictionaries)
                self.codebooks.learn(rows_pass.dictionaries, given)
            for shard in shards:
                yield from rows_pass.map(shard, partial(self._of, shard))

    def _of(self, shard: Shard, rows: Rows) -> BlockEvents:
        spec, last_time = self._spec, self._spec.fitted.last_time
        batch = batch_of(self._engine, shard, rows, replace(spec.mode, events=True))
        if spec.cut is not None and batch.times is not None:
            batch.keep(batch.times >= spec.cut)
        positions = positions_of(batch.rows.row_numbers, shard, spec.fitted.recipe)
        # With no `time` in the recipe, rows count on from the stored past.
        offset = 0 if last_time is None else last_time + 1
        times = positions + offset if batch.times is None else batch.times
        shared = {
            TIME: column_of(times),
            ROW: column_of(positions.astype(spec.row_type, copy=False)),
        }
        streams = [self._stream(batch, own, shared) for own in spec.streams]
        batch.require_no_late_refusal()
        late = 0 if last_time is None else np.count_nonzero(times < last_time)
        totals = EventTotals(
            rows=len(times),
            bad_rows=len(batch.rejects),
            span=(int(times.min()), int(times.max())) if len(times) else None,
            is_in_order=bool(np.all(times[1:] >= times[:-1])),
            late_rows={shard.file.shown: int(late)} if late else {},
        )
        return BlockEvents(streams, totals, batch.rejects)

    def _stream(
        self, batch: Batch, aggregates: Sequence[KeyBy], shared: dict[str, pa.Array]
    ) -> tuple[pa.Table, Array]:
        first, rows = aggregates[0], batch.rows
        if self._spec.log and all(each.log != self._spec.log for each in aggregates):
            return pa.table({}), np.zeros(0, np.int64)
        if codebook := self.codebooks.of_keys(first.by):
            keys = codebook.coded_column(rows, first.by[0])
        else:
            keys = codebook.coded(first.keys(batch))
        columns = {CODE: column_of(keys.codes), KEY: keys.others} | shared
        for at, aggregate in enumerate(aggregates):
            if aggregate.log != self._spec.log:
                continue
            if isinstance(aggregate, HistoryAggregate) and (
                items := self.codebooks.of_items(aggregate)
            ):
                values = items.coded_column(rows, aggregate.node.origin.column or "").columns()
                include_mask = aggregate.include_mask(batch)
            else:
                values, include_mask = aggregate.take(batch)
            columns[str(at)] = _mask_column(include_mask)
            columns |= {f"{at}.{name}": column for name, column in values.items()}
        # With few partitions, it is quicker to send each value to its place than to fetch it.
        places, counts = places_by_key(codebook.partitions_of(keys))
        parts = [scatter_column(column, places) for column in columns.values()]
        # Rows with no key come after the last partition's, and so are left behind.
        return pa.Table.from_arrays(parts, list(columns)), counts[: self._spec.partitions]


def _mask_column(mask: Array) -> pa.Array:
    """A mask in which a null is true, so that one which is all true takes no room."""
    return pa.nulls(len(mask)) if mask.all() else column_of(mask.view(np.uint8))


def mask_in(column: pa.Array) -> Array:
    """The mask that a column of events holds."""
    if column.type == pa.null():
        return np.ones(len(column), np.bool_)
    return values_of(column.fill_null(1) if column.null_count else column).view(np.bool_)


def shuffle_events(task: TaskContext, shards: Sequence[Shard], spec: ShuffleSpec) -> ShuffleResult:
    """Scatter each row to the partition of each of its keys."""
    reader = task.pool.shared(digest(spec), lambda: EventReader(spec, task.pool))
    rejects, totals = Rejects(spec.mode.max_bad_rows), EventTotals()
    with ExitStack() as stack:
        scatterers = [
            stack.enter_context(Scatterer(task, f"events-{at}", spec.partitions))
            for at in range(len(spec.streams))
        ]
        for block in stack.enter_context(closing(reader.blocks(task, shards))):
            rejects.add(block.rejects)
            totals = totals.merge(block.totals)
            for scatterer, part in zip(scatterers, block.streams, strict=True):
                if part[1].any():
                    scatterer.add_grouped(*part)
    scattered = [scatterer.result() for scatterer in scatterers]
    return ShuffleResult(rows=totals.rows, scattered=scattered, totals=totals)
