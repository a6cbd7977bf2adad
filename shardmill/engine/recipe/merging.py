"""Merging all shards' statistics into state."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardmill.core import store
from shardmill.core.manifest import Receipt
from shardmill.core.task_context import TaskContext
from shardmill.engine.op import GrowingOp
from shardmill.engine.recipe.fitting import STATISTICS, FitPhase, pieces_of
from shardmill.engine.recipe.parse_cache import SPOOL, ParseCache, Place, is_coded
from shardmill.engine.recipe.pieces import Piece, write_pieces
from shardmill.engine.recipe.plan import Step
from shardmill.engine.recipe.state import save_step
from shardmill.kernels.buffers import Array, column_of
from shardmill.plugins.ops.categorify import Categorify

IDS = "ids.arrows"


def merge(
    task: TaskContext, phase: FitPhase, gathered: Sequence[Receipt], spare_ids: dict[str, int]
) -> Receipt:
    """Learn each step's state, or with `spare_ids`, grow the state that it has."""
    are_spooled = any(receipt.facts["spooled"] for receipt in gathered)

    def learn(step: Step) -> tuple[dict[str, Any], list[Array]]:
        """With the ids of each shard's codes, if there is a use for them."""
        wants_ids = are_spooled and is_coded(step)
        table, codes = _merged(task, step, gathered, wants_ids)
        by_shard = []
        if step.name in spare_ids and isinstance(step.op, GrowingOp):
            task.pool.require_room(phase.fitted.bytes_of([step.name]))
            state = step.op.grow(phase.fitted.state(step.name), table, spare_ids[step.name])
        elif wants_ids and isinstance(step.op, Categorify):
            state, ids = step.op.fit_with_ids(table)
            ids = ids.astype("uint32")
            by_shard = [ids.take(own, out=own) for own in codes] or [ids]
        else:
            state = step.op.fit(table)
        task.advance(1 / len(phase.steps))
        return save_step(task, step.name, state), by_shard

    def size(step: Step) -> int:
        return sum(piece.size for piece in pieces_of(step, gathered[:1]))

    # The largest first, so that no core waits for it at the end.
    steps = sorted(phase.steps, key=size, reverse=True)
    learnt: dict[str, Any] = {}
    owners: list[str] = []

    def ids_of_codes() -> Iterator[pa.Table]:
        for step, (stored, by_shard) in zip(steps, task.map(learn, steps), strict=True):
            learnt[step.name] = stored
            owners.extend([step.name] * len(by_shard))
            yield from (pa.Table.from_arrays([column_of(ids)], ["id"]) for ids in by_shard)

    places: dict[str, list[tuple[int, int]]] = {}
    for at, place in enumerate(write_pieces(task, IDS, ids_of_codes())):
        places.setdefault(owners[at], []).append(place)
    return task.receipt(steps=learnt, ids=places)


def spools_of(
    root: str, gathered: Sequence[Receipt], merged: Sequence[Receipt]
) -> list[ParseCache]:
    """Each shard's spool, which may never have been made or be gone."""
    ids = {
        name: [Piece(receipt.file(IDS), *place) for place in places]
        for receipt in merged
        for name, places in receipt.facts["ids"].items()
    }
    return [
        ParseCache(
            store.join(store.parent(receipt.file(STATISTICS).uri(root)), SPOOL),
            [Place(*place) for place in receipt.facts["spooled"]],
            {name: pieces[at] for name, pieces in ids.items()},
        )
        for at, receipt in enumerate(gathered)
    ]


def _merged(
    task: TaskContext, step: Step, gathered: Sequence[Receipt], wants_codes: bool
) -> tuple[pa.Table | None, list[Array]]:
    """The whole statistic, and if there are several shards, where each one's rows lie in it."""
    if not (statistic := step.op.statistic()):
        return None, []
    collector, codes = statistic.collector(), []
    for piece in pieces_of(step, gathered):
        task.pool.check()
        table = piece.read(task.root)
        if len(gathered) == 1:
            return table, []
        if (found := collector.absorb(table)) is not None and wants_codes:
            codes.append(found)
    return collector.table(), codes
