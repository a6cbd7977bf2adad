"""Writing a recipe's features: shard by shard, or through a global shuffle."""

from collections.abc import Callable, Sequence

from shardmill.core import store
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import WRITERS
from shardmill.engine.recipe import shuffling, writing
from shardmill.engine.recipe.batch import Mode
from shardmill.engine.recipe.model import Recipe
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.recipe.writing import TransformTask
from shardmill.plugins.jobs.ctr.additions import SplitNames
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.vocabulary import for_each_shard


@shard_task("write")
def write_shard(task: TaskContext, job: TransformTask, stems: dict[str, str]) -> Receipt:
    return writing.write_shard(task, job, stems)


@shard_task("scatter")
def scatter_shard(task: TaskContext, job: TransformTask, buckets: int) -> Receipt:
    return shuffling.scatter(task, job, buckets)


@shard_task("write")
def write_portion(
    task: TaskContext, portion: shuffling.Portion, scattered: list[Receipt], format_name: str
) -> Receipt:
    return shuffling.write_portion(task, portion, scattered, format_name)


def bytes_needed(recipe: Recipe, rows: int) -> float:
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
    places: Sequence[int] | None = None,
    count: int | None = None,
) -> list[Receipt]:
    """Write each shard's features. New shards are numbered after those `published`.

    To write only some of a run's shards, give their `places` among the `count` that it had.
    """
    recipe, splits = fitted.recipe, writing.split_names(fitted, mode)
    stem = SplitNames(published, recipe.output.whole_files).stem
    places, total = places or range(len(shards)), count or len(shards)

    def stems_of(shard: Shard, index: int) -> dict[str, str]:
        own = shard.name.rpartition("_")[0] if recipe.output.whole_files else shard.name
        return {split: stem(split, index, total) if split else own for split in splits}

    states = for_each_shard(run, shards, fitted, mode)
    spools = run.kept.get("spools") or [None] * len(shards)
    passes = [TransformTask(*each, mode) for each in zip(shards, states, spools, strict=True)]
    if recipe.shuffle and mode.samples:
        written = _shuffle(run, passes, splits, rows_per_shard, stem)
    else:
        written = run.all(
            write_shard.on(each.shard.name, each, stems_of(each.shard, index))
            for index, each in zip(places, passes, strict=True)
        )
    for spool in filter(None, spools):  # of shards that were cached
        store.remove(spool.uri)
    return written


def _shuffle(
    run: Run,
    passes: Sequence[TransformTask],
    splits: Sequence[str],
    rows_per_shard: int,
    stem: Callable[[str, int, int], str],
) -> list[Receipt]:
    if not passes:
        return []
    buckets = shuffling.bucket_count(sum(each.shard.rows for each in passes))
    scattered = run.all(scatter_shard.on(each.shard.name, each, buckets) for each in passes)
    portions = []
    for split in splits:
        found = shuffling.portions(scattered, split, rows_per_shard)
        portions += [p._replace(name=stem(split, at, len(found))) for at, p in enumerate(found)]
    format_name = passes[0].fitted.recipe.output.format
    written = run.all(write_portion.on(p.name, p, scattered, format_name) for p in portions)
    return written + scattered
