"""Keeping ids and decisions exact in runtimes that round a logarithm or a power otherwise."""

from collections.abc import Callable, Collection

import numpy as np

from shardmill.backends import batch
from shardmill.expressions.expr import ColumnRef, Expr, column, where
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import MAX_MAGNITUDE
from shardmill.kernels.buffers import Array

_INEXACT = ("log", "power")
# The primitives in which the last bit of an argument can change the whole result.
_DISCONTINUOUS = ("less", "equal", "round", "remainder", "format", "bucketize", "list_contains")


def is_inexact(expr: Expr, inexact_columns: Collection[ColumnRef] = ()) -> bool:
    """Whether the last bit of a result may differ between runtimes."""
    return expr in _inexact_parts(expr, inexact_columns)


def is_unstable(expr: Expr, inexact_columns: Collection[ColumnRef] = ()) -> bool:
    """Whether such a bit can decide a comparison, a rounding or a bucket."""
    inexact = _inexact_parts(expr, inexact_columns)
    exempt = {node.arguments[1] for node in expr.nodes if node.primitive == "steps"}
    return any(
        node.primitive in _DISCONTINUOUS and not inexact.isdisjoint(node.arguments)
        for node in expr.nodes
        if node not in exempt
    )


def with_exact_steps(expr: Expr) -> Expr:
    """An expression with each `steps` as a count of edges on its input, which needs no rounding."""

    def as_edges(node: Expr) -> Expr:
        if node.primitive != "steps":
            return node
        given, steps = node.arguments
        alone = steps.rewritten(lambda part: column("x", Kind.NUMBER) if part is given else part)
        program = batch.compiled(alone)

        def function(values: Array) -> Array:
            return np.asarray(program(batch.Scope(len(values), _no_context), [values]))

        above, up_to = node.settings["above"], node.settings["up_to"]
        lowest, highest = function(np.array([above, up_to], np.float64))
        edges = least_reaching(function, np.arange(lowest + 1, highest + 1), above)
        return where(given > up_to, steps, given.bucketize(edges) + lowest)

    return expr.rewritten(as_edges)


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


def _inexact_parts(expr: Expr, columns: Collection[ColumnRef]) -> set[Expr]:
    found: set[Expr] = set()
    for node in expr.nodes:
        if node.primitive == "column":
            is_found = node.column_ref in columns
        else:
            is_carried = node.kind is Kind.NUMBER and not found.isdisjoint(node.arguments)
            is_exact = node.primitive in ("steps", "list_length")
            is_found = node.primitive in _INEXACT or (is_carried and not is_exact)
        found |= {node} if is_found else set()
    return found


def _no_context() -> batch.Context:
    raise TypeError("A step function must depend on its input alone.")
