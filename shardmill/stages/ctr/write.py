"""Writing a recipe's features: shard by shard, or through a global shuffle."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardmill.core.grouping import packed
from shardmill.core.table import Shard
from shardmill.engine.day_shard import DayShard, stem_of
from shardmill.engine.exchange import gather
from shardmill.engine.run_mode import RunMode
from shardmill.engine.sample import sampling_step
from shardmill.engine.state import Fitted
from shardmill.engine.write import shuffling, writing
from shardmill.engine.write.writing import Records, TransformResult, TransformTask
from shardmill.recipe.model import Recipe
from shardmill.recipe.splits import TRAIN
from shardmill.stages.ctr.vocabulary import FitArtifacts, for_each_task, shard_groups, task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.format import WRITERS
from shardmill.tables.mergeable import merged
from shardmill.tables.shard_files import WriteResult
from shardmill.tables.sharding import numbered

write_shards = shard_task("write")(writing.write_shards)
profile_shards = shard_task("check")(writing.profile_shards)
scatter_rows = shard_task("scatter")(shuffling.scatter_rows)
write_shuffled = shard_task("write")(shuffling.write_shuffled)


def bytes_needed(recipe: Recipe, rows: int) -> float:
    """Estimate the disk space that a recipe needs for so many rows."""
    values = 1 + sum(len(each.output_names) * (each.pad_to or 1) for each in recipe.features)
    spilt = 8 * values if recipe.shuffle else 0
    written = values * float(WRITERS.find(recipe.output.format).bytes_per_value)
    # Half as much again for vocabularies and the shards' statistics.
    return rows * (1.5 * written + spilt)


class WriteGroup(NamedTuple):
    """Input shards whose rows go to one publication, and are written under the same rules."""

    shards: Sequence[Shard]
    mode: RunMode
    rows_per_shard: int
    publication: int = 0
    # If they were written before: the names of their shards by stem, or with a shuffle under "".
    earlier: Mapping[str, Sequence[str]] = {}


class _Numbers:
    """The numbers in the names of a split's shards. Shards that are written again keep theirs."""

    def __init__(self, taken: int, whole_files: bool) -> None:
        self._taken, self._whole_files = taken, whole_files

    def new(self, count: int) -> list[str]:
        """The endings of some more names."""
        first, self._taken = self._taken + 1, self._taken + count
        if self._whole_files and self._taken == 1:
            return [""] * count
        return [numbered("", number, self._taken) for number in range(first, self._taken + 1)]

    def for_splits(self, counts: Sequence[int]) -> list[list[str]]:
        """Endings for each of some splits, which all number on from the same one."""
        first, found = self._taken, []
        for count in counts:
            self._taken = first
            found.append(self.new(count))
        self._taken = first + max(counts)
        return found


def _endings(names: Iterable[str]) -> list[str]:
    """The endings that some shards' names have, such as `_07`, in order."""
    found = {match[1] for name in names if (match := re.match(r"[^_./]*(_\d+|)\.", name))}
    return sorted(found, key=lambda ending: int(ending[1:] or 0))


def write(
    run: Run,
    groups: Sequence[WriteGroup],
    fitted: Fitted,
    *,
    numbered_after: int = 0,
    records: Records | None = None,
    artifacts: FitArtifacts | None = None,
) -> list[list[WriteResult]]:
    """Write each group's features. A split's new shards are numbered on from earlier ones."""
    recipe, numbers = fitted.recipe, _Numbers(numbered_after, fitted.recipe.output.whole_files)
    jobs = [
        _jobs(run, group, fitted, records or Records(), artifacts or FitArtifacts())
        for group in groups
    ]
    step = sampling_step(fitted.plan, sum(s.rows for group in groups for s in group.shards))
    jobs = [[job._replace(sampling_step=step) for job in own] for own in jobs]
    if recipe.shuffle and groups and groups[0].mode.samples:
        return [
            _shuffle(run, own, group, numbers) if own else []
            for own, group in zip(jobs, groups, strict=True)
        ]
    calls = []
    for group, own in zip(groups, jobs, strict=True):
        stems = iter(_stems(group, fitted, numbers))
        calls += [
            write_shards.on(_names([j]), j, [next(stems) for _ in j.shards]).over(j.shards)
            for j in own
        ]
    results = iter(run.all(calls))
    return [[next(results) for _ in own] for own in jobs]


def profile_days(
    run: Run, shards: Sequence[Shard], fitted: Fitted, mode: RunMode, records: Records
) -> list[TransformResult]:
    """Profile all rows of some days, though they must wait for their labels to be written."""
    group = WriteGroup(shards, replace(mode, events=True), 0)
    jobs = _jobs(run, group, fitted, records, FitArtifacts())
    return run.all(profile_shards.on(_names([job]), job).over(job.shards) for job in jobs)


def _jobs(
    run: Run, group: WriteGroup, fitted: Fitted, records: Records, artifacts: FitArtifacts
) -> list[TransformTask]:
    shards, mode = group.shards, group.mode
    states = for_each_task(run, shards, fitted, mode, artifacts)
    fitted_with = shard_groups(run, shards, fitted.recipe)
    return [
        TransformTask(own, states[at], mode, records, fitted_with.get(own[0].name))
        for at, own in enumerate(task_shards(shards))
    ]


def _stems(group: WriteGroup, fitted: Fitted, numbers: _Numbers) -> list[dict[str, str]]:
    """For each input shard, the stem of its output shard in each split, or under "" with none."""
    splits = writing.split_names(fitted, group.mode)
    if splits == [""]:
        own = stem_of if fitted.recipe.output.whole_files else lambda shard: shard.name
        # The rows of a day that have waited get shards beside its earlier ones.
        waited = (isinstance(shard, DayShard) and shard.after is not None for shard in group.shards)
        return [
            {"": f"{own(shard)}-p{group.publication}" if has_waited else own(shard)}
            for shard, has_waited in zip(group.shards, waited, strict=True)
        ]
    counts = Counter(map(stem_of, group.shards))
    kept = {stem: _endings(group.earlier.get(stem, ())) for stem in counts}
    kept = {stem: own for stem, own in kept.items() if len(own) == counts[stem]}
    new = iter(numbers.new(sum(count for stem, count in counts.items() if stem not in kept)))
    endings = (
        kept[stem].pop(0) if stem in kept else next(new) for stem in map(stem_of, group.shards)
    )
    return [{split: split + ending for split in splits} for ending in endings]


def _shuffle(
    run: Run,
    jobs: Sequence[TransformTask],
    group: WriteGroup,
    numbers: _Numbers,
) -> list[WriteResult]:
    def rows(job: TransformTask) -> int:
        return sum(shard.rows for shard in job.shards)

    splits, rows_per_shard = writing.split_names(jobs[0].fitted, group.mode), group.rows_per_shard
    ranges, per_bucket = shuffling.key_ranges(sum(map(rows, jobs)), rows_per_shard)
    # Every partition has a block from each sender, so small input shards send together.
    senders = packed(jobs, rows, shuffling.BUCKET_ROWS)
    sent = run.all(scatter_rows.on(_names(own), own, ranges) for own in senders)
    merged(result.contents for result in sent)  # which refuses features that differ
    partitions, calls = gather([result.scattered for result in sent]), []
    format_name = jobs[0].fitted.recipe.output.format
    outputs = [
        shuffling.output_shards(
            partitions[at * ranges : (at + 1) * ranges], per_bucket, rows_per_shard
        )
        for at in range(len(splits))
    ]
    prefixes, earlier = [split or TRAIN for split in splits], group.earlier.get("", ())
    kept = [_endings(n for n in earlier if n.startswith((f"{p}_", f"{p}."))) for p in prefixes]
    new = numbers.for_splits(
        [max(len(own) - len(old), 0) for own, old in zip(outputs, kept, strict=True)]
    )
    for at, split in enumerate(splits):
        for stretches, ending in zip(outputs[at], [*kept[at], *new[at]], strict=False):
            name = prefixes[at] + ending
            calls.append(write_shuffled.on(name, name, split, stretches, format_name))
    return [*run.all(calls), *sent]


def _names(jobs: Sequence[TransformTask]) -> list[str]:
    return [shard.name for job in jobs for shard in job.shards]
