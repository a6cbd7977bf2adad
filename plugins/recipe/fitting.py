"""Gathering statistics from one shard, and merging all shards' statistics into state."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import Receipt
from shardmill.core.table import Shard
from shardmill.core.work import Work
from shardmill.plugins.kernels import buffers
from shardmill.plugins.ops.base import Context, GrowingOp, Statistic
from shardmill.plugins.recipe.engine import Batch, Engine, Treatment
from shardmill.plugins.recipe.graph import Node, Step
from shardmill.plugins.recipe.pieces import Piece, write_pieces
from shardmill.plugins.recipe.state import Fitted, save_step
from shardmill.plugins.table.rejects import Rejects
from shardmill.plugins.table.rows import Rows
from shardmill.plugins.table.source import map_rows

STATISTICS = "statistics.arrows"


@dataclass(frozen=True)
class Round:
    """One pass over the rows, for the steps that depend only on state that is known."""

    fitted: Fitted
    steps: tuple[Step, ...]
    treatment: Treatment
    # Not only the training rows.
    every_split: bool = False

    @cached_property
    def statistics(self) -> dict[str, tuple[Step, Statistic]]:
        """What to gather, once each, by a key that leaves out the thresholds applied later."""
        pairs = ((step, step.op.statistic()) for step in self.steps)
        return {statistic_key(step): (step, statistic) for step, statistic in pairs if statistic}

    @cached_property
    def upstream(self) -> list[str]:
        def steps_in(nodes: Sequence[Node]) -> set[str]:
            return {name for node in nodes for name in {node.step, *steps_in(node.inputs)} if name}

        return sorted(steps_in([node.inputs[0] for step in self.steps for node in step.nodes]))

    @cached_property
    def cache_identity(self) -> object:
        fitted = self.fitted
        reading = fitted.recipe.model_dump(exclude={"name", "features", "output", "shuffle"})
        known = [fitted.steps[name] for name in self.upstream]
        tables = {step.table for step in known}
        files = [f for name, f in fitted.files.items() if name in tables or "/join." in name]
        rows = self.treatment, self.every_split
        return reading, fitted.graph.checks, list(self.statistics), known, files, rows


def statistic_key(step: Step) -> str:
    return digest([[node.inputs for node in step.nodes], step.op.takes, step.op.statistic()])


class _Relay:
    """Lets threads pass each of several gates in the order of their blocks, one at a time."""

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


def gather(work: Work, shard: Shard, plan: Round) -> Receipt:
    """Blocks are parsed in parallel, and each collector sees them in input order."""
    fitted = plan.fitted
    engine = work.crew.shared(digest(plan), lambda: Engine(fitted, work.crew, plan.upstream))
    collectors = {key: statistic.collector() for key, (_, statistic) in plan.statistics.items()}
    turns = {block.first_row: turn for turn, block in enumerate(shard.blocks)}
    relay = _Relay(len(collectors))

    def observe(rows: Rows) -> Batch:
        batch = Batch(engine, rows, plan.treatment)
        if batch.splits is not None and not plan.every_split:
            batch.keep(batch.splits == 0)
        operands = [_operand(batch, step) for step, _ in plan.statistics.values()]
        batch.require_no_late_refusal()
        for gate, collector in enumerate(collectors.values()):
            if relay.wait(gate, turns[rows.raw.block.first_row]):
                collector.add(*operands[gate])
                relay.leave(gate)
        return batch

    rejects, rows = Rejects(plan.treatment.max_bad_rows), 0
    columns = fitted.graph.wanted(labelled=True).required
    for batch in map_rows(work, shard, fitted.recipe.input, columns, observe, relay.break_off):
        rejects.add(batch.rejects)
        rows += len(batch.rows)

    keys = list(collectors)
    tables = work.map(lambda key: collectors.pop(key).table(), keys)
    places = dict(zip(keys, write_pieces(work, STATISTICS, tables), strict=True))
    return work.receipt(rows, bad_rows=len(rejects), places=places)


def pieces_of(step: Step, gathered: Sequence[Receipt]) -> list[Piece]:
    """Each shard's statistic for a step, if it has one."""
    key = statistic_key(step)
    places = ((each, each.facts["places"].get(key)) for each in gathered)
    return [Piece(each.file(STATISTICS), *place) for each, place in places if place]


def _operand(batch: Batch, step: Step) -> tuple[pa.Array, Context]:
    """Columns that share a state are read row by row, so that blocks do not change the order."""
    operands = [batch.operand(node) for node in step.nodes]
    if len(operands) == 1:
        return operands[0][:2]
    row_numbers = np.concatenate([context.row_numbers for _, context, _ in operands])
    order = np.argsort(row_numbers, kind="stable")
    column = pa.concat_arrays([column.cast(pa.large_string()) for column, _, _ in operands])
    context = replace(operands[0][1], row_numbers=row_numbers[order], labels=None, in_fit=None)
    return buffers.take(column, order), context


def merge(
    work: Work, plan: Round, gathered: Sequence[Receipt], spare_ids: dict[str, int]
) -> Receipt:
    """Learn each step's state, or with `spare_ids`, grow the state that it has."""

    def learn(step: Step) -> dict[str, Any]:
        table = _merged(work, step, gathered)
        if step.name in spare_ids and isinstance(step.op, GrowingOp):
            work.crew.require_room(plan.fitted.bytes_of([step.name]))
            state = step.op.grow(plan.fitted.state(step.name), table, spare_ids[step.name])
        else:
            state = step.op.fit(table)
        work.advance(1 / len(plan.steps))
        return save_step(work, step.name, state)

    def size(step: Step) -> int:
        return sum(piece.size for piece in pieces_of(step, gathered[:1]))

    # The largest first, so that no core waits for it at the end.
    steps = sorted(plan.steps, key=size, reverse=True)
    learnt = dict(zip((step.name for step in steps), work.map(learn, steps), strict=True))
    return work.receipt(steps=learnt)


def _merged(work: Work, step: Step, gathered: Sequence[Receipt]) -> pa.Table | None:
    if not (statistic := step.op.statistic()):
        return None
    collector = statistic.collector()
    for piece in pieces_of(step, gathered):
        work.crew.check()
        table = piece.read(work.root)
        if len(gathered) == 1:
            return table
        collector.absorb(table)
    return collector.table()
