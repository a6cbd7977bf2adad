"""The pass that turns input shards' rows into features."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine import profile
from shardmill.engine.batch import Batch, for_each_token
from shardmill.engine.blocks.ids import give_ids
from shardmill.engine.day_shard import stem_of
from shardmill.engine.engine import Engine
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.passes import Pass
from shardmill.engine.run_mode import RunMode
from shardmill.engine.sample import SAMPLE_FILE
from shardmill.engine.shard_groups import ShardGroup
from shardmill.engine.small_files import together_or_apart
from shardmill.engine.state import Fitted
from shardmill.engine.used_ids import USED_IDS, UsedIds
from shardmill.engine.write.encoding import encode
from shardmill.engine.write.row_sample import RowSample, merge_samples
from shardmill.engine.write.sampler import Sampler
from shardmill.engine.write.spelling import require_fitted_spelling
from shardmill.engine.write.tallies import sample_of_rows, tally_id_ranges, tally_sizes
from shardmill.kernels.buffers import Array, column_of, take, values_of
from shardmill.kernels.compact import picked
from shardmill.plan.readings import readings_of
from shardmill.recipe.hours import rows_by_hour
from shardmill.recipe.splits import TRAIN
from shardmill.tables.format import Features
from shardmill.tables.joined import JoinedShard, NotJoinable
from shardmill.tables.mergeable import merged, merged_by_name
from shardmill.tables.rejects import BAD_ROWS, Rejects
from shardmill.tables.rows import Reject
from shardmill.tables.scanning import reads_of
from shardmill.tables.shard_files import Encoded, ShardContents, WriteResult, shard_files

Prepared = TypeVar("Prepared")
Key = TypeVar("Key")


# The name of a task's one profile, where it keeps none for each input.
ALL_ROWS = "rows"


class Records(NamedTuple):
    """What a write records for later runs, beside its shards."""

    profile_by_input: bool = False
    used_ids: bool = False
    # The features by which to take a sample of each input's rows, if there is to be one.
    sampled_features: tuple[str, ...] | None = None


class TransformTask(NamedTuple):
    """One input shard, or several small ones, and all that their features depend on."""

    shards: Sequence[Shard]
    fitted: Fitted
    mode: RunMode
    records: Records = Records()
    # The shards with which this one was fitted, if there were others.
    group: ShardGroup | None = None
    # One in so many rows joins the audit's sample. With 0, none does.
    sampling_step: int = 0


class InputTotals(Model):
    """What became of some rows of one input."""

    rows: int = 0
    dropped: dict[str, int] = {}
    # The shards and rejects that hold no other input's rows.
    files: tuple[str, ...] = ()
    rows_by_hour: dict[int, int] = {}
    row_sample: RowSample = {}

    def merge(self, later: "InputTotals") -> "InputTotals":
        return InputTotals.model_construct(
            rows=self.rows + later.rows,
            dropped=_summed(self.dropped, later.dropped),
            files=self.files + later.files,
            rows_by_hour=_summed(self.rows_by_hour, later.rows_by_hour),
            row_sample=merge_samples(self.row_sample, later.row_sample),
        )


def _summed(first: Mapping[Key, int], second: Mapping[Key, int]) -> dict[Key, int]:
    sums = ((key, first.get(key, 0) + second.get(key, 0)) for key in {**first, **second})
    return {key: count for key, count in sums if count}


_NO_ROWS = InputTotals.model_construct()


class TransformResult(WriteResult):
    """The result of a task that transforms input shards, with totals by each input's stem."""

    inputs: dict[str, InputTotals] = {}


class RowPlaces(NamedTuple):
    """Where some encoded rows come from."""

    # Each row's own number, which rises through the input.
    numbers: Array
    # The input row that it was made from, which `explode` and `negatives` give several rows.
    input_rows: Array

    def take(self, rows: Array) -> "RowPlaces":
        return RowPlaces(self.numbers[rows], self.input_rows[rows])


class _Findings(NamedTuple):
    """What the transform of a block gives beside its features."""

    totals: InputTotals
    profile: profile.Profile
    rejects: list[Reject]
    matches: list[int]
    # For a joined shard: the totals of each of its parts, but for bad rows.
    by_part: Sequence[InputTotals] = ()


class TransformPass:
    """The transform of one task's input shards, with running totals for its result."""

    def __init__(self, task: TaskContext) -> None:
        self._task = task
        self._inputs: dict[str, InputTotals] = {}
        # By input, how many rows each join found in its side table.
        self._matches: dict[str, list[int]] = {}
        self.profiles: dict[str, profile.Profile] = {}
        self._used_ids: UsedIds | None = None
        self.sampler = Sampler(task)
        self._claimed = 0
        self._unsaved: dict[int, list[Reject]] = {}

    def blocks(
        self, job: TransformTask, shard: Shard, prepare: Callable[[Features, RowPlaces], Prepared]
    ) -> Iterator[tuple[str, Prepared]]:
        """Give each block's part of each split, in order, as `prepare` made it on some core."""
        names = split_names(job.fitted, job.mode)
        self.sampler.begin(job.fitted.plan, names, job.sampling_step)
        if job.records.used_ids:
            self._used_ids = self._used_ids or UsedIds.none_of(job.fitted)

        def transform(batch: Batch) -> tuple[dict[str, Prepared], _Findings]:
            places = RowPlaces(batch.rows.row_numbers, batch.rows.input_row_numbers)
            plan, sampled = job.fitted.plan, job.records.sampled_features
            features, counts = encode(batch, job.fitted, job.mode)
            tally_sizes(batch, plan, counts)
            self.sampler.add(shard, batch, features)
            if job.records.profile_by_input:
                tally_id_ranges(batch, plan, counts)
            if not job.mode.in_fit:
                require_fitted_spelling(batch, job.fitted, counts)
            if batch.splits is None:
                parts = {names[0]: prepare(features, places)}
            else:
                chosen = (np.flatnonzero(batch.splits == place) for place in range(len(names)))
                parts = {
                    name: prepare(_taken(features, at), places.take(at))
                    for name, at in zip(names, chosen, strict=True)
                    if len(at)
                }
            if self._used_ids:
                self._used_ids.mark_features(batch, plan)
            totals = InputTotals.model_construct(
                rows=len(batch.rows),
                dropped=batch.dropped,
                rows_by_hour=rows_by_hour(batch.times),
                row_sample={} if sampled is None else sample_of_rows(batch, plan, sampled),
            )
            by_part = _totals_by_part(shard, batch) if isinstance(shard, JoinedShard) else ()
            return parts, _Findings(totals, counts, batch.rejects, batch.matches, by_part)

        if isinstance(shard, JoinedShard):
            [(parts, findings)] = self._map(job, shard, transform)
            self._add_joined(job, shard, findings)
            yield from parts.items()
            return
        rejects = Rejects(job.mode.max_bad_rows)
        name = profile.of_day(stem_of(shard)) if job.records.profile_by_input else ALL_ROWS
        for parts, findings in self._map(job, shard, transform):
            rejects.add(findings.rejects)
            yield from parts.items()
            self._add(shard, findings.totals)
            found = self._matches.setdefault(shard.file.shown, [0] * len(findings.matches))
            found[:] = map(sum, zip(found, findings.matches, strict=True))
            self.profiles[name] = merged_by_name([self.profiles.get(name, {}), findings.profile])
        rejects.save(self._task, shard.name)
        self._add(shard, InputTotals(dropped={BAD_ROWS: len(rejects)}))

    def claim_files(self, shard: Shard) -> None:
        """Count the files that have been finished since the last call as an input shard's own."""
        names = tuple(sorted(self._task.names_from(self._claimed)))
        self._claimed += len(names)
        self._add(shard, InputTotals(files=names))

    def result(self, contents: ShardContents) -> TransformResult:
        """Write the profiles and the used ids to work files, and give the totals."""
        self._task.write(profile.WORK_FILE, "work", profile.to_bytes(self.profiles))
        self._task.write(SAMPLE_FILE, "work", self.sampler.result().to_bytes())
        if self._used_ids:
            self._task.write(USED_IDS, "work", self._used_ids.to_bytes())
        return self.totals(contents)

    def totals(self, contents: ShardContents) -> TransformResult:
        """What has become of the rows so far."""
        total = merged([InputTotals(), *self._inputs.values()])
        return TransformResult(
            rows=total.rows,
            dropped=total.dropped,
            matches=self._matches,
            contents=contents,
            inputs=self._inputs,
        )

    def _add_joined(self, job: TransformTask, shard: JoinedShard, findings: _Findings) -> None:
        """Account for each part of a joined shard, as if it had been a block of its own."""
        Rejects(job.mode.max_bad_rows).add(findings.rejects)  # which refuses too many
        columns = readings_of(job.fitted.plan, whole=job.mode.samples).columns
        reads = partial(reads_of, options=job.fitted.recipe.input, columns=columns)
        self.profiles[ALL_ROWS] = findings.profile
        self._unsaved = shard.located(findings.rejects, reads)
        for part, totals in zip(shard.parts, findings.by_part, strict=True):
            self._add(part, totals)

    def save_rejects(self, job: TransformTask, shard: JoinedShard, at: int) -> None:
        """Write the bad rows of one part of a joined shard."""
        if found := self._unsaved.get(at):
            (rejects := Rejects(job.mode.max_bad_rows)).add(found)
            rejects.save(self._task, shard.parts[at].name)
            self._add(shard.parts[at], InputTotals(dropped={BAD_ROWS: len(rejects)}))

    def _add(self, shard: Shard, totals: InputTotals) -> None:
        stem = stem_of(shard)
        self._inputs[stem] = self._inputs.get(stem, _NO_ROWS).merge(totals)

    def _map(
        self, job: TransformTask, shard: Shard, function: Callable[[Batch], Prepared]
    ) -> Iterator[Prepared]:
        """The shards of a job come in order. Its pass begins with one, and ends with the last."""
        if shard is job.shards[0]:
            begin = partial(self._begin, job)
            self._pass = job.group.shared(begin) if job.group else begin()
        rows_pass, engine = self._pass
        rows_pass = rows_pass.for_task(self._task)
        yield from rows_pass.map(shard, lambda r: function(batch_of(engine, shard, r, job.mode)))
        if shard is job.shards[-1]:
            self.sampler.finish(engine, shares_dictionaries=bool(job.group))
        is_last = job.group.release(shard) if job.group else shard is job.shards[-1]
        if is_last and not job.mode.events:
            rows_pass.discard()

    def _begin(self, job: TransformTask) -> tuple[Pass, Engine]:
        task, fitted, plan, blocks = self._task, job.fitted, job.fitted.plan, job.mode.store
        shards = [job.group.whole] if job.group else job.shards
        rows_pass = Pass(task, shards, plan, job.mode, keeps=False)
        dictionaries = rows_pass.dictionaries
        given = give_ids(blocks, plan, rows_pass.name, dictionaries) if blocks else set()
        others = [name for name in fitted.steps if name not in given]
        engine = task.pool.shared(
            digest([fitted, others]), lambda: Engine(fitted, task.pool, others)
        )
        # On every core now, or all would wait for the one that comes to a column first.
        by_token = [
            (output.node, dictionaries[name])
            for output in plan.outputs
            if (name := output.node.token_column) in dictionaries and output.node.step not in given
        ]
        list(task.map(lambda each: for_each_token(engine, *each), by_token))
        return rows_pass, engine


def write_shards(
    task: TaskContext, job: TransformTask, stems: Sequence[Mapping[str, str]]
) -> TransformResult:
    """Write each input shard's output shards, whose `stems` go by split, or by "" with none."""

    def write(shards: Sequence[Shard]) -> TransformResult:
        if isinstance(shards[0], JoinedShard):
            return _write_joined(task, job._replace(shards=shards), shards[0], stems)
        return _write_each(task, job, stems)

    if job.records != Records():  # which are of each input
        return write(job.shards)
    return together_or_apart(job.shards, job.fitted.recipe, job.mode, write)


def _write_joined(
    task: TaskContext, job: TransformTask, shard: JoinedShard, stems: Sequence[Mapping[str, str]]
) -> TransformResult:
    """Transform the parts of a shard as one block, and cut that into their output shards."""
    transform_pass = TransformPass(task)
    with shard_files(task, job.fitted.recipe.output.format) as files:

        def by_part(features: Features, places: RowPlaces) -> dict[int, Encoded]:
            ends = places.input_rows.searchsorted(shard.rows_before + shard.ends)
            filled = np.flatnonzero(np.diff(ends, prepend=0))
            runs = files.encode_runs(features, ends[filled].tolist()) if len(filled) else []
            return dict(zip(filled.tolist(), runs, strict=True))

        by_split = list(transform_pass.blocks(job, shard, by_part))
        for at, (part, own_stems) in enumerate(zip(shard.parts, stems, strict=True)):
            for split, runs in by_split:
                if at in runs:
                    files.write(own_stems[split], runs[at], split or None)
            files.finish()
            transform_pass.save_rejects(job, shard, at)
            transform_pass.claim_files(part)
    return transform_pass.result(files.contents)


def _totals_by_part(shard: JoinedShard, batch: Batch) -> list[InputTotals]:
    """What became of each part's good rows. Only one reason to drop them can be told apart."""
    if len(reasons := list(+batch.dropped)) > 1:
        raise NotJoinable
    ends = batch.rows.indices.searchsorted(shard.ends).tolist()
    bad_rows = Counter(shard.ends.searchsorted([each.line for each in batch.rejects]).tolist())
    totals = []
    for at, (start, end) in enumerate(pairwise([0, *ends])):
        dropped = shard.parts[at].rows - (end - start) - bad_rows[at]
        totals.append(
            InputTotals(
                rows=end - start,
                dropped=dict.fromkeys(reasons, dropped),
                rows_by_hour={} if batch.times is None else rows_by_hour(batch.times[start:end]),
            )
        )
    return totals


def _write_each(
    task: TaskContext, job: TransformTask, stems: Sequence[Mapping[str, str]]
) -> TransformResult:
    transform_pass, contents = TransformPass(task), ShardContents()
    for shard, own_stems in zip(job.shards, stems, strict=True):
        with shard_files(task, job.fitted.recipe.output.format) as files:
            for split, encoded in transform_pass.blocks(job, shard, lambda f, _: files.encode(f)):
                files.write(own_stems[split], encoded, split or None)
        transform_pass.claim_files(shard)
        contents = contents.merge(files.contents)
    return transform_pass.result(contents)


def split_names(fitted: Fitted, mode: RunMode) -> list[str]:
    """The splits that are written, or under `latest` the periods. With none, one empty name."""
    if not (split := fitted.recipe.split) or not mode.samples:
        return [""]
    if split.latest and mode.last_hour is not None:
        return [TRAIN, *split.period_names(mode.last_hour)]
    return split.names


def _taken(features: Features, rows: Array) -> Features:
    def taken(column: pa.Array) -> pa.Array:
        is_plain = pa.types.is_primitive(column.type)
        return column_of(picked(values_of(column), rows)) if is_plain else take(column, rows)

    return {name: list(map(taken, columns)) for name, columns in features.items()}


def profile_shards(task: TaskContext, job: TransformTask) -> TransformResult:
    """Transform input shards for their profiles and totals alone, and write no row."""
    transform_pass = TransformPass(task)
    for shard in job.shards:
        for _ in transform_pass.blocks(job, shard, lambda features, places: None):
            task.pool.check()
    return transform_pass.result(ShardContents())
