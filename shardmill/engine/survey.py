"""Two passes over a day's rows that write no features: to find their times, and to copy them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.batch import Batch
from shardmill.engine.day_shard import stem_of
from shardmill.engine.engine import Engine
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.forgotten import WITHHELD
from shardmill.engine.passes import Pass
from shardmill.engine.run_mode import RunMode
from shardmill.engine.side_table import key_of
from shardmill.engine.state import Fitted
from shardmill.engine.write.row_sample import RowSample, merge_samples, sample_rows
from shardmill.kernels.buffers import text_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.recipe.hours import rows_by_hour
from shardmill.tables.mergeable import merged
from shardmill.tables.rejects import BAD_ROWS, Rejects
from shardmill.tables.row_copies import encoded_rows, write_copy
from shardmill.tables.rows import Reject, Rows


class Survey(Model):
    """The events of one input: the rows that are neither bad nor filtered out."""

    events: int = 0
    dropped: dict[str, int] = {}
    rows_by_hour: dict[int, int] = {}
    # The earliest and the latest time, if there is any event.
    span: tuple[int, int] | None = None
    # For a second log: its files of rejects, and a sample of its events.
    files: tuple[str, ...] = ()
    row_sample: RowSample = {}

    def merge(self, later: "Survey") -> "Survey":
        ends = [*(self.span or ()), *(later.span or ())]
        return Survey.model_construct(
            events=self.events + later.events,
            dropped=dict(Counter(self.dropped) + Counter(later.dropped)),
            rows_by_hour=dict(Counter(self.rows_by_hour) + Counter(later.rows_by_hour)),
            span=(min(ends), max(ends)) if ends else None,
            files=self.files + later.files,
            row_sample=merge_samples(self.row_sample, later.row_sample),
        )


class SurveyResult(TaskResult):
    """The survey of each input, by its stem."""

    inputs: dict[str, Survey]


def survey(
    task: TaskContext, shards: Sequence[Shard], fitted: Fitted, mode: RunMode, is_second_log: bool
) -> SurveyResult:
    """Find when some shards' events were. A second log's rejects are saved here."""
    engine, mode = _engine(task, fitted), replace(mode, events=True)

    def of_block(shard: Shard, rows: Rows) -> tuple[Survey, list[Reject]]:
        batch = batch_of(engine, shard, rows, mode)
        times = batch.times
        found = Survey.model_construct(
            events=len(rows),
            dropped=batch.dropped + Counter({BAD_ROWS: len(batch.rejects)}),
            rows_by_hour=rows_by_hour(times),
            span=(int(times.min()), int(times.max())) if times is not None and len(times) else None,
            row_sample=_sample_of(batch) if is_second_log else {},
        )
        return found, batch.rejects

    inputs: dict[str, Survey] = {}
    with Pass(task, shards, fitted.plan, mode) as rows_pass:
        for shard in shards:
            rejects, found = Rejects(mode.max_bad_rows), [inputs.get(stem_of(shard), Survey())]
            for own, bad_rows in rows_pass.map(shard, partial(of_block, shard)):
                # A log may have forgotten keys in a column that its plan does not read.
                withholds = is_second_log and mode.max_bad_rows and engine.forgotten.hashes
                rejects.add(r._replace(text=WITHHELD) if withholds else r for r in bad_rows)
                found.append(own)
            if is_second_log:
                before = len(task.files)
                rejects.save(task, shard.name)
                found.append(Survey(files=tuple(task.names_from(before))))
            inputs[stem_of(shard)] = merged(found)
    return SurveyResult(inputs=inputs)


def copy_rows(
    task: TaskContext, shard: Shard, name: str, fitted: Fitted, mode: RunMode
) -> TaskResult:
    """Copy a shard's events, in the columns that the plan reads. `rows` is how many it lacks."""
    engine, mode = _engine(task, fitted), replace(mode, events=True, store=None)
    left_out = []

    def encoded(rows: Rows) -> pa.Buffer:
        batch_of(engine, shard, rows, mode)
        raw = rows.raw
        places = np.unique(rows.input_row_numbers) - shard.rows_before - raw.block.first_row
        left_out.append(raw.block.rows - len(places))
        return encoded_rows(raw, places if raw.places is None else raw.places.searchsorted(places))

    write_copy(task, name, shard, Pass(task, [shard], fitted.plan, mode).map(shard, encoded))
    return TaskResult(rows=sum(left_out))


def _engine(task: TaskContext, fitted: Fitted) -> Engine:
    return task.pool.shared(digest([fitted, "no steps"]), lambda: Engine(fitted, task.pool, []))


def _sample_of(batch: Batch) -> RowSample:
    """By their times and keys, which stay the same whenever the events are delivered."""
    assert batch.times is not None
    keys = (key_of(batch.rows, [name]) for name in sorted(set(batch.plan.keys_over_time)))
    return sample_rows([batch.times, *(fingerprints(text_of(each)) for each in keys)])
