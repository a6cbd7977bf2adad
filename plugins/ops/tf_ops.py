"""The built-in ops in TensorFlow's own operations, so that a saved model needs no shardmill.

Each takes and gives a flat tensor: text, empty when missing, or float64, NaN when missing.
"""

import math
from typing import Any

import numpy as np

from shardmill.dataset.keras_values import clipped, edges_reached
from shardmill.dataset.lowering import Lookup, Lowering, lowering_of, number, tf, trimmed
from shardmill.engine.op import State
from shardmill.plugins.ops.arithmetic import Clip, Log, LogSquare
from shardmill.plugins.ops.bucketize import Bucketize
from shardmill.plugins.ops.categorify import Categorify, GivenVocabulary
from shardmill.plugins.ops.count_encode import CountEncode
from shardmill.plugins.ops.date_part import DatePart
from shardmill.plugins.ops.fill import Fill
from shardmill.plugins.ops.hash import Hash
from shardmill.plugins.ops.log_square_edges import COVERED, log_square_edges
from shardmill.plugins.ops.normalize import Affine
from shardmill.plugins.ops.target_encode import TargetEncode
from shardmill.plugins.ops.text import Extract, KeepText, Lower, SplitText, WholeNumber
from shardmill.plugins.ops.tf_times import date_part


def _where_present(function: Lowering) -> Lowering:
    return lambda x: tf.where(tf.math.is_nan(x), x, function(x))


@lowering_of.register
def _clip(op: Clip, state: State, lookup: Lookup) -> Lowering:
    low, high = -math.inf if op.min is None else op.min, math.inf if op.max is None else op.max
    return lambda x: clipped(x, low, high)


@lowering_of.register
def _log(op: Log, state: State, lookup: Lookup) -> Lowering:
    return _where_present(
        lambda x: tf.math.log(tf.maximum(x, number(op.floor)) + number(op.offset))
    )


@lowering_of.register
def _log_square(op: LogSquare, state: State, lookup: Lookup) -> Lowering:
    def apply(x: Any) -> Any:
        squares = tf.cast(tf.searchsorted(number(log_square_edges()), x, side="right"), tf.float64)
        x = tf.where(x > 2, tf.where(x > COVERED, tf.square(tf.math.log(x)), squares), x)
        return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))

    return apply


@lowering_of.register
def _fill(op: Fill, state: State, lookup: Lookup) -> Lowering:
    if isinstance(op.value, str):
        return lambda text: tf.where(text == "", op.value, text)
    return lambda x: tf.where(tf.math.is_nan(x), number(op.value), x)


@lowering_of.register
def _affine(op: Affine, state: State, lookup: Lookup) -> Lowering:
    return lambda x: (x - number(state.facts["shift"])) / number(state.facts["scale"])


@lowering_of.register
def _bucketize(op: Bucketize, state: State, lookup: Lookup) -> Lowering:
    edges = op.edges_of(state)[1 if op.uniform else 0 :]

    def apply(x: Any) -> Any:
        if op.missing_as is not None:
            x = tf.where(tf.math.is_nan(x), number(op.missing_as), x)
        if op.uniform:
            x += number(1e-8) + number(1e-5) * tf.abs(x)
        ids = edges_reached(edges, x)
        return tf.where(tf.math.is_nan(x), tf.constant(len(edges) + 1, tf.int64), ids)

    return apply


@lowering_of.register
def _categorify(op: Categorify, state: State, lookup: Lookup) -> Lowering:
    assert state.table is not None
    assert state.ids is not None
    find, space = lookup(state.table["token"], state.table["id"].to_numpy()), state.ids

    def apply(text: Any) -> Any:
        ids = find(text)
        unseen = space.unseen + tf.strings.to_hash_bucket_fast(text, op.unseen_buckets)
        ids = tf.where(ids < 0, unseen, ids)
        if space.missing is None:
            return ids
        return tf.where(text == "", tf.constant(space.missing, tf.int64), ids)

    return apply


@lowering_of.register
def _given_vocabulary(op: GivenVocabulary, state: State, lookup: Lookup) -> Lowering:
    return _categorify(op.settings, state, lookup)


def _by_token(state: State, values: Any, lookup: Lookup) -> Lowering:
    """Look up `values`: one for each row of the state's table, and a last for unseen tokens."""
    assert state.table is not None
    find = lookup(state.table["token"], np.arange(len(state.table)))
    return lambda text: tf.gather(number(values), find(text) % len(values))


@lowering_of.register
def _count_encode(op: CountEncode, state: State, lookup: Lookup) -> Lowering:
    return _by_token(state, op.counts(state), lookup)


@lowering_of.register
def _target_encode(op: TargetEncode, state: State, lookup: Lookup) -> Lowering:
    return _by_token(state, op.means(state)[:, -1], lookup)


@lowering_of.register
def _hash(op: Hash, state: State, lookup: Lookup) -> Lowering:
    def from_hex(text: Any) -> Any:
        is_hex = tf.strings.regex_full_match(text, "[0-9a-fA-F]{0,64}")
        with tf.control_dependencies([tf.Assert(tf.reduce_all(is_hex), ["not hexadecimal", text])]):
            codes = tf.cast(tf.strings.unicode_decode(text, "UTF-8"), tf.int64)
        digits = tf.reverse(codes % 16 + codes // 64 * 9, [1]).to_tensor()
        weights = tf.constant([pow(16, place, op.buckets) for place in range(64)], tf.int64)
        return tf.reduce_sum(digits * weights[: tf.shape(digits)[1]], axis=1) % op.buckets

    if op.method == "hex":
        return from_hex
    return lambda text: tf.strings.to_hash_bucket_fast(text, op.buckets)


@lowering_of.register
def _keep_text(op: KeepText, state: State, lookup: Lookup) -> Lowering:
    return lambda text: text


@lowering_of.register
def _lower(op: Lower, state: State, lookup: Lookup) -> Lowering:
    # TensorFlow treats a dotted capital I and a final sigma specially, and Arrow does not.
    def apply(text: Any) -> Any:
        for capital, small in (("\u0130", "i"), ("\u03a3", "\u03c3")):
            text = tf.strings.regex_replace(text, capital, small)
        return tf.strings.lower(text, encoding="utf-8")

    return apply


@lowering_of.register
def _whole_number(op: WholeNumber, state: State, lookup: Lookup) -> Lowering:
    return lambda text: tf.strings.regex_replace(text, op.pattern, r"\1\2")


@lowering_of.register
def _extract(op: Extract, state: State, lookup: Lookup) -> Lowering:
    return lambda text: tf.strings.regex_replace(text, *op.substitution)


@lowering_of.register
def _split(op: SplitText, state: State, lookup: Lookup) -> Lowering:
    def apply(text: Any) -> Any:
        items = tf.ragged.map_flat_values(trimmed, tf.strings.split(text, op.separator))
        return tf.ragged.boolean_mask(items, tf.not_equal(items, ""))

    return apply


@lowering_of.register
def _date_part(op: DatePart, state: State, lookup: Lookup) -> Lowering:
    return date_part(op)
