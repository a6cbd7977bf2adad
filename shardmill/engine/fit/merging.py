"""Merging all shards' statistics into state."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import ByteRange, Span, write_tables
from shardmill.engine.fit.fitting import STATISTICS, FitPhase, FitResult
from shardmill.engine.fit.growth import GrowthPolicy
from shardmill.engine.parse_cache import PARSE_CACHE, ParseCache, is_coded
from shardmill.engine.state import StateResult, StoredStep, save_step
from shardmill.kernels.buffers import Array, column_of
from shardmill.plan.plan import Step
from shardmill.recipe.op import GrowingOp
from shardmill.recipe.vocabulary import VocabularyOp
from shardmill.storage import store

IDS = "ids.arrows"


class MergeResult(StateResult):
    """Fitted steps, and by step where the ids of each shard's codes lie, for its parse cache."""

    ids: dict[str, list[Span]]


def merge(
    task: TaskContext,
    phase: FitPhase,
    settings: object,
    gathered: Sequence[FitResult],
    growth: GrowthPolicy | None,
) -> MergeResult:
    """Fit each step's state, or with `growth`, grow the state that it has.

    `settings` is what the result depends on and the gathering does not, for the cache key.
    """
    has_parse_cache = any(result.cached_blocks for result in gathered)

    def fit(step: Step) -> tuple[StoredStep, list[Array]]:
        """Give the state, and the ids of each shard's codes if there is a use for them."""
        wants_ids = has_parse_cache and is_coded(step)
        table, codes = _merged(task, step, gathered, wants_ids)
        by_shard = []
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
        elif wants_ids and isinstance(step.op, VocabularyOp):
            state, ids = step.op.fit_with_ids(table)
            ids = ids.astype("uint32")
            by_shard = [ids.take(own, out=own) for own in codes] or [ids]
        else:
            state = step.op.fit(table)
        task.advance(1 / len(phase.steps))
        return save_step(task, step.name, state), by_shard

    # The largest first, so that no core waits for it at the end.
    steps = sorted(phase.steps, key=lambda step: statistic_bytes(step, gathered[:1]), reverse=True)
    fitted: dict[str, StoredStep] = {}
    owners: list[str] = []

    def ids_of_codes() -> Iterator[pa.Table]:
        for step, (stored, by_shard) in zip(steps, task.map(fit, steps), strict=True):
            fitted[step.name] = stored
            owners.extend([step.name] * len(by_shard))
            yield from (pa.Table.from_arrays([column_of(ids)], ["id"]) for ids in by_shard)

    spans: dict[str, list[Span]] = {}
    for at, span in enumerate(write_tables(task, IDS, ids_of_codes())):
        spans.setdefault(owners[at], []).append(span)
    return MergeResult(steps=fitted, ids=spans)


def statistic_bytes(step: Step, gathered: Sequence[FitResult]) -> int:
    """The stored size of what was gathered for a step."""
    return sum(each.statistic(step).size for each in gathered if step.statistic_key in each.spans)


def parse_caches(
    root: str, gathered: Sequence[FitResult], merged: Sequence[MergeResult]
) -> dict[int, ParseCache]:
    """The parse caches that were made, by the place of their fit task."""
    caches = {}
    for at, result in enumerate(gathered):
        if result.cached_blocks:
            ids = {
                name: ByteRange(each.file(IDS), *spans[at])
                for each in merged
                for name, spans in each.ids.items()
            }
            folder = store.parent(result.file(STATISTICS).uri(root))
            caches[at] = ParseCache(store.join(folder, PARSE_CACHE), result.cached_blocks, ids)
    return caches


def _merged(
    task: TaskContext, step: Step, gathered: Sequence[FitResult], wants_codes: bool
) -> tuple[pa.Table | None, list[Array]]:
    """The whole statistic, and if there are several shards, where each one's rows lie in it."""
    if not (statistic := step.op.statistic()):
        return None, []
    collector, codes = statistic.collector(), []
    for result in gathered:
        task.pool.check()
        table = result.statistic(step).read(task.root)
        if len(gathered) == 1:
            return table, []
        if (found := collector.absorb(table)) is not None and wants_codes:
            codes.append(found)
    return collector.table(), codes
