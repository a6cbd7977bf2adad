"""The stages that build and apply vocabularies too large for a worker, in hash partitions."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

from shardmill.core import memory
from shardmill.core.grouping import sharing_tasks
from shardmill.core.table import Shard
from shardmill.engine.exchange import ByteRange, Scattered, gather
from shardmill.engine.fit import fitting, partitions
from shardmill.engine.fit.fitting import FitPhase, FitResult
from shardmill.engine.run_mode import RunMode
from shardmill.engine.shard_groups import ShardGroup, groups_among
from shardmill.engine.state import Fitted, StateResult
from shardmill.plan.plan import Step
from shardmill.recipe.model import Recipe, looks_across_rows
from shardmill.recipe.vocabulary import VocabularyOp, gives_table_ids
from shardmill.stages.run import Run
from shardmill.stages.task import ShardTask, shard_task

# What a cluster's workers are taken to have when `memory` does not say.
ASSUMED_MEMORY = 4 * 10**9
# The most memory that hashing, summing and sorting take for each stored byte of tokens.
GROWTH = 8

list_tokens = shard_task("list")(fitting.gather)
scatter_counts = shard_task("partition")(partitions.scatter_counts)
merge_partition = shard_task("merge")(partitions.merge_partition)
write_vocabulary = shard_task("rank")(partitions.write_vocabulary)
scatter_vocabulary = shard_task("partition")(partitions.scatter_vocabulary)
look_up = shard_task("look-up")(partitions.look_up)


@dataclass(frozen=True)
class FitArtifacts:
    """What a write of the same shards can reuse of a fit, for each of `task_shards`."""

    # By step, the tokens to encode, whole and in partitions.
    tokens: dict[str, list[ByteRange]] = field(default_factory=dict)
    scattered: dict[str, list[Scattered]] = field(default_factory=dict)

    def merge(self, later: "FitArtifacts") -> "FitArtifacts":
        """Add those of a later fit phase."""
        return FitArtifacts(self.tokens | later.tokens, self.scattered | later.scattered)


def task_shards(shards: Sequence[Shard]) -> list[list[Shard]]:
    """The input shards of each task of a recipe. Small files share statistics and a profile."""
    return sharing_tasks(shards, lambda shard: shard.file.size)


def shard_groups(run: Run, shards: Sequence[Shard], recipe: Recipe) -> dict[str, ShardGroup]:
    """By a shard's name, the group with which it is fitted, if it has one."""
    # These have a pass before the fit, which leaves each shard in the block store on its own.
    is_read_before = looks_across_rows(recipe) or (recipe.split and recipe.split.latest)
    # A cluster needs many tasks, and under a bound on memory, shards are small for a reason.
    return (
        {} if is_read_before or whole_bytes(run) is not None else groups_among(task_shards(shards))
    )


def gather_from(
    run: Run,
    task: ShardTask[[Sequence[Shard], FitPhase], FitResult],
    shards: Sequence[Shard],
    phase: FitPhase,
) -> list[FitResult]:
    """Run a stage that gathers a phase's statistics."""
    groups, tasks = shard_groups(run, shards, phase.fitted.recipe), []
    for own in task_shards(shards):
        if not (group := groups.get(own[0].name)):
            tasks.append(own)
        elif own[0] is group.shards[0]:
            tasks.append([group.whole])
    return run.all(task.on([s.name for s in own], own, phase).over(own) for own in tasks)


def whole_bytes(run: Run) -> int | None:
    """The stored bytes of tokens that a worker can have in hand. None if nothing bounds them."""
    if not run.runner.memory and run.runner.cluster_size is None:
        return None
    return memory.room(run.runner.memory or ASSUMED_MEMORY, run.runner.pool.workers) // GROWTH


def build_large(
    run: Run, phase: FitPhase, gathered: Sequence[FitResult]
) -> tuple[list[StateResult], FitArtifacts]:
    """Fit the vocabularies that one task could not merge."""
    if not whole_bytes(run) or not gathered:
        return [], FitArtifacts()
    ops = {step.name: step.op for step in phase.steps if isinstance(step.op, VocabularyOp)}
    counts = _tables([step for step in phase.steps if step.name in ops], gathered)
    sizes = {name: _partitions(run, sum(each.size for each in counts[name])) for name in counts}
    scattered = _scatter(run, counts, {name: size for name, size in sizes.items() if size > 1})
    filled = {name: [each for each in gather(scattered[name]) if each.rows] for name in scattered}
    merges = (
        merge_partition.on(f"{name} {number}", ops[name], partition, sizes[name])
        for name in filled
        for number, partition in enumerate(filled[name], 1)
    )
    runs = iter(run.all(merges, single_threaded=True))
    ranks = (
        write_vocabulary.on(name, name, ops[name], [next(runs) for _ in filled[name]])
        for name in filled
    )
    # Without a split, the tokens that were counted are also all the tokens to encode.
    artifacts = FitArtifacts() if phase.fitted.recipe.split else FitArtifacts(counts, scattered)
    return run.all(ranks, single_threaded=True), artifacts


def for_each_task(
    run: Run, shards: Sequence[Shard], fitted: Fitted, mode: RunMode, artifacts: FitArtifacts
) -> list[Fitted]:
    """The state for each of `task_shards`: of a large vocabulary, only the slice that it needs."""
    tasks = len(task_shards(shards))
    if not shards or not (steps := _too_large_to_load(run, fitted)):
        return [fitted] * tasks
    files = {step.name: fitted.files[fitted.steps[step.name].table or ""] for step in steps}
    tokens = dict(artifacts.tokens)
    if unlisted := tuple(step for step in steps if step.name not in tokens):
        phase = FitPhase(fitted, unlisted, mode, every_split=True)
        tokens |= _tables(unlisted, gather_from(run, list_tokens, shards, phase))
    unscattered = [name for name in files if name not in artifacts.scattered]
    sizes = {name: _partitions(run, files[name].bytes) for name in unscattered}
    asked = artifacts.scattered | _scatter(run, tokens, sizes)

    sizes = {name: asked[name][0].partitions for name in files}
    scatters = (
        scatter_vocabulary.on(f"{name} {share + 1}", name, files[name], share, size)
        for name, size in sizes.items()
        for share in range(size)
    )
    shares, calls = run.all(scatters, single_threaded=True), []
    for name in files:
        known = gather([share.steps[name] for share in shares if name in share.steps])
        by_task = [gather([own]) for own in asked[name]]
        for at, partition in enumerate(known):
            calls.append(look_up.on(f"{name} {at + 1}", partition, [own[at] for own in by_task]))
    results = iter(run.all(calls, single_threaded=True))
    answers = {name: [next(results) for _ in range(size)] for name, size in sizes.items()}
    slices = ({n: [each.table(at) for each in answers[n]] for n in answers} for at in range(tasks))
    return [replace(fitted, vocabulary_slices=own) for own in slices]


def _too_large_to_load(run: Run, fitted: Fitted) -> list[Step]:
    if not (limit := whole_bytes(run)):
        return []
    steps = [step for step in fitted.plan.steps.values() if gives_table_ids(step.op) and step.nodes]
    steps.sort(key=lambda step: fitted.bytes_of([step.name]))
    totals = accumulate(fitted.bytes_of([step.name]) for step in steps)
    return [step for step, total in zip(steps, totals, strict=True) if total > limit]


def _partitions(run: Run, size: int) -> int:
    """A task works on one partition with each of its threads."""
    return math.ceil(size * run.runner.pool.workers / (whole_bytes(run) or math.inf))


def _tables(steps: Sequence[Step], gathered: Sequence[FitResult]) -> dict[str, list[ByteRange]]:
    return {step.name: [each.statistic(step) for each in gathered] for step in steps}


def _scatter(
    run: Run, counts: Mapping[str, Sequence[ByteRange]], sizes: Mapping[str, int]
) -> dict[str, list[Scattered]]:
    """Scatter each task's counts of the steps in `sizes`, into so many partitions."""
    tasks = max((len(counts[name]) for name in sizes), default=0)
    results = run.all(
        scatter_counts.on(f"shard {at + 1}", at, {n: (counts[n][at], sizes[n]) for n in sizes})
        for at in range(tasks)
    )
    return {name: [result.steps[name] for result in results] for name in sizes}
