"""The pass that turns input shards' rows into features."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from shardmill.core import store
from shardmill.core.identity import digest
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.format import Features
from shardmill.engine.recipe import profile
from shardmill.engine.recipe.batch import Batch, Engine, Mode
from shardmill.engine.recipe.encoding import encode
from shardmill.engine.recipe.parse_cache import ParseCache, replay
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.shard_files import ShardContents, WriteResult, shard_files
from shardmill.engine.statistics.mergeable import merged_by_name
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import Reject
from shardmill.engine.table.source import map_rows
from shardmill.kernels.buffers import Array, take

Prepared = TypeVar("Prepared")


class TransformTask(NamedTuple):
    """One input shard, or several small ones, and all that their features depend on."""

    shards: Sequence[Shard]
    fitted: Fitted
    parse_cache: ParseCache | None
    mode: Mode


class TransformPass:
    """The transform of one task's input shards, with running totals for its result."""

    def __init__(self, task: TaskContext) -> None:
        self.rows = 0
        self.dropped = Counter[str]()
        # By input, how many rows each join found in its side table.
        self.matches: dict[str, list[int]] = {}
        self._profile: profile.Profile = {}
        self._task = task

    def blocks(
        self, job: TransformTask, shard: Shard, prepare: Callable[[Features, Array], Prepared]
    ) -> Iterator[tuple[str, Prepared]]:
        """Give each block's part of each split, in order, as `prepare` made it on some core."""
        names = split_names(job.fitted, job.mode)

        def transform(
            batch: Batch,
        ) -> tuple[list[Prepared], profile.Profile, int, Counter[str], list[Reject], list[int]]:
            numbers = batch.rows.row_numbers
            features, counts = encode(batch, job.fitted, job.mode)
            if batch.splits is None:
                parts = [prepare(features, numbers)]
            else:
                chosen = (np.flatnonzero(batch.splits == place) for place in range(len(names)))
                parts = [prepare(_taken(features, at), numbers[at]) for at in chosen]
            return parts, counts, len(numbers), batch.dropped, batch.rejects, batch.matches

        rejects = Rejects(job.mode.max_bad_rows)
        for parts, counts, rows, dropped, bad_rows, matches in self._map(job, shard, transform):
            rejects.add(bad_rows)
            yield from zip(names, parts, strict=True)
            self.rows += rows
            found = self.matches.setdefault(shard.file.shown, [0] * len(matches))
            found[:] = map(sum, zip(found, matches, strict=True))
            self.dropped += dropped
            self._profile = merged_by_name([self._profile, counts])
        if job.parse_cache:
            store.remove(job.parse_cache.uri)
        rejects.save(self._task, shard.name)
        self.dropped[BAD_ROWS] += len(rejects)

    def save_profile(self) -> None:
        """Write the profile of all rows to a work file."""
        self._task.write(profile.PROFILE_FILE, "work", profile.to_json(rows=self._profile))

    def _map(
        self, job: TransformTask, shard: Shard, function: Callable[[Batch], Prepared]
    ) -> Iterator[Prepared]:
        task, (_, fitted, cache, mode) = self._task, job
        if cache and cache.serves(fitted.plan):
            return replay(task, shard, cache, fitted, mode, function)
        engine = task.pool.shared(digest(fitted), lambda: Engine(fitted, task.pool))
        wanted = fitted.plan.wanted(labelled=False, whole=mode.samples)
        columns, reading = [*wanted.required, *wanted.optional], fitted.recipe.input
        return map_rows(
            task, shard, reading, columns, lambda r: function(batch_of(engine, shard, r, mode))
        )


def write_shards(
    task: TaskContext, job: TransformTask, stems: Sequence[Mapping[str, str]]
) -> WriteResult:
    """Write each input shard's output shards, whose `stems` go by split, or by "" with none."""
    transform_pass, contents = TransformPass(task), ShardContents()
    for shard, stem_of in zip(job.shards, stems, strict=True):
        with shard_files(task, job.fitted.recipe.output.format) as files:
            for split, encoded in transform_pass.blocks(job, shard, lambda f, _: files.encode(f)):
                files.write(stem_of[split], encoded, split or None)
        contents = contents.merge(files.contents)
    transform_pass.save_profile()
    return WriteResult(
        rows=transform_pass.rows,
        dropped=transform_pass.dropped,
        matches=transform_pass.matches,
        contents=contents,
    )


def split_names(fitted: Fitted, mode: Mode) -> list[str]:
    """The splits that are written. Without any, the one name is empty."""
    split = fitted.recipe.split
    return split.names if split and mode.samples else [""]


def _taken(features: Features, rows: Array) -> Features:
    return {name: [take(column, rows) for column in columns] for name, columns in features.items()}
