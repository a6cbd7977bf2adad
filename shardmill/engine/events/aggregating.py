"""Aggregating one partition's keys in time order, from an exchange or in a walk."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import (
    Aggregator,
    Events,
    Ranges,
    take_rows,
)
from shardmill.engine.engine import Engine
from shardmill.engine.event_names import CODE, KEY, ROW, TIME
from shardmill.engine.events import state_files
from shardmill.engine.events.annotations import AnnotationFile, save_annotations
from shardmill.engine.events.codebooks import CodebookSpec, CodedText
from shardmill.engine.events.keyed_aggregates import Aggregate, HistoryAggregate
from shardmill.engine.events.shuffling import mask_in
from shardmill.engine.events.state_files import BASE, StateUpdate
from shardmill.engine.exchange import Partition, joined, read_sorted
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, column_of, text_of, unchunked, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.grouping import grouped
from shardmill.kernels.timelines import NEVER, count_lengths
from shardmill.kernels.token_table import TokenTable, grown

# The most events, and their `items_per_row` in all, that a thread has in hand at once.
CHUNK_ROWS, CHUNK_ITEMS = 1 << 20, 24 << 20
# The memory bound under which those shrink in proportion.
FULL_CHUNK_MEMORY = 2 * 10**9
SORT_BYTES = 48 << 20
HEAVIEST_KEYS = 5


@dataclass(frozen=True)
class AggregateSpec:
    """What is the same for every partition of some streams."""

    fitted: Fitted
    streams: Sequence[Sequence[Aggregate]]
    partitions: int
    codebooks: CodebookSpec
    # The first row number of each block that results go back to.
    block_starts: Sequence[int]
    rows: int
    # The most bytes of items that the histories of a block's rows may be ranges of.
    shared_bytes: int
    update: StateUpdate

    @property
    def cache_identity(self) -> object:
        fitted, steps = self.fitted, self.steps
        tables = [fitted.files.get(fitted.steps[name].table or "") for name in steps]
        stored = [
            state_files.key_state_files(fitted.files, each.name)
            for own in self.streams
            for each in own
        ]
        state = [fitted.steps[name] for name in steps], tables, stored, fitted.recipe.time
        return state, {name: value for name, value in vars(self).items() if name != "fitted"}

    @property
    def histories(self) -> list[HistoryAggregate]:
        return [each for own in self.streams for each in own if isinstance(each, HistoryAggregate)]

    @property
    def steps(self) -> list[str]:
        """The fitted steps that histories apply to their items."""
        return sorted({n.step for each in self.histories for n in each.node.lineage if n.step})


class PartitionResult(Model):
    """Where a partition's annotations went, and what the report shows of its keys."""

    annotations: list[AnnotationFile]
    # The keys with the most rows.
    heaviest: list[tuple[str, int]]
    # By history, how many rows have each length.
    lengths: dict[str, list[int]]


class AggregateResult(TaskResult):
    """The result of a task that aggregates one partition."""

    partition: PartitionResult


def chunk_rows(aggregates: Sequence[Aggregate]) -> int:
    """How many events of these aggregates fit in memory together."""
    items = sum(aggregate.items_per_row for aggregate in aggregates)
    return min(CHUNK_ROWS, CHUNK_ITEMS // max(items, 1))


# By second log, the events that it has sent to one partition.
FromLogs = Mapping[str, Partition]


class Aggregation:
    """An `AggregateSpec`, loaded: what the partitions share. Any number of threads may use it."""

    def __init__(self, spec: AggregateSpec, pool: WorkerPool) -> None:
        """Loads on this thread alone, which may be one of the pool's."""
        if pool.memory:
            pool.require_room(spec.fitted.bytes_of(spec.steps))
        self.spec = spec
        self.codebooks = spec.codebooks.load(spec.fitted.root, WorkerPool())
        self._engine = Engine(spec.fitted, WorkerPool(), [], joins=False)
        self.storage = {
            each.name: state_files.storage_plan(spec.fitted.files, each, spec.update)
            for own in spec.streams
            for each in own
            if each.is_stored
        }

    def aggregator(self, aggregate: Aggregate) -> Aggregator:
        """A new aggregator, for values as events bring them."""
        if not isinstance(aggregate, HistoryAggregate) or not self.codebooks.of_items(aggregate):
            return aggregate.aggregator(self._engine)
        aggregator = aggregate.aggregator(self._engine)
        encode_text = aggregator.encode

        def encode(values: pa.Table) -> pa.Array:
            items = CodedText.of(values)
            if not (unknown := items.unknown()):
                return column_of(items.codes)
            ids = items.codes.copy()
            ids[unknown[0]] = values_of(encode_text(_as_values(aggregate, unknown[1])))
            return column_of(ids)

        aggregator.encode = encode
        return aggregator

    def as_sent(self, aggregate: Aggregate, stored: pa.Table) -> pa.Table:
        """The values of stored state, as events bring them."""
        if not (codebook := self.codebooks.of_items(aggregate)):
            return stored
        columns = codebook.coded(unchunked(stored[0])).columns()
        return pa.Table.from_arrays(list(columns.values()), list(columns))

    def blank(self, aggregate: Aggregate, count: int) -> pa.Table:
        """The values of so many events that enter no state, as events bring them."""
        if not self.codebooks.of_items(aggregate):
            return aggregate.blank(count)
        return pa.table(CodedText(np.zeros(count, np.int32), pa.nulls(count)).columns())

    def as_stored(self, aggregate: Aggregate, sent: pa.Table) -> pa.Table:
        """The reverse of `as_sent`."""
        codebook = self.codebooks.of_items(aggregate)
        return _as_values(aggregate, codebook.spelt(CodedText.of(sent))) if codebook else sent


def _as_values(history: Aggregate, tokens: pa.Array) -> pa.Table:
    return pa.Table.from_arrays([tokens], list(history.types()))


class PartitionAggregator:
    """The keys of one partition of a stream, with their state, as chunks of events go by."""

    def __init__(self, aggregation: Aggregation, stream: int, number: int, logs: FromLogs) -> None:
        """Goes on from the stored state, and takes in all the events of second logs."""
        self._aggregation, self._spec = aggregation, aggregation.spec
        self._name, self._number = f"annotations-{stream}-{number}", number
        self._aggregates = self._spec.streams[stream]
        self._codebook = aggregation.codebooks.of_keys(self._aggregates[0].by)
        # The keys are numbered from 0: first those of the codebook, and then the others.
        self._known, self._others = self._codebook.codes_in(number), TokenTable()
        self._aggregators = list(map(aggregation.aggregator, self._aggregates))
        for aggregate, aggregator in zip(self._aggregates, self._aggregators, strict=True):
            aggregator.key_state = self._stored_state(aggregate)
        for log, partition in logs.items():
            self._add_log(log, partition)
        for aggregate, aggregator in zip(self._aggregates, self._aggregators, strict=True):
            if aggregate.is_stored:
                aggregator.exact_from = aggregation.storage[aggregate.name].exact_from
        self._files: list[AnnotationFile] = []
        self._rows_by_key, self._lengths = np.zeros(0, np.int64), dict[str, Array]()

    @property
    def looks_ahead(self) -> bool:
        """Whether `preview` must see all the events before `update` sees any."""
        return any(aggregator.looks_ahead for aggregator in self._aggregators)

    @property
    def nbytes(self) -> int:
        """About the memory that the keys and their state take."""
        states = (aggregator.key_state for aggregator in self._aggregators)
        keys = self._others.arrays().values()
        return sum(each.nbytes for each in (*states, *keys) if each is not None)

    def preview(self, table: pa.Table) -> None:
        """Take note of events that `update` will be given."""
        for at, aggregator in enumerate(self._aggregators):
            aggregator.preview(*_own(self._events(table), at))

    def update(self, task: TaskContext, table: pa.Table, rows_together: int) -> None:
        """Write the annotations of a chunk of events, which are in the order of their rows.

        One block may need the shared items of chunks that have `rows_together` rows in all.
        """
        events = self._events(table)
        order, counts = grouped(events.codes, events.times)
        events = events.take(order)
        self._rows_by_key = _added(self._rows_by_key, counts)
        results: dict[str, pa.Array | Ranges] = {}
        for at, aggregate in enumerate(self._aggregates):
            own = self._looking(events, aggregate) if aggregate.log else _own(events, at)
            result = self._aggregators[at].update(*own)
            if isinstance(result, Ranges):
                self._tally_lengths(aggregate, result := result.flattened())
            results[aggregate.name] = result
        name, rows = f"{self._name}-{len(self._files)}", values_of(unchunked(table[ROW]))
        share = self._spec.shared_bytes / (rows_together * max(len(self._spec.histories), 1))
        self._files.append(
            save_annotations(task, name, rows, results, self._spec.block_starts, order, share)
        )

    def finish(self, task: TaskContext) -> PartitionResult:
        """Store the keys' state."""
        known = self._codebook.tokens[self._known.start : self._known.stop]
        keys = pa.concat_arrays([known.cast(pa.large_string()), self._others.tokens()])
        # In the order of their hashes, nothing depends on which keys the codebook had.
        order = np.argsort(fingerprints(text_of(keys)), kind="stable")
        for aggregate, aggregator in zip(self._aggregates, self._aggregators, strict=True):
            if aggregate.is_stored:
                self._store(task, aggregate, aggregator, keys, order)
        rows = grown(self._rows_by_key, len(keys))
        heaviest = order[np.argsort(-rows[order], kind="stable")[:HEAVIEST_KEYS]]
        return PartitionResult(
            annotations=self._files,
            heaviest=[(keys[at].as_py(), int(rows[at])) for at in heaviest if rows[at]],
            lengths={name: np.trim_zeros(own, "b").tolist() for name, own in self._lengths.items()},
        )

    def _add_log(self, log: str, partition: Partition) -> None:
        """Every event is kept, so that they may come in any order, and before any row looks."""
        tables = (each.read(self._spec.fitted.root) for each in partition.ranges)
        for table in in_chunks(tables, CHUNK_ROWS):
            events = self._events(table)
            events = events.take(grouped(events.codes, events.times).order)
            for at, aggregate in enumerate(self._aggregates):
                if aggregate.log == log:
                    self._aggregators[at].exact_from = BASE
                    self._aggregators[at].update(*_own(events, at))

    def _looking(self, events: Events, aggregate: Aggregate) -> tuple[Events, Array]:
        """Events as they look at an aggregate's state without entering it."""
        count = len(events.codes)
        return events._replace(values=self._aggregation.blank(aggregate, count)), np.zeros(
            count, np.bool_
        )

    def _codes(self, keys: CodedText) -> Array:
        codes = keys.codes - np.int32(self._known.start)
        if unknown := keys.unknown():
            codes[unknown[0]] = len(self._known) + self._others.add(text_of(unknown[1]))
        return np.asarray(codes)

    def _events(self, table: pa.Table) -> Events:
        """The events of a table, with the masks and values of all the aggregates."""
        codes = self._codes(CodedText.of(table.select([CODE, KEY])))
        times = values_of(unchunked(table[TIME]))
        return Events(codes, times, table.drop_columns([CODE, KEY, TIME, ROW]))

    def _tally_lengths(self, history: Aggregate, lists: Ranges) -> None:
        assert isinstance(history, HistoryAggregate)
        found = count_lengths(lists.starts, lists.ends, history.rule.last)
        counts = self._lengths.get(history.name, np.zeros(0, np.int64))
        self._lengths[history.name] = _added(counts, found)

    def _stored_state(self, aggregate: Aggregate) -> Events | None:
        spec, parts = self._spec, []
        for table in state_files.read_key_state(
            spec.fitted, aggregate.name, self._number, spec.partitions, spec.update.cut
        ):
            if not len(table):
                continue
            keys = self._codebook.coded(unchunked(table[KEY]))
            rows = np.flatnonzero(self._codebook.partitions_of(keys) == self._number)
            codes = self._codes(CodedText(keys.codes[rows], keys.others.take(column_of(rows))))
            parts.append((codes, take_rows(table.drop_columns(KEY), rows)))
        if not parts:
            return None
        codes, table = np.concatenate([own for own, _ in parts]), joined(own for _, own in parts)
        values = self._aggregation.as_sent(aggregate, table.drop_columns(TIME))
        state = Events(codes, values_of(unchunked(table[TIME])), values)
        return state.take(grouped(state.codes, state.times).order)

    def _store(
        self,
        task: TaskContext,
        aggregate: Aggregate,
        aggregator: Aggregator,
        keys: pa.Array,
        order: Array,
    ) -> None:
        plan = self._aggregation.storage[aggregate.name]
        if plan.folds:
            aggregator.settle(plan.exact_from, partial(self._aggregation.blank, aggregate))
        if (whole := aggregator.key_state) is None:
            # Even a segment with no events ends the one before it.
            whole = Events(np.zeros(0, np.int32), np.zeros(0, np.int64), pa.table({}))
        for start, end in plan.written:
            if plan.written == [(BASE, NEVER)]:
                state = whole
            else:
                state = whole.take(np.flatnonzero((whole.times >= start) & (whole.times < end)))
            if not len(state.codes):
                state = state._replace(values=pa.table({}))
            else:
                if len(self._others):
                    state = state.take(grouped(np.argsort(order)[state.codes]).order)
                state = state._replace(values=self._aggregation.as_stored(aggregate, state.values))
            place = start, self._number, self._spec.partitions
            state_files.save(task, state_files.key_state_name(aggregate.name, *place), state, keys)


def aggregate_partition(
    task: TaskContext,
    spec: AggregateSpec,
    stream: int,
    number: int,
    partition: Partition,
    is_in_order: bool,
    logs: FromLogs,
) -> AggregateResult:
    """Annotate the events that were sent to a partition, on one thread, and store its state."""
    aggregation = task.pool.shared(digest(spec), lambda: Aggregation(spec, task.pool))
    aggregator = PartitionAggregator(aggregation, stream, number, logs)
    for each in partition.ranges if aggregator.looks_ahead else ():
        aggregator.preview(each.read(task.root))
    size = chunk_rows(spec.streams[stream])
    if (bound := task.pool.memory) and bound.limit < FULL_CHUNK_MEMORY:
        size = max(size * bound.limit // FULL_CHUNK_MEMORY, 1)
    for table in _chunks(task, partition, size, is_in_order):
        aggregator.update(task, table, spec.rows)
        task.pool.check()
        task.advance(len(table) / partition.rows)
    return AggregateResult(rows=partition.rows, partition=aggregator.finish(task))


def _chunks(
    task: TaskContext, partition: Partition, size: int, is_in_order: bool
) -> Iterator[pa.Table]:
    """A partition's events in chunks, none of which has an event earlier than the last chunk's.

    Within a chunk they are in the order of their rows.
    """

    def by_time(table: pa.Table) -> Array:
        return np.lexsort([values_of(unchunked(table[name])) for name in (ROW, TIME)])

    if partition.rows <= size or is_in_order:
        yield from in_chunks((each.read(task.root) for each in partition.ranges), size)
        return
    for table in in_chunks(read_sorted(task, partition, by_time, max_bytes=SORT_BYTES), size):
        yield take_rows(table, np.argsort(values_of(unchunked(table[ROW]))))


def in_chunks(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """Tables regrouped into ones of `size` rows, and then the rest."""
    held, rows = list[pa.Table](), 0
    for table in tables:
        while rows + len(table) >= size:
            whole, table = joined([*held, table[: size - rows]]), table[size - rows :]
            held, rows = [], 0
            yield whole
        held.append(table)
        rows += len(table)
    if rows:
        whole, held = joined(held), []
        yield whole


def _own(events: Events, aggregate: int) -> tuple[Events, Array]:
    """One aggregate's view of a stream's events, and the mask of those that enter its state."""
    table = events.values
    names = [name for name in table.column_names if name.startswith(f"{aggregate}.")]
    values = table.select(names).rename_columns([name.partition(".")[2] for name in names])
    return events._replace(values=values), mask_in(unchunked(table[str(aggregate)]))


def _added(counts: Array, found: Array) -> Array:
    counts = grown(counts, len(found))
    counts[: len(found)] += found
    return counts
