"""Writing a recipe's features: shard by shard, or through a global shuffle."""

from collections.abc import Callable, Sequence

from shardmill.core import store
from shardmill.core.grouping import packed
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Shard
from shardmill.engine.exchange import gather
from shardmill.engine.format import WRITERS
from shardmill.engine.recipe import shuffling, writing
from shardmill.engine.recipe.batch import Mode
from shardmill.engine.recipe.model import Recipe
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.recipe.writing import TransformTask
from shardmill.engine.shard_files import WriteResult
from shardmill.engine.statistics.mergeable import merged
from shardmill.plugins.jobs.ctr.additions import SplitNames
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.vocabulary import Leftovers, for_each_task, task_shards

write_shards = shard_task("write")(writing.write_shards)
scatter_rows = shard_task("scatter")(shuffling.scatter_rows)
write_shuffled = shard_task("write")(shuffling.write_shuffled)


def bytes_needed(recipe: Recipe, rows: int) -> float:
    """Estimate the disk space that a recipe needs for so many rows."""
    values = 1 + sum(len(each.output_names) * (each.pad_to or 1) for each in recipe.features)
    spilt = 8 * values if recipe.shuffle else 0
    written = values * float(WRITERS.find(recipe.output.format).bytes_per_value)
    # Half as much again for vocabularies and the shards' statistics.
    return rows * (1.5 * written + spilt)


def write(
    run: Run,
    shards: Sequence[Shard],
    fitted: Fitted,
    mode: Mode,
    rows_per_shard: int,
    published: Sequence[StoredFile],
    *,
    leftovers: Leftovers | None = None,
    places: Sequence[int] | None = None,
    count: int | None = None,
) -> list[WriteResult]:
    """Write each input shard's features. New output shards are numbered after those `published`.

    To write only some of a run's shards, give their `places` among the `count` that it had.
    """
    recipe, splits = fitted.recipe, writing.split_names(fitted, mode)
    stem = SplitNames(published, recipe.output.whole_files).stem
    places, total = places or range(len(shards)), count or len(shards)

    def stems_of(shard: Shard, index: int) -> dict[str, str]:
        own = shard.name.rpartition("_")[0] if recipe.output.whole_files else shard.name
        return {split: stem(split, index, total) if split else own for split in splits}

    leftovers, groups = leftovers or Leftovers(), task_shards(shards)
    states = for_each_task(run, shards, fitted, mode, leftovers)
    jobs = [
        TransformTask(own, states[at], leftovers.parse_caches.get(at), mode)
        for at, own in enumerate(groups)
    ]
    if recipe.shuffle and mode.samples and jobs:
        written = _shuffle(run, jobs, splits, rows_per_shard, stem)
    else:
        stems = map(stems_of, shards, places)
        written = run.all(
            write_shards.on(_names([job]), job, [next(stems) for _ in job.shards]) for job in jobs
        )
    for cache in leftovers.parse_caches.values():  # those of shards that were not written again
        store.remove(cache.uri)
    return written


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
