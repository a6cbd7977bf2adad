"""Each primitive in TensorFlow. Values are flat tensors, and lists are ragged ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import batch
from shardmill.backends.keras import values
from shardmill.backends.keras.times import time_parser
from shardmill.backends.keras.values import number, ranks_of, requiring, tf
from shardmill.backends.program import (
    CompiledExpr,
    Function,
    Implementation,
    Inexact,
    Table,
    plain,
    refused,
    with_settings,
)
from shardmill.backends.rounding import with_exact_steps
from shardmill.expressions.expr import Expr, loaded
from shardmill.expressions.kinds import Kind
from shardmill.expressions.notation import COMMA_NUMBER, MAX_MAGNITUDE, WHOLE_NUMBER
from shardmill.kernels.buffers import Array


def compiled(expr: Expr, kept_tables: list[Any]) -> Callable[[Sequence[Any]], Any]:
    """A function from the tensors of an expression's columns to its own.

    Its lookup tables are added to `kept_tables`, which a layer must hold for them to be saved.

    Raises:
        Inexact: If TensorFlow cannot give the very same values.
    """
    table: Table = {**PRIMITIVES, "lookup": partial(_lookup, kept_tables=kept_tables)}
    program = CompiledExpr(with_exact_steps(expr), table)
    return lambda columns: program(columns[0], columns)


def token_finder(tokens: Any, ids: Any, kept_tables: list[Any]) -> Callable[[Any], Any]:
    """A function that gives each token's id, or -1. Without `ids`, those are the tokens' places."""
    if not len(tokens):
        return lambda text: -tf.ones_like(text, tf.int64)
    listed = tokens.to_pylist() if isinstance(tokens, pa.Array | pa.ChunkedArray) else [*tokens]
    ids = np.arange(len(listed)) if ids is None else np.asarray(ids, np.int64)
    with tf.init_scope():
        pairs = tf.lookup.KeyValueTensorInitializer(
            tf.constant(listed, tf.string), tf.constant(ids)
        )
        table = tf.lookup.StaticHashTable(pairs, -1)
    kept_tables.append(table)
    return lambda text: table.lookup(text)


def _by_kind(on_text: Callable[..., Any], on_numbers: Callable[..., Any]) -> Implementation:
    return lambda expr: plain(on_text if expr.arguments[-1].kind is Kind.TEXT else on_numbers)(expr)


def _tensor(value: bool | float | str) -> Any:
    return tf.constant(value) if isinstance(value, bool | str) else number(value)


def _constant(expr: Expr) -> Function:
    value = expr.value
    return lambda like: _tensor(value)


def _broadcast(expr: Expr) -> Function:
    def broadcast(like: Any, value: Any) -> Any:
        is_lists = isinstance(like, tf.RaggedTensor)
        return tf.fill([like.nrows() if is_lists else tf.shape(like)[0]], value)

    return broadcast


def _round(x: Any, mode: str) -> Any:
    if mode == "float32":
        return tf.cast(tf.cast(x, tf.float32), tf.float64)
    if mode == "trunc":
        return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))
    return tf.floor(x) if mode == "floor" else tf.math.rint(x)


def _clip(x: Any, low: float | None, high: float | None) -> Any:
    return values.clipped(x, -math.inf if low is None else low, math.inf if high is None else high)


def _is_missing(x: Any) -> Any:
    return x == "" if x.dtype == tf.string else tf.math.is_nan(x)


def _compared(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def of_numbers(x: Any, y: Any) -> Any:
        return compare(ranks_of(x), ranks_of(y)) & ~tf.math.is_nan(x) & ~tf.math.is_nan(y)

    return of_numbers


def _text_less(first: Any, second: Any) -> Any:
    shape = tf.broadcast_dynamic_shape(tf.shape(first), tf.shape(second))
    both = tf.stack([tf.broadcast_to(first, shape), tf.broadcast_to(second, shape)])
    # The space keeps the matrix from having no columns.
    letters = tf.strings.unicode_decode(" " + tf.reshape(both, [-1]), "UTF-8").to_tensor(-1)
    ones, others = tf.split(letters, 2)
    is_other = tf.cast(ones != others, tf.int32)
    is_first_other = (tf.cumsum(is_other, axis=1) == 1) & (is_other == 1)
    return tf.reshape(tf.reduce_any(is_first_other & (ones < others), axis=1), shape)


def _concat(first: Any, *rest: Any, separator: str) -> Any:
    return tf.strings.join([first, *rest], separator)


def _lower(text: Any) -> Any:
    # TensorFlow treats a dotted capital I and a final sigma specially, and Arrow does not.
    for capital, small in (("\u0130", "i"), ("\u03a3", "\u03c3")):
        text = tf.strings.regex_replace(text, capital, small)
    return tf.strings.lower(text, encoding="utf-8")


def _trim_zeros(text: Any, whole_only: bool, has_commas: bool) -> Any:
    if has_commas:
        text = tf.strings.regex_replace(text, COMMA_NUMBER, r"\1.\2")
    if whole_only:
        return tf.strings.regex_replace(text, WHOLE_NUMBER, r"\1\2")
    return values.without_zeros(text)


def _slice(text: Any, start: Any, stop: Any) -> Any:
    start, count = tf.cast(start, tf.int32), tf.cast(stop - start, tf.int32)
    # TensorFlow refuses to start at the end of a text.
    return tf.strings.substr(text + " ", start, count, unit="UTF8_CHAR")


def _split(text: Any, separator: str) -> Any:
    items = tf.ragged.map_flat_values(values.trimmed, tf.strings.split(text, separator))
    return tf.ragged.boolean_mask(items, tf.not_equal(items, ""))


def _list_contains(lists: Any, wanted: Any) -> Any:
    rows = lists.value_rowids()
    is_found = (lists.values == tf.gather(wanted, rows)) & ~_is_missing(lists.values)
    return tf.math.unsorted_segment_sum(tf.cast(is_found, tf.int64), rows, lists.nrows()) > 0


def _bucketize(x: Any, edges: Array, uniform: bool, missing_as: float) -> Any:
    edges = edges[1:] if uniform else edges
    if not math.isnan(missing_as):
        x = tf.where(tf.math.is_nan(x), number(missing_as), x)
    if uniform:
        x += number(1e-8) + number(1e-5) * tf.abs(x)
    ids = values.edges_reached(edges, x)
    return tf.where(tf.math.is_nan(x), tf.constant(len(edges) + 1, tf.int64), ids)


def _hash(text: Any, buckets: int, method: str) -> Any:
    if method != "hex":
        return tf.strings.to_hash_bucket_fast(text, buckets)
    text = requiring(
        text, tf.strings.regex_full_match(text, "[0-9a-fA-F]{0,64}"), "not hexadecimal"
    )
    codes = tf.cast(tf.strings.unicode_decode(text, "UTF-8"), tf.int64)
    digits = tf.reverse(codes % 16 + codes // 64 * 9, [1]).to_tensor()
    weights = tf.constant([pow(16, place, buckets) for place in range(64)], tf.int64)
    return tf.reduce_sum(digits * weights[: tf.shape(digits)[1]], axis=1) % buckets


def _lookup(expr: Expr, kept_tables: list[Any] | None = None) -> Function:
    tokens, ids = loaded(expr.settings["tokens"]), loaded(expr.settings["ids"])
    find = token_finder(tokens, ids, [] if kept_tables is None else kept_tables)
    missing, absent, buckets = (expr.settings[n] for n in ("missing", "absent", "absent_buckets"))

    def look_up(like: Any, text: Any) -> Any:
        found = find(text)
        others = absent + tf.strings.to_hash_bucket_fast(text, max(buckets, 1))
        found = tf.where(found < 0, others, found)
        return found if missing is None else tf.where(text == "", np.int64(missing), found)

    return look_up


def _gather(expr: Expr) -> Function:
    table = batch.served_values(expr)
    return lambda like, places: tf.gather(number(table), places % len(table))


def _opaque(expr: Expr) -> Function:
    if not expr.settings["in_tensorflow"]:
        raise Inexact("it has no `in_tensorflow`")
    return plain(expr.settings["in_tensorflow"]())(expr)


PRIMITIVES: Table = {
    "constant": _constant,
    "broadcast": _broadcast,
    "add": plain(tf.add),
    "subtract": plain(tf.subtract),
    "multiply": plain(tf.multiply),
    "divide": plain(values.divided),
    "remainder": plain(tf.truncatemod),
    "power": plain(tf.pow),
    "log": plain(tf.math.log),
    "sqrt": plain(tf.sqrt),
    "abs": plain(tf.abs),
    "round": with_settings(_round),
    "clip": with_settings(_clip),
    "finite": plain(lambda x: tf.where(tf.abs(x) > number(MAX_MAGNITUDE), number(math.nan), x)),
    "less": _by_kind(_text_less, _compared(tf.less)),
    "equal": _by_kind(tf.equal, _compared(tf.equal)),
    "is_missing": plain(_is_missing),
    "and": plain(tf.logical_and),
    "or": plain(tf.logical_or),
    "not": plain(tf.logical_not),
    "where": plain(tf.where),
    "fill": with_settings(lambda x, value: tf.where(_is_missing(x), _tensor(value), x)),
    "check": with_settings(lambda x, good, expected: requiring(x, good, f"expected {expected}")),
    "cast": plain(lambda x: tf.cast(x, tf.float64)),
    "format": plain(values.as_text),
    "parse_number": plain(values.as_numbers),
    "parse_time": lambda expr: plain(time_parser(expr.settings["format"]))(expr),
    "concat": with_settings(_concat),
    "lower": plain(_lower),
    "normalize": refused("TensorFlow has no Unicode normalization built in"),
    "matches": with_settings(tf.strings.regex_full_match),
    "replace": with_settings(
        lambda text, pattern, replacement: tf.strings.regex_replace(text, pattern, replacement)
    ),
    "trim_zeros": with_settings(_trim_zeros),
    "length": plain(lambda text: tf.cast(tf.strings.length(text, "UTF8_CHAR"), tf.float64)),
    "slice": plain(_slice),
    "split": with_settings(_split),
    "list_length": plain(lambda lists: tf.cast(lists.row_lengths(), tf.float64)),
    "list_contains": plain(_list_contains),
    "bucketize": with_settings(_bucketize),
    "hash": with_settings(_hash),
    "lookup": _lookup,
    "gather": _gather,
    "opaque": _opaque,
}
