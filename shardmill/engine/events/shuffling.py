"""The first half of an exchange of events: from input shards to partitions of keys."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.batch import Batch, Engine, RunMode
from shardmill.engine.event_names import KEY, ROW, TIME
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.events.keyed_aggregates import KeyBy
from shardmill.engine.exchange import Scattered, Scatterer
from shardmill.engine.passes import Pass
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, column_of, text_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.missing import is_present_in
from shardmill.tables.rejects import Rejects
from shardmill.tables.rows import Reject, Rows


@dataclass(frozen=True)
class ShuffleSpec:
    """What to send. Each stream is some aggregates with the same keys, which travel together."""

    fitted: Fitted
    mode: RunMode
    streams: Sequence[Sequence[KeyBy]]
    partitions: int

    @property
    def cache_identity(self) -> object:
        fitted = self.fitted
        reading = fitted.recipe.model_dump(exclude={"name", "output", "shuffle"})
        return (
            reading,
            fitted.plan.schema,
            fitted.row_tables,
            fitted.last_time,
            self.mode,
            self.streams,
            self.partitions,
        )


class ShuffleResult(TaskResult):
    """Where some shards' events went, by stream, and what their times were like."""

    scattered: list[Scattered]
    bad_rows: int
    # The earliest and the latest time, if there was any row.
    span: tuple[int, int] | None
    is_in_order: bool
    # By input, the rows from before the last time of the stored past.
    late_rows: dict[str, int]


def shuffle_events(task: TaskContext, shards: Sequence[Shard], spec: ShuffleSpec) -> ShuffleResult:
    """Scatter each row to the partition of each of its keys."""
    fitted, mode = spec.fitted, replace(spec.mode, events=True)
    engine = task.pool.shared(digest(spec), lambda: Engine(fitted, task.pool, []))
    rejects, late_rows = Rejects(mode.max_bad_rows), dict[str, int]()
    rows, ends, is_in_order = 0, list[int](), True
    with ExitStack() as stack:
        rows_pass = stack.enter_context(Pass(task, shards, fitted.plan, mode))
        scatterers = [
            stack.enter_context(Scatterer(task, f"events-{at}", spec.partitions))
            for at in range(len(spec.streams))
        ]
        for shard in shards:

            def events_of(
                block: Rows, shard: Shard = shard
            ) -> tuple[Array, list[tuple[pa.Table, Array]], list[Reject]]:
                batch = batch_of(engine, shard, block, mode)
                times = times_of(batch, fitted)
                parts = [
                    _events(batch, times, aggregates, spec.partitions)
                    for aggregates in spec.streams
                ]
                return times, parts, batch.rejects

            for times, parts, bad_rows in rows_pass.map(shard, events_of):
                rejects.add(bad_rows)
                for scatterer, part in zip(scatterers, parts, strict=True):
                    scatterer.add(*part)
                if not len(times):
                    continue
                is_in_order &= bool(
                    np.all(times[1:] >= times[:-1]) and max(ends, default=times[0]) <= times[0]
                )
                ends = [min([*ends, int(times.min())]), max([*ends, int(times.max())])]
                rows += len(times)
                if fitted.last_time is not None and (late := int(np.sum(times < fitted.last_time))):
                    late_rows[shard.file.shown] = late_rows.get(shard.file.shown, 0) + late
    return ShuffleResult(
        rows=rows,
        scattered=[scatterer.result() for scatterer in scatterers],
        bad_rows=len(rejects),
        span=(ends[0], ends[1]) if ends else None,
        is_in_order=is_in_order,
        late_rows=late_rows,
    )


def times_of(batch: Batch, fitted: Fitted) -> Array:
    """Each row's time. With no `time` in the recipe, rows count on from the stored past."""
    if batch.times is not None:
        return batch.times
    return np.asarray(
        batch.rows.row_numbers + (0 if fitted.last_time is None else fitted.last_time + 1)
    )


def partition_of(keys: pa.Array, partitions: int) -> Array:
    """Each key's partition. Partitions are ranges of hashes, so two runs' overlap little."""
    high = fingerprints(text_of(keys)) >> np.uint64(32)
    return np.asarray(high * np.uint64(partitions) >> np.uint64(32))


def _events(
    batch: Batch, times: Array, aggregates: Sequence[KeyBy], partitions: int
) -> tuple[pa.Table, Array]:
    keys = aggregates[0].keys(batch)
    columns = {
        KEY: keys.cast(pa.string()),
        TIME: column_of(times),
        ROW: column_of(batch.rows.row_numbers),
    }
    for at, aggregate in enumerate(aggregates):
        values, include_mask = aggregate.take(batch)
        columns[str(at)] = column_of(include_mask.view(np.uint8))
        columns |= {f"{at}.{name}": column for name, column in values.items()}
    batch.require_no_late_refusal()
    table, numbers = (
        pa.Table.from_arrays(list(columns.values()), list(columns)),
        partition_of(keys, partitions),
    )
    has_key = is_present_in(keys)
    if has_key.all():
        return table, numbers
    return table.take(column_of(np.flatnonzero(has_key))), numbers[has_key]
