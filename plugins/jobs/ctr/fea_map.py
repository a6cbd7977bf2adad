"""The pandas script's fitted state: a pickled dict of each column's range or tokens."""

import math
import pickle
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.task_context import TaskContext
from shardmill.core.unpickle import load_restricted
from shardmill.engine.state import Fitted, StateResult, save_step
from shardmill.errors import BadInput
from shardmill.plan.plan import Plan
from shardmill.plugins.ops.bucketize import Bucketize
from shardmill.plugins.ops.categorify import Categorify
from shardmill.recipe.op import IdSpace, State
from shardmill.storage.store import FileRef
from shardmill.tables.shard_files import WriteResult

FEA_MAP = "fea_map.pkl"
MISSING_KEY = "-1"


class ExportResult(WriteResult):
    """The exported file, and the columns with a real token that it takes for missing."""

    clashes: list[str]


def require_script_ops(plan: Plan) -> None:
    """Refuse a plan whose state the script's format cannot hold."""
    for step in plan.steps.values():
        is_uniform = isinstance(step.op, Bucketize) and step.op.uniform
        if not is_uniform and step.op != Categorify():
            raise BadInput(
                f"A {FEA_MAP} holds only uniform buckets and plain vocabularies, so it cannot hold "
                f"the state of {step.name}. Use the recipe criteo or criteo-kaggle."
            )


def import_fea_map(task: TaskContext, fitted: Fitted, file: FileRef) -> StateResult:
    """Read the script's file as the state of each step."""
    plan, uri = fitted.plan, file.uri
    require_script_ops(plan)
    columns = load_restricted(uri, {("builtins", "dict"): dict})
    if not isinstance(columns, dict) or not columns.keys() & plan.steps.keys():
        raise BadInput(f"{uri} names none of the recipe's columns. Give the script's {FEA_MAP}.")
    steps = {}
    for name, step in plan.steps.items():
        try:
            if isinstance(step.op, Bucketize):
                state = step.op.fit_range(_bounds(columns[name]))
            else:
                state = _vocabulary(columns[name])
        except (KeyError, TypeError, ValueError, OverflowError):
            raise BadInput(f"{uri} has no valid entry for the column {name}.") from None
        steps[name] = save_step(task, name, state)
    return StateResult(steps=steps)


def export_fea_map(task: TaskContext, fitted: Fitted) -> ExportResult:
    """Write the state as the script's file."""
    task.pool.require_room(max((fitted.bytes_of([step]) for step in fitted.steps), default=0))
    clashes = []

    def tokens(name: str) -> Iterator[tuple[str, int | None]]:
        state = fitted.state(name)
        assert state.table is not None
        assert state.ids is not None
        for batch in state.table.to_batches(1 << 16):
            task.pool.check()
            pairs = dict(zip(batch["token"].to_pylist(), batch["id"].to_pylist(), strict=True))
            if pairs.pop(MISSING_KEY, None) is not None:
                clashes.append(name)
            yield from pairs.items()
        yield MISSING_KEY, state.ids.missing

    columns = {
        name: _Streamed(tokens(name)) if step.table else step.facts
        for name, step in sorted(fitted.steps.items())
    }
    with task.create(FEA_MAP, "state") as file:
        pickler = pickle.Pickler(file, protocol=5)
        pickler.fast = True  # or it would keep every token in memory
        pickler.dump(columns)
    return ExportResult(clashes=clashes)


class _Streamed:
    """Items that unpickle as a plain dict, which would take gigabytes here for the Kaggle file."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, self._items


def _bounds(entry: dict[str, float]) -> tuple[float, float] | None:
    if entry == {}:
        return None
    low, high = float(entry["min"]), float(entry["max"])
    if not -math.inf < low <= high < math.inf:
        raise ValueError(entry)
    return low, high


def _vocabulary(entry: dict[str, int]) -> State:
    missing = int(entry[MISSING_KEY])
    del entry[MISSING_KEY]
    ids = np.fromiter(entry.values(), np.int64, len(entry))
    if (
        min(missing, ids.min(initial=0)) < 0
        or max(missing, ids.max(initial=0)) >= 2**31
        or missing + 1 in ids
    ):
        raise ValueError(missing)
    # The script's slots have one id that it never writes. That one becomes the unseen id.
    unseen = missing + 1
    size = max(unseen, int(ids.max(initial=0))) + 1
    tokens = pa.array(list(entry), pa.large_string())
    table = pa.table({"token": tokens, "id": ids, "count": np.zeros_like(ids)})
    facts = {"tokens": len(ids), "values": 0, "missing": 0, "rare": 0}
    return State(facts, table, IdSpace(size=size, missing=missing, unseen=unseen, unseen_buckets=1))
