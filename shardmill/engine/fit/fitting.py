"""Gathering statistics from input shards."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.gates import Turn
from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.batch import Batch
from shardmill.engine.engine import Engine
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.exchange import ByteRange, Span, write_tables
from shardmill.engine.fit.code_counts import CodeCounts, places_name
from shardmill.engine.passes import Pass
from shardmill.engine.run_mode import RunMode
from shardmill.engine.small_files import together_or_apart
from shardmill.engine.state import Fitted
from shardmill.kernels import buffers
from shardmill.kernels.token_table import TokenTable
from shardmill.plan.plan import Step
from shardmill.plan.readings import counts_codes
from shardmill.recipe.op import Collector, Context, Statistic
from shardmill.storage import in_memory
from shardmill.tables.rejects import Rejects
from shardmill.tables.rows import Reject, Rows
from shardmill.tables.types import Kind

STATISTICS = "statistics.arrows"


@dataclass(frozen=True)
class FitPhase:
    """One pass over the rows, for the steps that depend only on state that is known."""

    fitted: Fitted
    steps: tuple[Step, ...]
    mode: RunMode
    # Not only the training rows.
    every_split: bool = False

    @cached_property
    def statistics(self) -> dict[str, tuple[Step, Statistic]]:
        """What to gather, once each, by its key."""
        pairs = ((step, step.op.statistic()) for step in self.steps if step.nodes)
        return {step.statistic_key: (step, statistic) for step, statistic in pairs if statistic}

    @cached_property
    def upstream(self) -> list[str]:
        """The fitted steps that this phase's inputs pass through."""
        nodes = (node.inputs[0] for step in self.steps for node in step.nodes)
        return sorted({name for node in nodes for name in node.steps})

    @cached_property
    def cache_identity(self) -> object:
        fitted = self.fitted
        reading = fitted.recipe.model_dump(exclude={"name", "features", "output", "shuffle"})
        known = [fitted.steps[name] for name in self.upstream]
        tables = {step.table for step in known}
        files = [f for name, f in fitted.files.items() if name in tables] + fitted.row_tables
        rows = self.mode, self.every_split
        parts = (
            reading,
            fitted.plan.schema.model_dump(exclude={"shapes", "decimal"}),
            fitted.plan.rules,
            fitted.plan.checks,
            fitted.plan.float32_sources,
            list(self.statistics),
            known,
            files,
            rows,
        )
        return digest(parts)


class FitResult(TaskResult):
    """Where some input shards' statistics lie, by key."""

    bad_rows: int
    spans: dict[str, Span]

    def has(self, step: Step) -> bool:
        """Whether anything was gathered for a step. One log's rows may not reach it."""
        return step.statistic_key in self.spans

    def statistic(self, step: Step) -> ByteRange:
        """The table that was gathered for a step."""
        return ByteRange(self.file(STATISTICS), *self.spans[step.statistic_key])


def gather(task: TaskContext, shards: Sequence[Shard], phase: FitPhase) -> FitResult:
    """Gather a phase's statistics from one input shard, or from several small ones together."""
    recipe = phase.fitted.recipe
    return together_or_apart(shards, recipe, phase.mode, lambda own: _gather(task, own, phase))


def _gather(task: TaskContext, shards: Sequence[Shard], phase: FitPhase) -> FitResult:
    plan, statistics = phase.fitted.plan, phase.statistics
    engine, spare_tables, spare_collectors = task.pool.shared(
        digest(phase), lambda: _Shared(Engine(phase.fitted, task.pool, phase.upstream), [], [])
    )
    most_rows = math.inf if plan.recipe.explode else sum(shard.rows for shard in shards)
    with task.pool.turn_for(len(shards[0].blocks)):
        with Pass(task, shards, plan, phase.mode, gates=len(statistics), spare=spare_tables) as own:
            by_code = {
                key: CodeCounts(step, most_rows)
                for key, (step, _) in statistics.items()
                if own.has_codes and counts_codes(plan, step)
            }
            # Those of an earlier shard have the right size, in pages that are already mapped.
            cleared: dict[str, Collector] = {}
            with suppress(IndexError):
                cleared = spare_collectors.pop()
            collectors = {
                key: cleared.get(key) or statistic.collector()
                for key, (_, statistic) in statistics.items()
                if key not in by_code
            }
            totals = [_collect(own, shard, phase, engine, collectors, by_code) for shard in shards]
        results = task.map(lambda each: each.result(engine, own.dictionaries), by_code.values())
        counted = dict(zip(by_code, results, strict=True))
        tables = chain(
            (each.table for each in counted.values()),
            task.map(lambda collector: collector.table(), collectors.values()),
        )
        places = write_tables(task, STATISTICS, tables)
        if counted and phase.mode.store:
            parts = {key: each.to_part(own.name) for key, each in counted.items()}
            phase.mode.store.write(places_name(task.file(STATISTICS)), parts)
        if not in_memory.holds(task.root):  # where the tables still use the collectors' memory
            spare_collectors.append({key: each for key, each in collectors.items() if each.clear()})
    rows, bad_rows = map(sum, zip(*totals, strict=True))
    spans = dict(zip([*counted, *collectors], places, strict=True))
    return FitResult(rows=rows, bad_rows=bad_rows, spans=spans)


class _Shared(NamedTuple):
    """What the tasks of one phase share in one process."""

    engine: Engine
    spare_tables: list[dict[str, TokenTable]]
    spare_collectors: list[dict[str, Collector]]


def _collect(
    rows_pass: Pass,
    shard: Shard,
    phase: FitPhase,
    engine: Engine,
    collectors: dict[str, Collector],
    by_code: dict[str, CodeCounts],
) -> tuple[int, int]:
    """Give a shard's good rows and bad rows. Collectors see blocks in order."""

    def observe(rows: Rows, turn: Turn) -> tuple[int, list[Reject]]:
        batch = batch_of(engine, shard, rows, phase.mode)
        if batch.splits is not None and not phase.every_split:
            batch.keep(batch.splits == 0)
        additions = [counts.prepare(batch) for counts in by_code.values()]
        for key, collector in collectors.items():
            additions.append(partial(collector.add, *_operand(batch, phase.statistics[key][0])))
        batch.require_no_late_refusal()
        for add in additions:
            with turn:
                add()
        return len(rows), batch.rejects

    rejects, total = Rejects(phase.mode.max_bad_rows), 0
    for rows, bad_rows in rows_pass.map_in_turn(shard, observe):
        rejects.add(bad_rows)
        total += rows
    return total, len(rejects)


def _operand(batch: Batch, step: Step) -> tuple[pa.Array, Context]:
    """Columns that share a state are read row by row, so that blocks do not change the order."""
    operands = [batch.operand(node) for node in step.nodes]
    if len(operands) == 1:
        return operands[0]
    row_numbers = np.concatenate([context.row_numbers for _, context in operands])
    order = np.argsort(row_numbers, kind="stable")
    kind = pa.large_string() if step.op.takes is Kind.TEXT else operands[0][0].type
    column = pa.concat_arrays([column.cast(kind) for column, _ in operands])
    context = replace(operands[0][1], row_numbers=row_numbers[order], labels=None, in_fit=None)
    return buffers.take(column, order), context
