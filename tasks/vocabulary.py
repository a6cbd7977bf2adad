"""The stages that build and apply vocabularies too large for a worker, in hash partitions."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import Any, NamedTuple

from shardmill.core import memory
from shardmill.core.manifest import Receipt
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.recipe import fitting, partitions, ranking
from shardmill.engine.recipe.batch import Mode
from shardmill.engine.recipe.fitting import FitPhase
from shardmill.engine.recipe.pieces import Piece
from shardmill.engine.recipe.plan import Step
from shardmill.engine.recipe.state import Fitted
from shardmill.plugins.ops.categorify import Categorify
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import ShardTask, shard_task

# What a cluster's workers are taken to have when `memory` does not say.
ASSUMED_MEMORY = 4 * 10**9
# The most memory that hashing, summing and sorting take for each stored byte of tokens.
GROWTH = 8

Job = tuple[Any, ...]
# For each shard, a piece for each partition.
Scattered = list[list[Piece]]


class Done(NamedTuple):
    pieces: list[Piece]
    facts: dict[str, Any]


@shard_task("list")
def list_tokens(task: TaskContext, shard: Shard, phase: FitPhase) -> Receipt:
    return fitting.gather(task, shard, phase)


@shard_task("partition")
def scatter_counts(task: TaskContext, jobs: list[Job]) -> Receipt:
    return _do(task, partitions.scatter_counts, jobs)


@shard_task("merge")
def merge_partitions(task: TaskContext, jobs: list[Job]) -> Receipt:
    return _do(task, partitions.merge_partition, jobs)


@shard_task("rank")
def write_vocabularies(task: TaskContext, jobs: list[Job]) -> Receipt:
    steps = task.map(lambda job: (job[0], ranking.write_vocabulary(task, *job)), jobs)
    return task.receipt(steps=dict(steps))


@shard_task("partition")
def scatter_vocabulary(task: TaskContext, jobs: list[Job]) -> Receipt:
    return _do(task, partitions.scatter_vocabulary, jobs)


@shard_task("look-up")
def look_up(task: TaskContext, jobs: list[Job]) -> Receipt:
    return _do(task, partitions.look_up, jobs)


def whole_bytes(run: Run) -> int | None:
    """The stored bytes of tokens that a worker can have in hand. None if nothing bounds them."""
    if not run.memory and run.cluster_size is None:
        return None
    return memory.room(run.memory or ASSUMED_MEMORY, run.workers) // GROWTH


def build_large(run: Run, phase: FitPhase, gathered: Sequence[Receipt]) -> list[Receipt]:
    """Learn the vocabularies that one task could not merge. The receipts name their steps."""
    if not whole_bytes(run) or not gathered:
        return []
    ops = {step.name: step.op for step in phase.steps if isinstance(step.op, Categorify)}
    counts = {s.name: fitting.pieces_of(s, gathered) for s in phase.steps if s.name in ops}
    sizes = {name: _partitions(run, sum(p.size for p in found)) for name, found in counts.items()}
    scattered = _scatter(run, counts, {name: size for name, size in sizes.items() if size > 1})
    if not phase.fitted.recipe.split:  # then these are also all the tokens to encode
        run.kept |= {f"counts {name}": found for name, found in counts.items()}
        run.kept |= {f"scattered {name}": found for name, found in scattered.items()}

    jobs: dict[str, list[Job]] = {}
    for name, shards in scattered.items():
        piece_rows = max(ranking.POOL_ROWS // sizes[name], 1)
        jobs[name] = [(ops[name], column, piece_rows) for column in zip(*shards, strict=True)]
    ranks: list[Job] = []
    for name, runs in _spread(run, merge_partitions, jobs).items():
        tallies = (sum(each.facts[fact] for each in runs) for fact in ("missing", "values"))
        ranks.append((name, ops[name], [each.pieces for each in runs], *tallies))
    groups = (ranks[at : at + run.workers] for at in range(0, len(ranks), run.workers))
    return run.all(write_vocabularies.on(group[0][0], group) for group in groups)


def for_each_shard(run: Run, shards: Sequence[Shard], fitted: Fitted, mode: Mode) -> list[Fitted]:
    """The state to encode each shard with: of a large vocabulary, only that shard's tokens."""
    if not shards or not (steps := _too_large_to_load(run, fitted)):
        return [fitted] * len(shards)
    files = {step.name: fitted.files[fitted.steps[step.name].table or ""] for step in steps}
    counts = {name: run.kept.get(f"counts {name}") for name in files}
    if unlisted := tuple(step for step in steps if not counts[step.name]):
        phase = FitPhase(fitted, unlisted, mode, every_split=True)
        listed = run.all(list_tokens.on(shard.name, shard, phase) for shard in shards)
        counts |= {step.name: fitting.pieces_of(step, listed) for step in unlisted}
    asked = {name: found for name in files if (found := run.kept.get(f"scattered {name}"))}
    sizes = {
        name: _partitions(run, file.bytes) for name, file in files.items() if name not in asked
    }
    asked |= _scatter(run, counts, sizes)  # type: ignore[arg-type]

    sizes = {name: len(asked[name][0]) for name in files}
    shares = {name: [(files[name], at, size) for at in range(size)] for name, size in sizes.items()}
    jobs: dict[str, list[Job]] = {}
    for name, parts in _spread(run, scatter_vocabulary, shares).items():
        known = zip(*(part.pieces for part in parts), strict=True)
        jobs[name] = list(zip(known, zip(*asked[name], strict=True), strict=True))
    answers = _spread(run, look_up, jobs).items()
    return [
        replace(
            fitted,
            vocabulary_slices={name: [p.pieces[at] for p in parts] for name, parts in answers},
        )
        for at in range(len(shards))
    ]


def _too_large_to_load(run: Run, fitted: Fitted) -> list[Step]:
    if not (limit := whole_bytes(run)):
        return []
    steps = [step for step in fitted.plan.steps.values() if isinstance(step.op, Categorify)]
    steps.sort(key=lambda step: fitted.bytes_of([step.name]))
    totals = accumulate(fitted.bytes_of([step.name]) for step in steps)
    return [step for step, total in zip(steps, totals, strict=True) if total > limit]


def _partitions(run: Run, size: int) -> int:
    """A task works on one partition with each of its threads."""
    return math.ceil(size * run.workers / (whole_bytes(run) or math.inf))


def _scatter(
    run: Run, counts: Mapping[str, Sequence[Piece]], sizes: Mapping[str, int]
) -> dict[str, Scattered]:
    by_shard = enumerate(zip(*(counts[name] for name in sizes), strict=True))
    receipts = run.all(
        scatter_counts.on(f"shard {at + 1}", [(at, list(zip(own, sizes.values(), strict=True)))])
        for at, own in by_shard
    )
    shards = [iter(_done(receipt)[0].pieces) for receipt in receipts]
    return {name: [list(islice(own, size)) for own in shards] for name, size in sizes.items()}


def _spread(
    run: Run, task: ShardTask[[list[Job]]], jobs: Mapping[str, Sequence[Job]]
) -> dict[str, list[Done]]:
    """Each vocabulary's jobs, in tasks of as many as a task has threads."""
    labelled = [(f"{name} {at}", job) for name in jobs for at, job in enumerate(jobs[name], 1)]
    groups = (labelled[at : at + run.workers] for at in range(0, len(labelled), run.workers))
    receipts = run.all(task.on(group[0][0], [job for _, job in group]) for group in groups)
    done = (each for receipt in receipts for each in _done(receipt))
    return {name: list(islice(done, len(jobs[name]))) for name in jobs}


def _do(task: TaskContext, function: Callable[..., dict[str, Any]], jobs: Sequence[Job]) -> Receipt:
    facts = task.map(lambda at: function(task, f"{at}.arrows", *jobs[at]), range(len(jobs)))
    return task.receipt(jobs=list(facts))


def _done(receipt: Receipt) -> list[Done]:
    return [
        Done([Piece(receipt.file(f"{at}.arrows"), *place) for place in facts["places"]], facts)
        for at, facts in enumerate(receipt.facts["jobs"])
    ]
