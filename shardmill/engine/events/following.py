"""The second half of an exchange of events: following one partition's keys through time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.events import pasts
from shardmill.engine.events.names import KEY, ROW, TIME
from shardmill.engine.events.sending import partition_of
from shardmill.engine.events.trackers import Events
from shardmill.engine.events.tracks import HistoryTrack, Track
from shardmill.engine.exchange import Partition, Scattered, Scatterer, read_sorted
from shardmill.engine.parquet_files import read_table
from shardmill.engine.rebatch import rebatch
from shardmill.engine.recipe.batch import Engine
from shardmill.engine.recipe.state import Fitted, save_table
from shardmill.kernels.buffers import Array, column_of, items_of, text_of, values_of
from shardmill.kernels.token_table import TokenTable, grown

# The most events, and items of their histories, that are in hand at once.
CHUNK_ROWS, CHUNK_ITEMS = 1 << 20, 24 << 20
# The memory bound under which those shrink in proportion.
FULL_CHUNK_MEMORY = 2 * 10**9
SORT_BYTES = 48 << 20
HEAVIEST_KEYS = 5


@dataclass(frozen=True)
class Following:
    """What is the same for every partition of one timeline."""

    fitted: Fitted
    tracks: Sequence[Track]
    partitions: int
    # The first row number of each block that results go back to.
    block_starts: Sequence[int]
    # Whether the events were sent in time order, and so need no sort.
    is_in_order: bool
    # With this time, a past is stored without the events that no row from then on could see.
    horizon: int | None = None

    @property
    def cache_identity(self) -> object:
        fitted, steps = self.fitted, self.steps
        tables = [fitted.files.get(fitted.steps[name].table or "") for name in steps]
        state = [fitted.steps[name] for name in steps], tables, fitted.recipe.time
        return state, self.tracks, self.partitions, self.block_starts, self.horizon

    @property
    def steps(self) -> list[str]:
        """The fitted steps that histories apply to their items."""
        histories = (track for track in self.tracks if isinstance(track, HistoryTrack))
        return sorted(
            {node.step for track in histories for node in track.node.lineage if node.step}
        )


class FollowResult(TaskResult):
    """Where a partition's annotations went, and what the report shows of its keys."""

    scattered: Scattered
    # The keys with the most rows.
    heaviest: list[tuple[str, int]]
    # By history, how many rows have each length.
    lengths: dict[str, list[int]]


def chunk_rows(tracks: Sequence[Track]) -> int:
    """How many events of these tracks fit in memory together."""
    items = sum(track.items_per_row for track in tracks)
    return min(CHUNK_ROWS, CHUNK_ITEMS // max(items, 1))


def follow_keys(
    task: TaskContext,
    following: Following,
    number: int,
    partition: Partition,
    stored: list[list[StoredFile]],
) -> FollowResult:
    """Annotate a partition's events, going on from the `stored` pasts, and store the new ones."""
    fitted, tracks = following.fitted, following.tracks
    engine = task.pool.shared(
        digest([following, "items"]),
        lambda: Engine(fitted, task.pool, following.steps, joins=False),
    )
    keys, trackers = TokenTable(), [track.tracker(engine) for track in tracks]
    for tracker, files in zip(trackers, stored, strict=True):
        tracker.past = _load_past(fitted.root, files, number, following.partitions, keys)
    if any(tracker.looks_ahead for tracker in trackers):
        for each in partition.ranges:
            table = each.read(task.root).combine_chunks()
            for tracker, events in zip(
                trackers, _events_of(table, keys, len(trackers)), strict=True
            ):
                tracker.preview(*events)
    rows_by_key, lengths = np.zeros(0, np.int64), dict[str, Array]()
    with Scatterer(task, "annotations", len(following.block_starts)) as scatterer:
        for table in _chunks(task, following, partition):
            chunk = _events_of(table, keys, len(trackers))
            results = {
                t.name: tracker.advance(*events)
                for t, tracker, events in zip(tracks, trackers, chunk, strict=True)
            }
            rows = table[ROW].combine_chunks()
            blocks = np.searchsorted(following.block_starts, values_of(rows), side="right") - 1
            scatterer.add(pa.Table.from_arrays([rows, *results.values()], [ROW, *results]), blocks)
            rows_by_key = _added(rows_by_key, chunk[0][0].codes)
            for track in tracks:
                if isinstance(track, HistoryTrack):
                    sizes = np.minimum(np.diff(items_of(results[track.name])[0]), track.rule.last)
                    lengths[track.name] = _added(
                        lengths.get(track.name, np.zeros(0, np.int64)), sizes
                    )
            task.pool.check()
            task.advance(len(table) / partition.rows)
    spelt = keys.tokens()
    for track, tracker in zip(tracks, trackers, strict=True):
        if track.is_stored and (past := tracker.past) is not None:
            if following.horizon is not None and track.reach:
                past = past.take(np.flatnonzero(past.times >= following.horizon - track.reach))
            name = pasts.past_name(track.name, number, following.partitions)
            save_table(task, name, pasts.as_table(past, spelt).combine_chunks(), "snappy")
    heaviest = np.argsort(-rows_by_key, kind="stable")[:HEAVIEST_KEYS]
    return FollowResult(
        rows=partition.rows,
        scattered=scatterer.result(),
        heaviest=[(spelt[at].as_py(), int(rows_by_key[at])) for at in heaviest if rows_by_key[at]],
        lengths={name: np.trim_zeros(counts, "b").tolist() for name, counts in lengths.items()},
    )


def _chunks(task: TaskContext, following: Following, partition: Partition) -> Iterator[pa.Table]:
    """A partition's events in chunks, none of which has an event earlier than the last chunk's."""

    def by_time(table: pa.Table) -> Array:
        return np.lexsort([values_of(table[name].combine_chunks()) for name in (ROW, TIME)])

    size = chunk_rows(following.tracks)
    if (bound := task.pool.memory) and bound.limit < FULL_CHUNK_MEMORY:
        size = max(size * bound.limit // FULL_CHUNK_MEMORY, 1)
    tables: Iterator[pa.Table] = (each.read(task.root) for each in partition.ranges)
    if partition.rows > size and not following.is_in_order:
        tables = read_sorted(task, partition, by_time, max_bytes=SORT_BYTES)
    for batch in rebatch((batch for table in tables for batch in table.to_batches()), size):
        yield pa.Table.from_batches([batch])


def _events_of(table: pa.Table, keys: TokenTable, tracks: int) -> list[tuple[Events, Array]]:
    """Each track's view of some events, and the mask of those that join its past."""
    codes = keys.add(text_of(table[KEY].combine_chunks()))
    times = np.array(values_of(table[TIME].combine_chunks()))
    found = []
    for at in range(tracks):
        own = [name for name in table.column_names if name.startswith(f"{at}.")]
        values = table.select(own).rename_columns([name.partition(".")[2] for name in own])
        counts = values_of(table[str(at)].combine_chunks()).astype(np.bool_)
        found.append((Events(codes, times, values), counts))
    return found


def _load_past(
    root: str, files: list[StoredFile], number: int, partitions: int, keys: TokenTable
) -> Events | None:
    tables = []
    for file in files:
        table = read_table(file.uri(root))
        is_ours = partition_of(table[KEY].combine_chunks(), partitions) == number
        tables.append(table.take(column_of(np.flatnonzero(is_ours))))
    return pasts.from_table(pa.concat_tables(tables), keys) if tables else None


def _added(counts: Array, values: Array) -> Array:
    found = np.bincount(values)
    counts = grown(counts, len(found))
    counts[: len(found)] += found
    return counts
