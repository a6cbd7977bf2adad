"""What the plan's exported back ends, Keras and ONNX, have in common."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from shardmill.core.errors import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.engine.op import BaseOp, Kind
from shardmill.engine.recipe.batch import Engine, evaluate
from shardmill.engine.recipe.model import Recipe
from shardmill.engine.recipe.plan import Node
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.stored import NUMBER
from shardmill.engine.table.values import MAX_MAGNITUDE, as_text
from shardmill.kernels.buffers import Array, column_of, values_of

# A fraction is spelt as a count of units of its last decimal, which a float64 must hold exactly.
MOST_DECIMALS, MOST_UNITS = 18, 1e15
# A whole number with more digits than a float64 is sure to hold, and perhaps a fraction of zeros.
LONG_WHOLE = r"[-+]?\d{16,}(\.0*)?"
LONG_FRACTION = "a number is too long to be spelt as a token here"


class Inexact(BadInput):
    """A back end cannot give what an op gives. The message says why, but not where."""


class Thresholds(NamedTuple):
    """A node's ids as a function of an earlier number: `lowest` plus the edges that it reaches."""

    source: Node
    edges: Array
    lowest: int
    missing: int


def op_name(recipe: Recipe, op: BaseOp) -> str:
    """An op's name, as the recipe has it."""
    steps = [step for feature in recipe.features for step in feature.ops]
    steps += [step for rule in recipe.derive for step in rule.ops]
    return next((step.name for step in steps if step.op.planned() == op), type(op).__name__)


def require_no_past(recipe: Recipe, nodes: Iterable[Node], subject: str) -> None:
    """Refuse nodes that depend on other rows or on the time. `subject` is a plural noun."""
    sessions = recipe.sessions.name if recipe.sessions else None
    timed = {name for join in recipe.join if join.as_of for name in join.columns}
    for node in nodes:
        if node.track:
            rule = node.track.replace(".", " ", 1)
        elif node.column and (node.column == sessions or node.column in timed):
            rule = "`sessions`" if node.column == sessions else "`as_of`"
        else:
            continue
        raise BadInput(f"{subject} keep no past, which the {rule} needs. Use `transform`.")


def computed_markers(markers: Iterable[str]) -> list[float]:
    """The computed numbers that are spelt as a marker of missing values."""
    written = [marker for marker in markers if re.fullmatch(NUMBER, marker, re.ASCII)]
    numbers = np.array([*map(float, written)], np.float64)
    spelt = as_text(column_of(numbers)).to_pylist()
    return [float(marker) for marker, own in zip(written, spelt, strict=True) if marker == own]


def thresholds_of(fitted: Fitted, node: Node) -> Thresholds | None:
    """For buckets of a number that runtimes round differently, the edges on the number before.

    A quantile's edge is the very logarithm of some training value, so one that is a bit lower
    elsewhere would give that value another id. Edges on the raw value need no logarithm.
    """
    chain, source = [], node
    while source.op and source.op.keeps_order:
        if source.op.takes is not Kind.NUMBER or source.inputs[0].type.kind is not Kind.NUMBER:
            break
        chain.append(source.op)
        source = source.inputs[0]
    if node.type.kind is not Kind.ID or all(op.is_exact for op in chain):
        return None
    steps = [each.step for each in node.lineage[: len(chain)] if each.step]
    engine = Engine(fitted, WorkerPool(), steps, joins=False)

    def ids_of(values: Array) -> Array:
        return values_of(evaluate(engine, node, {source: column_of(values)}))

    lowest, highest, missing = ids_of(np.array([-MAX_MAGNITUDE, MAX_MAGNITUDE, np.nan])).tolist()
    edges = least_reaching(ids_of, np.arange(lowest + 1, highest + 1), -MAX_MAGNITUDE)
    return Thresholds(source, edges, lowest, missing)


def least_reaching(function: Callable[[Array], Array], wanted: Array, above: float) -> Array:
    """For each wanted result of a function that never falls, the least float that reaches it."""

    # Bisect among all floats, by their ranks: the bits of a magnitude, with its sign.
    def ranks_of(value: float) -> Array:
        return np.full(len(wanted), abs(value), np.float64).view(np.int64) * (
            -1 if value < 0 else 1
        )

    def float_of(ranks: Array) -> Array:
        return np.asarray(np.copysign(np.abs(ranks).view(np.float64), ranks))

    falls_short, reaches = ranks_of(above), ranks_of(MAX_MAGNITUDE)
    while (falls_short + 1 < reaches).any():
        middle = (falls_short >> 1) + (reaches >> 1) + (falls_short & reaches & 1)
        is_enough = function(float_of(middle)) >= wanted
        reaches = np.where(is_enough, middle, reaches)
        falls_short = np.where(is_enough, falls_short, middle)
    return float_of(reaches)
