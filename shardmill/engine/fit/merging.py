"""Merging all shards' statistics into state."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.task_context import TaskContext
from shardmill.engine.blocks.ids import ids_name
from shardmill.engine.blocks.store import Part
from shardmill.engine.fit.code_counts import ids_part, places_name, uncounted_in
from shardmill.engine.fit.fitting import STATISTICS, FitPhase, FitResult
from shardmill.engine.fit.growth import GrowthPolicy
from shardmill.engine.state import StateResult, StoredStep, save_step
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import Step
from shardmill.recipe.op import Collector, GrowingOp, State
from shardmill.recipe.statistics.tokens import TokenSums
from shardmill.recipe.vocabulary import VocabularyOp, gives_table_ids


def merge(
    task: TaskContext,
    phase: FitPhase,
    settings: object,
    gathered: Sequence[FitResult],
    growth: GrowthPolicy | None,
) -> StateResult:
    """Fit each step's state, or with `growth`, grow the state that it has.

    `settings` is what the result depends on and the gathering does not, for the cache key.
    """
    blocks = phase.mode.store
    places = [
        blocks.open(places_name(each.file(STATISTICS))) if blocks else None for each in gathered
    ]

    def fit(step: Step) -> StoredStep:
        table, rows, collector = _merged(task, step, [each for each in gathered if each.has(step)])
        if growth and isinstance(step.op, GrowingOp):
            task.pool.require_room(phase.fitted.bytes_of([step.name]))
            state, supply = (
                phase.fitted.state(step.name),
                growth.supply(task, phase.fitted, step.name),
            )
            if isinstance(step.op, VocabularyOp):
                state = step.op.take_in(state, table, supply)
            else:
                state = step.op.grow(state, table, supply.spare)
        elif blocks and gives_table_ids(step.op) and any(counted := counted_parts(step)):
            state, ids = step.op.fit_with_ids(table)
            ids = ids.astype(np.uint32)
            with blocks.create(ids_name(step.name), 4 * sum(map(len, rows or [ids]))) as add:
                for at, read in enumerate(counted):
                    if read:
                        part, own = read(), ids.take(rows[at]) if rows else ids
                        others = _ids_of(uncounted_in(part), step.op, state, collector, ids)
                        add(part.facts, ids_part(part, own, others))
        else:
            state = step.op.fit(table)
        task.advance(1 / len(phase.steps))
        earlier = phase.fitted.steps.get(step.name) if growth else None
        stored = save_step(task, step.name, state)
        return stored.model_copy(update={"publication": earlier.publication}) if earlier else stored

    def counted_parts(step: Step) -> list[Callable[[], Part] | None]:
        pairs = zip(gathered, places, strict=True)
        return [
            own.get(step.statistic_key) if own else None for each, own in pairs if each.has(step)
        ]

    # The largest first, so that no core waits for it at the end.
    steps = sorted(phase.steps, key=lambda step: statistic_bytes(step, gathered[:1]), reverse=True)
    fitted = zip(steps, task.map(fit, steps), strict=True)
    return StateResult(steps={step.name: stored for step, stored in fitted})


def statistic_bytes(step: Step, gathered: Sequence[FitResult]) -> int:
    """The stored size of what was gathered for a step."""
    return sum(each.statistic(step).size for each in gathered if each.has(step))


def _merged(
    task: TaskContext, step: Step, gathered: Sequence[FitResult]
) -> tuple[pa.Table | None, list[Array], Collector | None]:
    """The whole statistic. Of several shards' tokens, also their rows in it, and its collector."""
    if not (statistic := step.op.statistic()):
        return None, [], None
    collector, rows = statistic.collector(), []
    for result in gathered:
        task.pool.check()
        table = result.statistic(step).read(task.root)
        if len(gathered) == 1:
            return table, [], None
        if (found := collector.absorb(table)) is not None:
            rows.append(found)
    return collector.table(), rows, collector


def _ids_of(
    tokens: pa.Array, op: VocabularyOp, state: State, merged: Collector | None, ids: Array
) -> Array:
    """The ids of tokens that one shard has not counted, though another may have."""
    found = np.full(len(tokens), -1)
    if len(tokens) and isinstance(merged, TokenSums):
        rows = merged.find(tokens)
        found[rows >= 0] = ids[rows[rows >= 0]]
    return op.with_other_ids(found, tokens, state).astype(np.uint32)
