"""Writing a recipe's features: shard by shard, or through a global shuffle."""

from collections.abc import Callable, Sequence

from shardmill.core.grouping import packed
from shardmill.core.table import Shard
from shardmill.dataset.daily.journal import latest_hour
from shardmill.engine.batch import RunMode
from shardmill.engine.exchange import gather
from shardmill.engine.sample import sampling_step
from shardmill.engine.state import Fitted
from shardmill.engine.write import shuffling, writing
from shardmill.engine.write.writing import Records, TransformTask
from shardmill.recipe.hours import last_hour_of
from shardmill.recipe.model import Recipe
from shardmill.stages.ctr.vocabulary import FitArtifacts, for_each_task, shard_groups, task_shards
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.tables.format import WRITERS
from shardmill.tables.mergeable import merged, merged_by_name
from shardmill.tables.scanning import numbered
from shardmill.tables.shard_files import WriteResult

write_shards = shard_task("write")(writing.write_shards)
count_hours = shard_task("time")(writing.count_hours)
scatter_rows = shard_task("scatter")(shuffling.scatter_rows)
write_shuffled = shard_task("write")(shuffling.write_shuffled)


def bytes_needed(recipe: Recipe, rows: int) -> float:
    """Estimate the disk space that a recipe needs for so many rows."""
    values = 1 + sum(len(each.output_names) * (each.pad_to or 1) for each in recipe.features)
    spilt = 8 * values if recipe.shuffle else 0
    written = values * float(WRITERS.find(recipe.output.format).bytes_per_value)
    # Half as much again for vocabularies and the shards' statistics.
    return rows * (1.5 * written + spilt)


def last_hour_in(run: Run, shards: Sequence[Shard], fitted: Fitted, mode: RunMode) -> int | None:
    """The hour of the latest rows in some shards, from a pass of its own."""
    jobs = [TransformTask(own, fitted, mode) for own in task_shards(shards)]
    results = run.all(count_hours.on(_names([job]), job) for job in jobs)
    inputs = merged_by_name(result.inputs for result in results).values()
    return latest_hour(last_hour_of(totals.rows_by_hour) for totals in inputs)


def write(
    run: Run,
    shards: Sequence[Shard],
    fitted: Fitted,
    mode: RunMode,
    rows_per_shard: int,
    *,
    numbered_after: int = 0,
    records: Records | None = None,
    artifacts: FitArtifacts | None = None,
    places: Sequence[int] | None = None,
    count: int | None = None,
) -> list[WriteResult]:
    """Write each input shard's features. A split's shards are numbered on from earlier ones.

    To write only some of a run's shards, give their `places` among the `count` that it had.
    """
    recipe, splits = fitted.recipe, writing.split_names(fitted, mode)
    places, total = places or range(len(shards)), count or len(shards)

    def stem(split: str, index: int, count: int) -> str:
        """The stem of a split's output shard at `index` among the `count` that this run adds."""
        if recipe.output.whole_files and numbered_after + count == 1:
            return split or "train"
        return numbered(split or "train", numbered_after + index + 1, numbered_after + count)

    def stems_of(shard: Shard, index: int) -> dict[str, str]:
        own = writing.stem_of(shard) if recipe.output.whole_files else shard.name
        return {split: stem(split, index, total) if split else own for split in splits}

    artifacts, groups = artifacts or FitArtifacts(), task_shards(shards)
    states = for_each_task(run, shards, fitted, mode, artifacts)
    fitted_with = shard_groups(run, shards, recipe)
    jobs = [
        TransformTask(own, states[at], mode, records or Records(), fitted_with.get(own[0].name))
        for at, own in enumerate(groups)
    ]
    step = sampling_step(fitted.plan, sum(shard.rows for shard in shards))
    jobs = [job._replace(sampling_step=step) for job in jobs]
    if recipe.shuffle and mode.samples and jobs:
        return _shuffle(run, jobs, splits, rows_per_shard, stem)
    stems = map(stems_of, shards, places)
    calls = (
        write_shards.on(_names([j]), j, [next(stems) for _ in j.shards]).over(j.shards)
        for j in jobs
    )
    return list(run.all(calls))


def _shuffle(
    run: Run,
    jobs: Sequence[TransformTask],
    splits: Sequence[str],
    rows_per_shard: int,
    stem: Callable[[str, int, int], str],
) -> list[WriteResult]:
    def rows(job: TransformTask) -> int:
        return sum(shard.rows for shard in job.shards)

    ranges, per_bucket = shuffling.key_ranges(sum(map(rows, jobs)), rows_per_shard)
    # Every partition has a block from each sender, so small input shards send together.
    senders = packed(jobs, rows, shuffling.BUCKET_ROWS)
    sent = run.all(scatter_rows.on(_names(own), own, ranges) for own in senders)
    merged(result.contents for result in sent)  # which refuses features that differ
    partitions, calls = gather([result.scattered for result in sent]), []
    format_name = jobs[0].fitted.recipe.output.format
    for at, split in enumerate(splits):
        own = partitions[at * ranges : (at + 1) * ranges]
        outputs = shuffling.output_shards(own, per_bucket, rows_per_shard)
        for index, stretches in enumerate(outputs):
            name = stem(split, index, len(outputs))
            calls.append(write_shuffled.on(name, name, split, stretches, format_name))
    return [*run.all(calls), *sent]


def _names(jobs: Sequence[TransformTask]) -> list[str]:
    return [shard.name for job in jobs for shard in job.shards]
