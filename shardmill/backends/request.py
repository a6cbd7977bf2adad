"""The back end for requests, in which a call costs little more than its kernels.

Expressions that differ only in their numbers and tables are stacked into one. Its columns lie end
to end, and one call of each primitive takes them all. Values are held as in the batch back end.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import batch
from shardmill.backends.batch import Scope
from shardmill.backends.program import Function, Table, settings_key
from shardmill.expressions.expr import Expr
from shardmill.expressions.kinds import Kind
from shardmill.kernels.buffers import Array, Text, column_of, text_column, values_of
from shardmill.kernels.histograms import stacked_buckets
from shardmill.kernels.token_table import TokenIndex
from shardmill.kernels.tokens import hashed_where_absent

Arrays = dict[str, pa.Array]
# Gives the arrays that are kept under a key, and makes them if there are none.
Keep = Callable[[object, Callable[[], Arrays]], Arrays]
# Under this setting, a stacked primitive has the settings of each of its columns.
EACH = "each"


def indexed(expr: Expr, keep: Keep) -> Expr:
    """An expression whose tables are ready to search, and may be mapped from files."""
    count = 0

    def with_index(node: Expr) -> Expr:
        nonlocal count
        if node.primitive == "lookup":
            index = keep((count := count + 1, node.settings["missing"]), partial(_index_of, node))
            absent = {name: node.settings[name] for name in ("absent", "absent_buckets")}
            return replace(node, settings=absent | {"index": index})
        if node.primitive == "gather":
            kept = keep(count := count + 1, partial(_values_of, node))
            return replace(node, settings={"values": values_of(kept["values"])})
        if node.primitive == "opaque":
            transform = node.settings["bind"]()
            return replace(node, settings={**node.settings, "bind": lambda: transform})
        return node

    return expr.rewritten(with_index)


def likeness(expr: Expr) -> Hashable:
    """What the expressions of one stack have in common."""
    places = {node: at for at, node in enumerate(expr.nodes)}
    return tuple(
        (
            node.primitive,
            node.kind,
            *map(places.get, node.arguments),
            None if _may_differ(node) else settings_key(node.settings),
        )
        for node in places
    )


def compiled(exprs: Sequence[Expr]) -> Callable[[Scope, list[Any]], Any]:
    """One function for some `indexed` expressions that are alike."""
    stacked: dict[Expr, Expr] = {}
    for alike in zip(*(expr.nodes for expr in exprs), strict=True):
        node = alike[0]
        settings = {EACH: [each.settings for each in alike]} if _may_differ(node) else node.settings
        arguments = tuple(stacked[each] for each in node.arguments)
        stacked[node] = replace(node, arguments=arguments, settings=settings)
    return batch.compiled(stacked[exprs[0]], PRIMITIVES)


def _may_differ(node: Expr) -> bool:
    if node.primitive == "constant":
        return node.kind is Kind.NUMBER
    return node.primitive in ("bucketize", "lookup", "gather")


def _index_of(lookup: Expr) -> Arrays:
    return batch.token_index(lookup).arrays()


def _values_of(gather: Expr) -> Arrays:
    return {"values": column_of(batch.served_values(gather))}


def _constant(expr: Expr) -> Function:
    if EACH not in expr.settings:
        return batch.PRIMITIVES["constant"](expr)
    values = np.array([each["value"] for each in expr.settings[EACH]])
    if len(np.unique(values.view(np.int64))) == 1:
        value = np.array(values[0])
        return lambda scope: value
    return lambda scope: values.repeat(scope.size // len(values))


def _bucketize(expr: Expr) -> Function:
    columns = expr.settings[EACH]
    edges = np.concatenate([each["edges"] for each in columns])
    starts = np.cumsum([0, *(len(each["edges"]) for each in columns)])
    are_uniform = np.array([each["uniform"] for each in columns])
    missing_as = np.array([each["missing_as"] for each in columns], np.float64)

    def find(scope: Scope, values: Array) -> Array:
        ids = np.empty(len(values), np.int64)
        stacked_buckets(values, edges, starts, are_uniform, missing_as, ids)
        return ids

    return find


def _lookup(expr: Expr) -> Function:
    columns = expr.settings[EACH]
    hashed = [at for at, each in enumerate(columns) if each["absent_buckets"] > 1]
    absent = [-1 if at in hashed else each["absent"] for at, each in enumerate(columns)]
    index = TokenIndex(*(each["index"] for each in columns), absent=absent)

    def with_buckets(scope: Scope, text: Text) -> Array:
        ids = index.find(text)
        by_column, views = ids.reshape(len(columns), -1), text.views.reshape(len(columns), -1)
        for at in np.flatnonzero((by_column < 0).any(axis=1)):
            if at in hashed:
                first, buckets = columns[at]["absent"], columns[at]["absent_buckets"]
                hashed_where_absent(
                    by_column[at], text_column(views[at], text.heap), first, buckets
                )
        return ids

    return with_buckets if hashed else lambda scope, text: index.find(text)


def _gather(expr: Expr) -> Function:
    tables = [each["values"] for each in expr.settings[EACH]]

    def gather(scope: Scope, places: Array) -> Array:
        by_column = places.reshape(len(tables), -1)
        return np.concatenate([table[own] for table, own in zip(tables, by_column, strict=True)])

    return gather


PRIMITIVES: Table = {
    **batch.PRIMITIVES,
    "constant": _constant,
    "bucketize": _bucketize,
    "lookup": _lookup,
    "gather": _gather,
}
