"""Each primitive in ONNX. Values are flat tensors, and lists are `Column`s."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import batch
from shardmill.backends.onnx import values
from shardmill.backends.onnx.graph import BOOL, INTEGER, NUMBER, TEXT, Tensor
from shardmill.backends.onnx.times import seconds_of
from shardmill.backends.onnx.values import Column
from shardmill.backends.program import (
    CompiledExpr,
    Function,
    Inexact,
    Table,
    plain,
    refused,
    with_settings,
)
from shardmill.backends.rounding import with_exact_steps
from shardmill.expressions.expr import Expr, loaded
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import COMMA_NUMBER, MAX_MAGNITUDE
from shardmill.expressions.sql_values import literal_pattern
from shardmill.kernels.buffers import Array

NO_BYTES = "no standard operator reads the bytes of a text"
_DTYPES = {Kind.TEXT: TEXT, Kind.NUMBER: NUMBER, Kind.BOOLEAN: BOOL}
# A longer text would need a deeper pattern than RE2 takes.
MOST_COMPARED_CHARACTERS = 200


def add_to_graph(expr: Expr, like: Tensor, columns: Sequence[Tensor | Column]) -> Tensor | Column:
    """Add an expression to the graph of `like`, which is any tensor with one entry for each row.

    Raises:
        Inexact: If standard operators cannot give the very same values.
    """
    result: Tensor | Column = CompiledExpr(with_exact_steps(expr), PRIMITIVES)(like, columns)
    return result


def _operator(name: str, **settings: Any) -> Callable[[Expr], Function]:
    return plain(lambda first, *others: first.then(name, *others, **settings))


def _constant(expr: Expr) -> Function:
    return lambda like: like.graph.constant(expr.value, _DTYPES[expr.kind or Kind.NUMBER])


def _broadcast(expr: Expr) -> Function:
    return lambda like, value: value.then("Expand", like.places().then("Shape"))


def _round(x: Tensor, mode: str) -> Tensor:
    if mode == "float32":
        return x.cast("float32").cast(NUMBER)
    if mode == "half_even":
        return x.then("Round")
    return values.floored(x) if mode == "floor" else values.truncated(x)


def _clip(x: Tensor, low: float | None, high: float | None) -> Tensor:
    x = x if low is None else x.unless(x < low, low)
    return x if high is None else x.unless(x > high, high)


def _less(expr: Expr) -> Function:
    """Text has no order in ONNX, but a pattern can say what comes before a constant."""
    first, second = (each.value for each in expr.arguments)
    if expr.arguments[0].kind is not Kind.TEXT:
        return plain(operator.lt)(expr)
    if (bound := first if second is None else second) is None:
        raise Inexact(f"it orders two texts, and {NO_BYTES}")
    if len(bound) > MOST_COMPARED_CHARACTERS:
        raise Inexact(f"it orders text by a constant of over {MOST_COMPARED_CHARACTERS} characters")
    before = r"[^\x00-\x{10ffff}]"
    for letter in reversed(bound):
        earlier = rf"[\x00-\x{{{ord(letter) - 1:x}}}].*|" if ord(letter) else ""
        before = f"(?:|{earlier}{literal_pattern(letter)}{before})"
    if second is not None:
        return lambda like, text, _: text.matches(f"(?s){before}")
    return lambda like, _, text: ~text.matches(f"(?s){before}|{literal_pattern(bound)}")


def _concat(first: Tensor, *rest: Tensor, separator: str) -> Tensor:
    for part in rest:
        first = (first + separator if separator else first) + part
    return first


def _trim_zeros(text: Tensor, whole_only: bool, has_commas: bool) -> Tensor:
    if has_commas:
        whole, fraction = values.parts(text, ",", 2)
        text = text.unless(text.matches(COMMA_NUMBER), whole + "." + fraction)
    if whole_only:
        return values.whole_numbers(text)
    return text.if_any(text.matches("(?s).*[+.].*"), lambda: values.without_zeros(text))


def _split(text: Tensor, separator: str) -> Column:
    items = text.then("StringSplit", delimiter=separator)
    matrix = values.trimmed(items.flat()).at("Reshape", items.then("Shape"), allowzero=1)
    return values.items_where(matrix, ~matrix.is_missing())


def _list_length(expr: Expr) -> Function:
    return lambda like, lists: values.lengths_of(lists, like).cast(NUMBER)


def _list_contains(expr: Expr) -> Function:
    def contains(like: Tensor, lists: Column, wanted: Tensor) -> Tensor:
        items, rows = lists
        assert rows is not None
        is_found = (items.equals(wanted.at("Gather", rows)) & ~items.is_missing()).cast(INTEGER)
        return (like.places() * 0).then("ScatterElements", rows, is_found, reduction="add") > 0

    return contains


def _bucketize(x: Tensor, edges: Array, uniform: bool, missing_as: float) -> Tensor:
    edges = edges[1:] if uniform else edges
    if not math.isnan(missing_as):
        x = x.unless(x.is_missing(), missing_as)
    if uniform:
        x = x + (abs(x) * 1e-5 + 1e-8)
    ids = x.edges_reached(edges)
    return ids.unless(x.is_missing(), len(edges) + 1) if math.isnan(missing_as) else ids


def _lookup(
    text: Tensor, tokens: Any, ids: Any, missing: int | None, absent: int, absent_buckets: int
) -> Tensor:
    if absent_buckets > 1:
        raise Inexact(f"`unseen_buckets` needs a hash, and {NO_BYTES}")
    tokens, ids = loaded(tokens), loaded(ids)
    tokens = tokens.to_pylist() if isinstance(tokens, pa.Array | pa.ChunkedArray) else [*tokens]
    ids = np.arange(len(tokens)) if ids is None else np.asarray(ids, np.int64)
    if missing is not None:
        tokens, ids = [*tokens, ""], np.append(ids, missing)
    return text.looked_up(tokens, ids, absent)


PRIMITIVES: Table = {
    "constant": _constant,
    "broadcast": _broadcast,
    "add": _operator("Add"),
    "subtract": _operator("Sub"),
    "multiply": _operator("Mul"),
    "divide": _operator("Div"),
    "remainder": _operator("Mod", fmod=1),
    "power": _operator("Pow"),
    "log": _operator("Log"),
    "sqrt": _operator("Sqrt"),
    "abs": _operator("Abs"),
    "round": with_settings(_round),
    "clip": with_settings(_clip),
    "finite": plain(lambda x: x.unless(abs(x) > MAX_MAGNITUDE, math.nan)),
    "less": _less,
    "equal": plain(Tensor.equals),
    "is_missing": plain(Tensor.is_missing),
    "and": _operator("And"),
    "or": _operator("Or"),
    "not": _operator("Not"),
    "where": plain(lambda condition, if_true, if_false: if_false.unless(condition, if_true)),
    "fill": with_settings(lambda x, value: x.unless(x.is_missing(), value)),
    "check": with_settings(lambda x, good, expected: x.requiring(good, f"expected {expected}")),
    "cast": plain(lambda x: x.cast(NUMBER)),
    "format": plain(values.as_text),
    "parse_number": plain(values.as_numbers),
    "parse_time": with_settings(lambda text, format, advice: seconds_of(text, format)),
    "concat": with_settings(_concat),
    "lower": refused(f"`lower` changes letters, and {NO_BYTES}"),
    "normalize": refused(NO_BYTES),
    "matches": with_settings(Tensor.matches),
    "replace": refused("no standard operator replaces the match of a pattern"),
    "trim_zeros": with_settings(_trim_zeros),
    "length": refused(f"`length` and `substring` count characters, and {NO_BYTES}"),
    "slice": refused(f"`substring` cuts text, and {NO_BYTES}"),
    "split": with_settings(_split),
    "list_length": _list_length,
    "list_contains": _list_contains,
    "bucketize": with_settings(_bucketize),
    "hash": refused(NO_BYTES),
    "lookup": with_settings(_lookup),
    "gather": lambda expr: lambda like, places: places.picks(batch.served_values(expr), NUMBER),
    "opaque": refused("it has no form in ONNX's standard operators"),
}
