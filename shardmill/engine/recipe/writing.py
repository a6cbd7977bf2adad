"""The pass that turns one shard's rows into features."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np

from shardmill.core.identity import digest
from shardmill.core.manifest import Receipt
from shardmill.core.store import remove
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import Features
from shardmill.engine.recipe import profile
from shardmill.engine.recipe.batch import Batch, Engine, Mode
from shardmill.engine.recipe.encoding import encode
from shardmill.engine.recipe.parse_cache import ParseCache, replay
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.shard_files import shard_files
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import Reject
from shardmill.engine.table.source import map_rows
from shardmill.kernels.buffers import Array, take

Prepared = TypeVar("Prepared")


class TransformTask(NamedTuple):
    """One shard, and all that its features depend on."""

    shard: Shard
    fitted: Fitted
    spool: ParseCache | None
    mode: Mode


def write_shard(task: TaskContext, job: TransformTask, stems: Mapping[str, str]) -> Receipt:
    """`stems` names the output of each split; without splits, its one key is empty."""
    with shard_files(task, job.fitted.recipe.output.format) as files:
        rows, dropped = transform_shard(
            task,
            job,
            prepare=lambda features, row_numbers: files.encode(features),
            store=lambda split, encoded: files.write(stems[split], encoded, split or None),
        )
    return task.receipt(rows, dropped, **files.facts)


def transform_shard(
    task: TaskContext,
    job: TransformTask,
    prepare: Callable[[Features, Array], Prepared],
    store: Callable[[str, Prepared], None],
) -> tuple[int, Counter[str]]:
    """`prepare` each block's part of each split in parallel, and `store` the results in order."""
    shard, fitted, spool, mode = job
    names = split_names(fitted, mode)

    def transform(
        batch: Batch,
    ) -> tuple[list[Prepared], profile.Profile, int, Counter[str], list[Reject]]:
        rows = batch.rows
        features, tallies = encode(batch, fitted, mode)
        if batch.splits is None:
            parts = [prepare(features, rows.row_numbers)]
        else:
            chosen = (np.flatnonzero(batch.splits == place) for place in range(len(names)))
            parts = [prepare(_taken(features, at), rows.row_numbers[at]) for at in chosen]
        return parts, tallies, len(rows), batch.dropped, batch.rejects

    rejects, dropped, written = Rejects(mode.max_bad_rows), Counter[str](), 0
    total: profile.Profile = {}
    for parts, tallies, rows, drops, bad_rows in _map_batches(task, job, transform):
        rejects.add(bad_rows)
        for name, part in zip(names, parts, strict=True):
            store(name, part)
        written += rows
        dropped += drops
        profile.add_to(total, tallies)
    if spool:
        remove(spool.uri)
    rejects.save(task, shard.name)
    task.write(profile.PROFILE_FILE, "work", profile.to_json(rows=total))
    return written, dropped + Counter({BAD_ROWS: len(rejects)})


def split_names(fitted: Fitted, mode: Mode) -> list[str]:
    split = fitted.recipe.split
    return split.names if split and mode.samples else [""]


def _map_batches(
    task: TaskContext, job: TransformTask, function: Callable[[Batch], Prepared]
) -> Iterator[Prepared]:
    shard, fitted, spool, mode = job
    if spool and spool.serves(fitted.plan):
        return replay(task, shard, spool, fitted, mode, function)
    engine = task.pool.shared(digest(fitted), lambda: Engine(fitted, task.pool))
    wanted = fitted.plan.wanted(labelled=False, whole=mode.samples)
    columns = [*wanted.required, *wanted.optional]
    return map_rows(
        task,
        shard,
        fitted.recipe.input,
        columns,
        lambda rows: function(Batch(engine, rows, mode)),
    )


def _taken(features: Features, rows: Array) -> Features:
    return {name: [take(column, rows) for column in columns] for name, columns in features.items()}
