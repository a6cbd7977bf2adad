"""The back end for blocks of rows.

Numbers, ids and conditions are NumPy arrays, text is `Text`, and lists are Arrow's.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import text
from shardmill.backends.program import (
    CompiledExpr,
    Function,
    Implementation,
    Table,
    plain,
    with_settings,
)
from shardmill.errors import BadInput
from shardmill.expressions.expr import Expr, loaded
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import MAX_MAGNITUDE
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, Text, column_of, frozen, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.histograms import uniform_buckets
from shardmill.kernels.missing import fill_numbers
from shardmill.kernels.numbers import parse_hex
from shardmill.kernels.times import seconds_of, why_not_a_time
from shardmill.kernels.token_table import TokenTable
from shardmill.kernels.tokens import format_numbers, hashed_where_absent, index_of, split_items

Why = Callable[[str], str]
# The primitives of which NumPy would warn, where their result is meant to be NaN or infinite.
_MAY_WARN = {"divide", "remainder", "power", "log", "sqrt", "round", "multiply"}


@dataclass(frozen=True)
class Context:
    """What an op may know of each value's row.

    Attributes:
        row_numbers: Each row's number in the input.
        labels: Each row's label, where there is one.
        in_fit: Which rows the state was fitted on, or None if none of them was.
        refuse: Marks values as bad, given a mask and a function from a value's text to the cause.
    """

    row_numbers: Array
    labels: Array | None
    in_fit: Array | None
    refuse: Callable[[Array, Why], None]


class Scope:
    """The rows that an expression is run on."""

    __slots__ = ("_context", "size")

    def __init__(self, size: int, context: Callable[[], Context]) -> None:
        self.size, self._context = size, context

    @property
    def context(self) -> Context:
        """What is known of the rows. Few primitives ask."""
        return self._context()

    def refuse(self, mask: Array, why: Why, values: Any, column: str) -> None:
        """Mark rows as bad, for some `values` that were made from a `column` of the expression."""
        self.context.refuse(mask, why)


def compiled(expr: Expr, table: Table | None = None) -> Callable[[Scope, list[Any]], Any]:
    """A function from the values of an expression's columns to its own."""
    program = CompiledExpr(expr, table or PRIMITIVES)
    if not any(node.primitive in _MAY_WARN for node in expr.nodes):
        return program

    def quietly(scope: Scope, columns: list[Any]) -> Any:
        with np.errstate(all="ignore"):
            return program(scope, columns)

    return quietly


def depends_on_rows(expr: Expr) -> bool:
    """Whether an expression may give one value two results, by the rows that it is in."""
    return any(node.primitive == "opaque" or node.settings.get("fold_of") for node in expr.nodes)


def from_arrow(column: pa.Array) -> Any:
    """A column of text, float64 or lists, with no nulls, as this back end holds it."""
    if buffers.is_list(column):
        return column
    return values_of(column) if column.type == pa.float64() else text_of(column)


def to_arrow(values: Any) -> pa.Array:
    """This back end's values as a column."""
    if isinstance(values, Text):
        return buffers.text_column(*values)
    return column_of(values) if isinstance(values, np.ndarray) else values


def token_index(expr: Expr) -> TokenTable:
    """The index of a `lookup`."""
    tokens, ids = loaded(expr.settings["tokens"]), loaded(expr.settings["ids"])
    if not isinstance(tokens, pa.Array | pa.ChunkedArray):
        tokens = pa.array(tokens, pa.large_string())
    if ids is None:
        index = index_of(pa.Table.from_arrays([tokens], ["token"]))
        if len(index) < len(tokens):
            raise BadInput("An op looks values up among tokens that are not distinct.")
    else:
        if not isinstance(ids, pa.Array | pa.ChunkedArray):
            ids = column_of(np.asarray(ids, np.int64))
        index = index_of(
            pa.Table.from_arrays([tokens, ids.cast(pa.int64())], ["token", "id"]), "id"
        )
    if (missing := expr.settings["missing"]) is not None:
        index.add(text.one_text(""), frozen(np.array([missing])))
    return index


def served_values(expr: Expr) -> Array:
    """The numbers of a `gather`, for rows that were not fitted on."""
    values = np.asarray(loaded(expr.settings["values"]), np.float64)
    return np.array(values[:, -1]) if expr.settings["fold_of"] else values


def _by_kind(on_text: Callable[..., Any], on_numbers: Callable[..., Any]) -> Implementation:
    return lambda expr: plain(on_text if expr.arguments[-1].kind is Kind.TEXT else on_numbers)(expr)


def _constant(expr: Expr) -> Function:
    value = text.one_text(expr.value) if expr.kind is Kind.TEXT else np.array(expr.value)
    return lambda scope: value


def _broadcast(expr: Expr) -> Function:
    if expr.kind is Kind.TEXT:
        return lambda scope, value: text.repeated(value, scope.size)
    return lambda scope, value: np.full(scope.size, value)


def _round(values: Array, mode: str) -> Array:
    if mode == "float32":
        return values.astype(np.float32).astype(np.float64)
    return np.asarray({"floor": np.floor, "trunc": np.trunc, "half_even": np.rint}[mode](values))


def _clip(values: Array, low: float | None, high: float | None) -> Array:
    if high is None and low is not None:
        return np.asarray(np.maximum(values, low))
    return np.clip(values, low, high)


def _fill(expr: Expr) -> Function:
    value = expr.settings["value"]
    if expr.kind is Kind.TEXT:
        filler = text.one_text(value)
        return lambda scope, values: text.fill(values, filler)
    return lambda scope, values: fill_numbers(values, value)


def _first_column(expr: Expr) -> str:
    return next((each.name for each in expr.columns), "")


def _check(expr: Expr) -> Function:
    expected, column = expr.settings["expected"], _first_column(expr)

    def check(scope: Scope, values: Any, is_good: Array) -> Any:
        if not is_good.all():
            scope.refuse(~is_good, lambda v: f"expected {expected}, found {v!r}", values, column)
        return values

    return check


def _parse_time(expr: Expr) -> Function:
    time_format, advice = expr.settings["format"], expr.settings["advice"]
    column = _first_column(expr)

    def why(value: str) -> str:
        return f"{why_not_a_time(value, time_format)}{advice}"

    def parse(scope: Scope, values: Text) -> Array:
        seconds = seconds_of(to_arrow(values), time_format)
        if (is_bad := np.isinf(seconds)).any():
            scope.refuse(is_bad, why, values, column)
            seconds[is_bad] = np.nan
        return seconds

    return parse


def _list_contains(lists: pa.Array, wanted: Any) -> Array:
    offsets, items = buffers.items_of(lists)
    counts = np.diff(offsets)
    if isinstance(wanted, Text):
        given = text_of(items)
        is_found = text.equal(given, text.repeated(wanted, counts)) & ~text.is_missing(given)
    else:
        is_found = values_of(items) == wanted.repeat(counts)
    return np.asarray(np.diff(np.r_[0, np.cumsum(is_found)][offsets]) > 0)


def _bucketize(values: Array, edges: Array, uniform: bool, missing_as: float) -> Array:
    if uniform:
        ids = np.empty(len(values), np.int64)
        uniform_buckets(frozen(values), edges, float(missing_as), ids)
        return ids
    values = np.nan_to_num(values, nan=missing_as)
    return np.asarray(np.searchsorted(edges, values, side="right") + np.isnan(values))


def _hash(expr: Expr) -> Function:
    buckets, column = expr.settings["buckets"], _first_column(expr)

    def from_hex(scope: Scope, tokens: Text) -> Array:
        ids = np.empty(len(tokens.views) // 2, np.int64)
        if parse_hex(*tokens, buckets, ids):
            why = "expected hexadecimal digits, found {!r}".format
            scope.refuse(ids < 0, why, tokens, column)
            ids[ids < 0] = 0
        return ids

    if expr.settings["method"] == "hex":
        return from_hex
    return lambda scope, tokens: (fingerprints(tokens) % np.uint64(buckets)).view(np.int64)


def _lookup(expr: Expr) -> Function:
    index = token_index(expr)
    absent, buckets = expr.settings["absent"], expr.settings["absent_buckets"]
    if buckets <= 1:
        return lambda scope, tokens: index.find(tokens, absent)
    return lambda scope, tokens: hashed_where_absent(
        index.find(tokens), to_arrow(tokens), absent, buckets
    )


def _gather(expr: Expr) -> Function:
    values = np.asarray(loaded(expr.settings["values"]), np.float64)
    if not (fold_of := expr.settings["fold_of"]):
        return lambda scope, places: values[places]

    def out_of_fold(scope: Scope, places: Array) -> Array:
        context = scope.context
        if context.in_fit is None:
            return np.asarray(values[places, -1])
        folds = np.where(context.in_fit, fold_of(context.row_numbers), -1)
        return np.asarray(values[places, folds])

    return out_of_fold


def _opaque(expr: Expr) -> Function:
    """It gives an Arrow column of any type, which is for the caller to check."""
    transform = expr.settings["bind"]()
    needs_strings = expr.arguments[0].kind is Kind.TEXT and not expr.settings["takes_views"]
    given = text.strings if needs_strings else to_arrow
    return lambda scope, values: transform(given(values), scope.context)


PRIMITIVES: Table = {
    "constant": _constant,
    "broadcast": _broadcast,
    "add": plain(np.add),
    "subtract": plain(np.subtract),
    "multiply": plain(np.multiply),
    "divide": plain(np.divide),
    "remainder": plain(np.fmod),
    "power": plain(np.power),
    "log": plain(np.log),
    "sqrt": plain(np.sqrt),
    "abs": plain(np.abs),
    "round": with_settings(_round),
    "clip": with_settings(_clip),
    "finite": plain(lambda values: np.where(np.abs(values) <= MAX_MAGNITUDE, values, np.nan)),
    "steps": plain(lambda values, steps: steps),
    "less": _by_kind(text.less, np.less),
    "equal": _by_kind(text.equal, np.equal),
    "is_missing": _by_kind(text.is_missing, np.isnan),
    "and": plain(np.logical_and),
    "or": plain(np.logical_or),
    "not": plain(np.logical_not),
    "where": _by_kind(text.where, np.where),
    "fill": _fill,
    "check": _check,
    "cast": plain(lambda values: values.astype(np.float64)),
    "format": plain(lambda values: text_of(format_numbers(column_of(values)))),
    "parse_number": plain(text.parse_number),
    "parse_time": _parse_time,
    "concat": with_settings(text.concat),
    "lower": plain(text.lower),
    "normalize": with_settings(text.normalize),
    "matches": with_settings(text.matches),
    "replace": with_settings(text.replace),
    "trim_zeros": with_settings(text.trim_zeros),
    "length": plain(text.length),
    "slice": plain(text.sliced),
    "split": with_settings(lambda values, separator: split_items(to_arrow(values), separator)),
    "list_length": plain(lambda lists: np.diff(buffers.items_of(lists)[0]).astype(np.float64)),
    "list_contains": plain(_list_contains),
    "bucketize": with_settings(_bucketize),
    "hash": _hash,
    "lookup": _lookup,
    "gather": _gather,
    "opaque": _opaque,
}
