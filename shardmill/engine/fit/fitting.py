"""Gathering statistics from input shards."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine import parse_cache
from shardmill.engine.batch import Batch, Engine, RunMode
from shardmill.engine.events.annotations import batch_of
from shardmill.engine.exchange import ByteRange, Span, write_tables
from shardmill.engine.state import Fitted
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import Step
from shardmill.recipe.op import Collector, Context, Statistic
from shardmill.storage import in_memory
from shardmill.tables.rejects import Rejects
from shardmill.tables.rows import Reject, Rows
from shardmill.tables.scanning import map_rows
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
    # Keep what is parsed for the write pass. No result depends on this.
    caches_parsing: bool = False

    @cached_property
    def statistics(self) -> dict[str, tuple[Step, Statistic]]:
        """What to gather, once each, by its key."""
        pairs = ((step, step.op.statistic()) for step in self.steps)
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
        return (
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


class FitResult(TaskResult):
    """Where some input shards' statistics lie, by key, and the blocks of their parse cache."""

    bad_rows: int
    spans: dict[str, Span]
    cached_blocks: list[parse_cache.CachedBlock]

    def statistic(self, step: Step) -> ByteRange:
        """The table that was gathered for a step."""
        return ByteRange(self.file(STATISTICS), *self.spans[step.statistic_key])


class _Sequencer:
    """Gates that threads pass in the order of their blocks, one at a time."""

    def __init__(self, gates: int) -> None:
        self._passed = [0] * gates
        self._changed = threading.Condition()
        self._broken = False

    def wait(self, gate: int, turn: int) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._passed[gate] == turn or self._broken)
            return not self._broken

    def leave(self, gate: int) -> None:
        with self._changed:
            self._passed[gate] += 1
            self._changed.notify_all()

    def break_off(self) -> None:
        with self._changed:
            self._broken = True
            self._changed.notify_all()


def gather(task: TaskContext, shards: Sequence[Shard], phase: FitPhase) -> FitResult:
    """Gather a phase's statistics from one input shard, or from several small ones together."""
    engine, spare = task.pool.shared(
        digest(phase),
        lambda: (Engine(phase.fitted, task.pool, phase.upstream), list[dict[str, Collector]]()),
    )
    with task.pool.turn_for(len(shards[0].blocks)):
        # Those of an earlier shard have the right size, in pages that are already mapped.
        cleared: dict[str, Collector] = {}
        with suppress(IndexError):
            cleared = spare.pop()
        collectors = {
            key: cleared.get(key) or statistic.collector()
            for key, (_, statistic) in phase.statistics.items()
        }
        own = replace(phase, caches_parsing=False) if len(shards) > 1 else phase
        rows, bad_rows, cached = zip(
            *(_collect(task, shard, own, engine, collectors) for shard in shards), strict=True
        )
        tables = task.map(lambda collector: collector.table(), collectors.values())
        spans = dict(zip(collectors, write_tables(task, STATISTICS, tables), strict=True))
        if not in_memory.holds(task.root):  # where the tables still use the collectors' memory
            spare.append({key: each for key, each in collectors.items() if each.clear()})
    return FitResult(rows=sum(rows), bad_rows=sum(bad_rows), spans=spans, cached_blocks=cached[0])


def _collect(
    task: TaskContext,
    shard: Shard,
    phase: FitPhase,
    engine: Engine,
    collectors: dict[str, Collector],
) -> tuple[int, int, list[parse_cache.CachedBlock]]:
    """Give a shard's good rows, bad rows and cached blocks. Collectors see blocks in order."""
    plan = phase.fitted.plan
    turns = {block.first_row: turn for turn, block in enumerate(shard.blocks)}
    sequencer = _Sequencer(len(collectors))

    def observe(rows: Rows) -> tuple[int, list[Reject], parse_cache.Packed | None]:
        batch = batch_of(engine, shard, rows, phase.mode)
        if batch.splits is not None and not phase.every_split:
            batch.keep(batch.splits == 0)
        operands = {key: _operand(batch, step) for key, (step, _) in phase.statistics.items()}
        batch.require_no_late_refusal()
        packer = parse_cache.Packer(batch, plan) if phase.caches_parsing else None
        for gate, (key, (column, context, offsets)) in enumerate(operands.items()):
            if not sequencer.wait(gate, turns[rows.raw.block.first_row]):
                return len(rows), batch.rejects, None
            codes = collectors[key].add(column, context)
            sequencer.leave(gate)
            if packer and codes is not None:
                packer.add_codes(phase.statistics[key][0], codes, offsets)
        return len(rows), batch.rejects, packer.packed(task) if packer else None

    rejects, total, cached = Rejects(phase.mode.max_bad_rows), 0, []
    columns = plan.wanted(labelled=True).required
    blocks = map_rows(task, shard, plan.recipe.input, columns, observe, sequencer.break_off)
    with parse_cache.appending(task) if phase.caches_parsing else nullcontext() as append:
        for rows, bad_rows, packed in blocks:
            rejects.add(bad_rows)
            total += rows
            if append and packed:
                cached.append(append(packed))
    return total, len(rejects), cached


def _operand(batch: Batch, step: Step) -> tuple[pa.Array, Context, Array | None]:
    """Columns that share a state are read row by row, so that blocks do not change the order."""
    operands = [batch.operand(node) for node in step.nodes]
    if len(operands) == 1:
        return operands[0]
    row_numbers = np.concatenate([context.row_numbers for _, context, _ in operands])
    order = np.argsort(row_numbers, kind="stable")
    kind = pa.large_string() if step.op.takes is Kind.TEXT else operands[0][0].type
    column = pa.concat_arrays([column.cast(kind) for column, _, _ in operands])
    context = replace(operands[0][1], row_numbers=row_numbers[order], labels=None, in_fit=None)
    return buffers.take(column, order), context, None
