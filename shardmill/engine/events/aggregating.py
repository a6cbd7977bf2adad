"""The second half of an exchange of events: aggregating one partition's keys in time order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import Events
from shardmill.engine.batch import Engine
from shardmill.engine.event_names import KEY, ROW, TIME
from shardmill.engine.events import state_files
from shardmill.engine.events.keyed_aggregates import Aggregate, HistoryAggregate
from shardmill.engine.events.shuffling import partition_of
from shardmill.engine.exchange import Partition, Scattered, Scatterer, read_sorted
from shardmill.engine.state import Fitted, save_table
from shardmill.kernels.buffers import Array, column_of, items_of, text_of, values_of
from shardmill.kernels.token_table import TokenTable, grown
from shardmill.tables.parquet_files import read_table
from shardmill.tables.rebatch import rebatch

# The most events, and items of their histories, that are in hand at once.
CHUNK_ROWS, CHUNK_ITEMS = 1 << 20, 24 << 20
# The memory bound under which those shrink in proportion.
FULL_CHUNK_MEMORY = 2 * 10**9
SORT_BYTES = 48 << 20
HEAVIEST_KEYS = 5


@dataclass(frozen=True)
class AggregateSpec:
    """What is the same for every partition of one stream."""

    fitted: Fitted
    aggregates: Sequence[Aggregate]
    partitions: int
    # The first row number of each block that results go back to.
    block_starts: Sequence[int]
    # Whether the events were sent in time order, and so need no sort.
    is_in_order: bool
    # With this time, state is stored without the events that no row from then on could see.
    horizon: int | None = None

    @property
    def cache_identity(self) -> object:
        fitted, steps = self.fitted, self.steps
        tables = [fitted.files.get(fitted.steps[name].table or "") for name in steps]
        state = [fitted.steps[name] for name in steps], tables, fitted.recipe.time
        return state, self.aggregates, self.partitions, self.block_starts, self.horizon

    @property
    def steps(self) -> list[str]:
        """The fitted steps that histories apply to their items."""
        histories = (
            aggregate for aggregate in self.aggregates if isinstance(aggregate, HistoryAggregate)
        )
        return sorted(
            {node.step for aggregate in histories for node in aggregate.node.lineage if node.step}
        )


class AggregateResult(TaskResult):
    """Where a partition's annotations went, and what the report shows of its keys."""

    scattered: Scattered
    # The keys with the most rows.
    heaviest: list[tuple[str, int]]
    # By history, how many rows have each length.
    lengths: dict[str, list[int]]


def chunk_rows(aggregates: Sequence[Aggregate]) -> int:
    """How many events of these aggregates fit in memory together."""
    items = sum(aggregate.items_per_row for aggregate in aggregates)
    return min(CHUNK_ROWS, CHUNK_ITEMS // max(items, 1))


def aggregate_partition(
    task: TaskContext,
    spec: AggregateSpec,
    number: int,
    partition: Partition,
    stored: list[list[StoredFile]],
) -> AggregateResult:
    """Annotate a partition's events, going on from the `stored` state, and store the new one."""
    fitted, aggregates = spec.fitted, spec.aggregates
    engine = task.pool.shared(
        digest([spec, "items"]),
        lambda: Engine(fitted, task.pool, spec.steps, joins=False),
    )
    keys, aggregators = TokenTable(), [aggregate.aggregator(engine) for aggregate in aggregates]
    for aggregator, files in zip(aggregators, stored, strict=True):
        aggregator.key_state = _load_state(fitted.root, files, number, spec.partitions, keys)
    if any(aggregator.looks_ahead for aggregator in aggregators):
        for each in partition.ranges:
            table = each.read(task.root).combine_chunks()
            for aggregator, events in zip(
                aggregators, _events_of(table, keys, len(aggregators)), strict=True
            ):
                aggregator.preview(*events)
    rows_by_key, lengths = np.zeros(0, np.int64), dict[str, Array]()
    with Scatterer(task, "annotations", len(spec.block_starts)) as scatterer:
        for table in _chunks(task, spec, partition):
            chunk = _events_of(table, keys, len(aggregators))
            results = {
                each.name: aggregator.update(*events)
                for each, aggregator, events in zip(aggregates, aggregators, chunk, strict=True)
            }
            rows = table[ROW].combine_chunks()
            blocks = np.searchsorted(spec.block_starts, values_of(rows), side="right") - 1
            scatterer.add(pa.Table.from_arrays([rows, *results.values()], [ROW, *results]), blocks)
            rows_by_key = _added(rows_by_key, chunk[0][0].codes)
            for aggregate in aggregates:
                if isinstance(aggregate, HistoryAggregate):
                    sizes = np.minimum(
                        np.diff(items_of(results[aggregate.name])[0]), aggregate.rule.last
                    )
                    lengths[aggregate.name] = _added(
                        lengths.get(aggregate.name, np.zeros(0, np.int64)), sizes
                    )
            task.pool.check()
            task.advance(len(table) / partition.rows)
    spelt = keys.tokens()
    for aggregate, aggregator in zip(aggregates, aggregators, strict=True):
        if aggregate.is_stored and (key_state := aggregator.key_state) is not None:
            if spec.horizon is not None and aggregate.reach:
                key_state = key_state.take(
                    np.flatnonzero(key_state.times >= spec.horizon - aggregate.reach)
                )
            name = state_files.key_state_name(aggregate.name, number, spec.partitions)
            save_table(
                task, name, state_files.as_table(key_state, spelt).combine_chunks(), "snappy"
            )
    heaviest = np.argsort(-rows_by_key, kind="stable")[:HEAVIEST_KEYS]
    return AggregateResult(
        rows=partition.rows,
        scattered=scatterer.result(),
        heaviest=[(spelt[at].as_py(), int(rows_by_key[at])) for at in heaviest if rows_by_key[at]],
        lengths={name: np.trim_zeros(counts, "b").tolist() for name, counts in lengths.items()},
    )


def _chunks(task: TaskContext, spec: AggregateSpec, partition: Partition) -> Iterator[pa.Table]:
    """A partition's events in chunks, none of which has an event earlier than the last chunk's."""

    def by_time(table: pa.Table) -> Array:
        return np.lexsort([values_of(table[name].combine_chunks()) for name in (ROW, TIME)])

    size = chunk_rows(spec.aggregates)
    if (bound := task.pool.memory) and bound.limit < FULL_CHUNK_MEMORY:
        size = max(size * bound.limit // FULL_CHUNK_MEMORY, 1)
    tables: Iterator[pa.Table] = (each.read(task.root) for each in partition.ranges)
    if partition.rows > size and not spec.is_in_order:
        tables = read_sorted(task, partition, by_time, max_bytes=SORT_BYTES)
    for batch in rebatch((batch for table in tables for batch in table.to_batches()), size):
        yield pa.Table.from_batches([batch])


def _events_of(table: pa.Table, keys: TokenTable, aggregates: int) -> list[tuple[Events, Array]]:
    """Each aggregate's view of some events, and the mask of those that enter its state."""
    codes = keys.add(text_of(table[KEY].combine_chunks()))
    times = np.array(values_of(table[TIME].combine_chunks()))
    found = []
    for at in range(aggregates):
        own = [name for name in table.column_names if name.startswith(f"{at}.")]
        values = table.select(own).rename_columns([name.partition(".")[2] for name in own])
        include_mask = values_of(table[str(at)].combine_chunks()).astype(np.bool_)
        found.append((Events(codes, times, values), include_mask))
    return found


def _load_state(
    root: str, files: list[StoredFile], number: int, partitions: int, keys: TokenTable
) -> Events | None:
    tables = []
    for file in files:
        table = read_table(file.uri(root))
        is_ours = partition_of(table[KEY].combine_chunks(), partitions) == number
        tables.append(table.take(column_of(np.flatnonzero(is_ours))))
    return state_files.from_table(pa.concat_tables(tables), keys) if tables else None


def _added(counts: Array, values: Array) -> Array:
    found = np.bincount(values)
    counts = grown(counts, len(found))
    counts[: len(found)] += found
    return counts
