"""What the plan's exported back ends, Keras and ONNX, have in common."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from shardmill.backends.program import Inexact
from shardmill.backends.rounding import is_inexact, is_unstable, least_reaching
from shardmill.core.pool import WorkerPool
from shardmill.engine.batch import evaluate
from shardmill.engine.engine import Engine
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.expressions.expr import Expr
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.plan.lineage import Column
from shardmill.plan.plan import Node, Plan
from shardmill.recipe.model import Recipe
from shardmill.recipe.op import Kind, lowered
from shardmill.tables.stored import NUMBER
from shardmill.tables.values import MAX_MAGNITUDE, as_text

# A fraction is spelt as a count of units of its last decimal, which a float64 must hold exactly.
MOST_DECIMALS, MOST_UNITS = 18, 1e15
# A whole number with more digits than a float64 is sure to hold, and perhaps a fraction of zeros.
LONG_WHOLE = r"[-+]?\d{16,}(\.0*)?"
LONG_FRACTION = "a number is too long to be spelt as a token here"


class Thresholds(NamedTuple):
    """A node's ids as a function of an earlier number: `lowest` plus the edges that it reaches."""

    source: Node
    edges: Array
    lowest: int
    missing: int


def described(recipe: Recipe, node: Node) -> str:
    """A node's op or expression, as the recipe has it."""
    if not node.op:
        return f"the expression `{node.sql}`"
    steps = [step for feature in recipe.features for step in feature.ops]
    steps += [step for rule in recipe.derive for step in rule.ops]
    names = (step.name for step in steps if step.op.planned() == node.op)
    return f"the op `{next(names, type(node.op).__name__)}`"


def expr_of(fitted: Fitted, node: Node) -> Expr:
    """What the node of an op or an expression computes from its inputs."""
    if node.expr is not None:
        return node.expr
    assert node.op is not None
    return lowered(node.op, fitted.state(node.step) if node.step else None)


def kinds_taken(node: Node) -> list[Kind]:
    """The kind that each of a node's inputs is converted to."""
    if node.expr is not None:
        return [each.kind for each in node.expr.columns]
    return [node.op.takes] if node.op else []


def require_no_key_state(plan: Plan) -> None:
    """Refuse for Keras a plan that depends on other rows or on the time."""
    recipe = plan.recipe
    for node in plan.nodes:
        joins = [each.join for each in plan.request_columns[node.column or ""].lineage]
        if node.aggregate:
            rule = node.aggregate.replace(".", " ", 1)
        elif recipe.sessions and node.column == recipe.sessions.name:
            rule = "`sessions`"
        elif any(recipe.join[at].as_of for at in joins if at is not None):
            rule = "`as_of`"
        else:
            continue
        raise BadInput(f"Keras layers keep no past, which the {rule} needs. Use `transform`.")


class Rounding:
    """Follows the results of `ln` and `power` through a plan, since runtimes round them otherwise.

    An op with `is_exact = False` has declared that of itself, and other ops may still take it.
    """

    _EXACT, _DECLARED, _INEXACT = range(3)

    def __init__(self, fitted: Fitted) -> None:
        self._fitted = fitted
        self._found: dict[Node, int] = {}

    def require_stable(self, node: Node) -> None:
        """Raise `Inexact` if a last bit that may differ could change more than a last bit."""
        self._of_node(node, {})

    def _of_node(self, node: Node, reads: Mapping[str, Column]) -> int:
        if node not in self._found:
            self._found[node] = self._computed(node, reads)
        return self._found[node]

    def _computed(self, node: Node, reads: Mapping[str, Column]) -> int:
        plan = self._fitted.plan
        if node.column:
            column = reads.get(node.column) or plan.request_columns[node.column]
            if column.join is not None or not (stage := plan.request_columns.stage_of(column)):
                return self._EXACT
            return self._of_node(plan.derivations[stage.place], stage.reads)
        if node.look_back:  # which is given
            return self._EXACT
        if steps := thresholds_of(self._fitted, node):
            is_stable = self._of_node(steps.source, reads) < self._INEXACT
            return self._EXACT if is_stable else self._refuse(node)
        given = [self._of_node(part, reads) for part in node.inputs]
        expr, least = _lazy_expr(self._fitted, node), self._DECLARED if node.sql else self._INEXACT
        inexact = [read for read, own in zip(expr.columns, given, strict=False) if own >= least]
        if is_unstable(expr, inexact) or any(read.kind is Kind.TEXT for read in inexact):
            return self._refuse(node)
        if expr.kind not in (Kind.NUMBER, None):
            return self._EXACT
        if node.op and not node.op.is_exact:
            return max(self._DECLARED, *given)
        return self._INEXACT if is_inexact(expr) else max(given)

    def _refuse(self, node: Node) -> int:
        raise Inexact(
            f"{described(self._fitted.recipe, node)} compares, rounds or bucketizes a logarithm "
            "or a power, whose last bit differs between runtimes (for buckets, the op `log` is "
            "exact)"
        )


def _lazy_expr(fitted: Fitted, node: Node) -> Expr:
    """`expr_of`, without reading a table."""
    if node.op and node.step:
        return lowered(node.op, fitted.lazy_state(node.step))
    return expr_of(fitted, node)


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
    if node.type.kind is not Kind.ID:
        return None
    chain, source, is_exact = [], node, True
    while source.op and source.op.keeps_order:
        if source.op.takes is not Kind.NUMBER or source.inputs[0].type.kind is not Kind.NUMBER:
            break
        chain.append(source.op)
        is_exact &= source.op.is_exact and not is_inexact(_lazy_expr(fitted, source))
        source = source.inputs[0]
    if is_exact:
        return None
    steps = [each.step for each in node.lineage[: len(chain)] if each.step]
    engine = Engine(fitted, WorkerPool(), steps, joins=False)

    def ids_of(values: Array) -> Array:
        return values_of(evaluate(engine, node, {source: column_of(values)}))

    lowest, highest, missing = ids_of(np.array([-MAX_MAGNITUDE, MAX_MAGNITUDE, np.nan])).tolist()
    edges = least_reaching(ids_of, np.arange(lowest + 1, highest + 1), -MAX_MAGNITUDE)
    return Thresholds(source, edges, lowest, missing)
