"""Each key's stored past: Parquet files by aggregate, stretch of time and range of key hashes.

An aggregate's past is a base and then segments, each of which holds until the next one starts. An
append adds a segment and leaves the other files, so that publications can share them. Now and then
the oldest segments are folded into the base, where all that no later row can see is dropped.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import Events, take_rows
from shardmill.engine.clock import EARLIEST
from shardmill.engine.event_names import KEY, TIME
from shardmill.engine.events.keyed_aggregates import Aggregate, WindowAggregate
from shardmill.engine.state import Fitted, save_table, table_name
from shardmill.kernels.buffers import column_of, unchunked, values_of
from shardmill.kernels.timelines import NEVER

FOLDER = "fitted/past/"
# Where the base starts.
BASE = EARLIEST
# So many segments that no late row needs are folded into the base, however small they are.
MOST_SEGMENTS = 14
_NAME = re.compile(r"(?:from(-?\d+)/)?(\d+)-of-(\d+)\.parquet")


class StateUpdate(NamedTuple):
    """How some rows go on from the stored past, and what becomes of it."""

    # The rows take the place of all stored events from this time on. Earlier rows are left out.
    cut: int | None = None
    # Whether the new past is stored.
    stores: bool = True
    # The time of the earliest event that is new or replaced.
    start: int = BASE
    # The time from which the new past can be cut. Without it, all of that goes into the base.
    exact_from: int | None = None


class StoragePlan(NamedTuple):
    """The files of one aggregate's past that stay, and the stretches of time that are written."""

    kept: list[StoredFile]
    written: list[tuple[int, int]]
    # The time from which the state in memory must keep each event.
    exact_from: int = NEVER

    @property
    def folds(self) -> bool:
        """Whether a base is written beside segments."""
        return len(self.written) > 1


def storage_plan(
    files: Mapping[str, StoredFile], aggregate: Aggregate, update: StateUpdate
) -> StoragePlan:
    """What a run does to the stored past of one aggregate."""
    start, exact_from = update.start, update.exact_from
    if not update.stores:
        return StoragePlan([], [])
    if exact_from is None:
        return StoragePlan([], [(BASE, NEVER)])
    segments = {at: own for at, own in _segments(files, aggregate.name).items() if at < start}
    if start <= exact_from or not segments:
        return StoragePlan([], [(BASE, exact_from), (exact_from, NEVER)], exact_from)
    ends = dict(zip(segments, [*list(segments)[1:], start], strict=True))
    if aggregate.reach:
        segments = {
            at: own for at, own in segments.items() if ends[at] > exact_from - aggregate.reach
        }
    old = [at for at in segments if at != BASE and ends[at] <= exact_from]
    rows = {at: sum(file.rows or 0 for file in own) for at, own in segments.items()}
    # A window of fixed length keeps every event until it expires, so it would not shrink.
    shrinks = not (isinstance(aggregate, WindowAggregate) and aggregate.rule.over)
    if len(old) >= MOST_SEGMENTS or (shrinks and sum(rows[at] for at in old) > rows.get(BASE, 0)):
        until = ends[old[-1]]
        kept = [file for at, own in segments.items() if at >= until for file in own]
        return StoragePlan(kept, [(BASE, until), (start, NEVER)], until)
    return StoragePlan([file for own in segments.values() for file in own], [(start, NEVER)], start)


def key_state_name(aggregate: str, start: int, partition: int, partitions: int) -> str:
    """The file of one partition of the base, or of the segment with some start."""
    segment = "" if start == BASE else f"from{start}/"
    return f"{_folder_of(aggregate)}{segment}{partition + 1}-of-{partitions}.parquet"


def key_state_files(files: Mapping[str, StoredFile], aggregate: str) -> list[StoredFile]:
    """All files of an aggregate's past, oldest first."""
    return [file for own in _segments(files, aggregate).values() for file in own]


def read_key_state(
    fitted: Fitted, aggregate: str, partition: int = 0, partitions: int = 1, cut: int | None = None
) -> Iterator[pa.Table]:
    """The events before `cut` in the files that may hold a partition's keys, oldest first."""
    segments = _segments(fitted.files, aggregate)
    for (start, files), end in zip(segments.items(), [*list(segments)[1:], NEVER], strict=False):
        end = end if cut is None else min(end, cut)
        for file in files if start < end else ():
            number, count = map(int, _NAME.search(file.name).groups()[1:])  # type: ignore[union-attr]
            begins_before = (number - 1) * partitions < (partition + 1) * count
            if begins_before and partition * count < number * partitions:
                table = fitted.table(file.name)
                is_kept = values_of(unchunked(table[TIME])) < end
                yield table if is_kept.all() else take_rows(table, np.flatnonzero(is_kept))


def _segments(files: Mapping[str, StoredFile], aggregate: str) -> dict[int, list[StoredFile]]:
    """By their starts, the base and the segments, each with its partitions' files."""
    folder, found = _folder_of(aggregate), []
    for name, file in files.items():
        if name.startswith(folder) and (match := _NAME.fullmatch(name, len(folder))):
            found.append((int(match[1] or BASE), int(match[2]), file))
    segments: dict[int, list[StoredFile]] = {}
    for start, _, file in sorted(found, key=lambda each: each[:2]):
        segments.setdefault(start, []).append(file)
    return segments


def save(task: TaskContext, name: str, key_state: Events, keys: pa.Array) -> None:
    """Store state with its keys spelt out. `keys` has the text of each code."""
    values = key_state.values
    columns = [keys.take(column_of(key_state.codes)), column_of(key_state.times), *values.columns]
    table = pa.Table.from_arrays(columns, [KEY, TIME, *values.column_names]).combine_chunks()
    # Compressing times and tokens would take thrice as long as all else, to save a quarter.
    compression = {
        field.name: "snappy" if pa.types.is_primitive(field.type) else "none"
        for field in values.schema
    }
    save_table(task, name, table, compression | {KEY: "none", TIME: "none"}, repetitive=[KEY])


def values_in(table: pa.Table) -> pa.Table:
    """What stored state holds of each event, beside its key and time."""
    return table.drop_columns([KEY, TIME])


def _folder_of(aggregate: str) -> str:
    return FOLDER + table_name(aggregate).removeprefix("fitted/").removesuffix(".parquet") + "/"
