"""The built-in ops in ONNX's standard operators, so that an exported model needs no shardmill."""

import math

import numpy as np

from shardmill.dataset.exporting import Inexact
from shardmill.dataset.onnx.graph import NUMBER, Tensor
from shardmill.dataset.onnx.lowering import in_onnx
from shardmill.dataset.onnx.values import parts, trimmed, truncated
from shardmill.engine.op import State
from shardmill.kernels.buffers import Array
from shardmill.plugins.ops.arithmetic import Clip, Log, LogSquare
from shardmill.plugins.ops.bucketize import Bucketize
from shardmill.plugins.ops.categorify import Categorify, GivenVocabulary
from shardmill.plugins.ops.count_encode import CountEncode
from shardmill.plugins.ops.date_part import DatePart
from shardmill.plugins.ops.fill import Fill
from shardmill.plugins.ops.hash import Hash
from shardmill.plugins.ops.log_square_edges import COVERED, log_square_edges
from shardmill.plugins.ops.normalize import Affine
from shardmill.plugins.ops.onnx_times import date_part
from shardmill.plugins.ops.target_encode import TargetEncode
from shardmill.plugins.ops.text import KeepText, SplitText, WholeNumber

NO_BYTES = "no standard operator reads the bytes of a text"


@in_onnx.register
def _clip(op: Clip, state: State, x: Tensor) -> Tensor:
    x = x if op.min is None else x.unless(x < op.min, op.min)
    return x if op.max is None else x.unless(x > op.max, op.max)


@in_onnx.register
def _log(op: Log, state: State, x: Tensor) -> Tensor:
    return (x.unless(x < op.floor, op.floor) + op.offset).then("Log")


@in_onnx.register
def _log_square(op: LogSquare, state: State, x: Tensor) -> Tensor:
    logarithm = x.then("Log")
    squares = x.edges_reached(log_square_edges()).cast(NUMBER)
    return truncated(x.unless(x > 2, squares.unless(x > COVERED, logarithm * logarithm)))


@in_onnx.register
def _fill(op: Fill, state: State, values: Tensor) -> Tensor:
    return values.unless(values.is_missing(), op.value)


@in_onnx.register
def _affine(op: Affine, state: State, x: Tensor) -> Tensor:
    return (x - float(state.facts["shift"])) / float(state.facts["scale"])


@in_onnx.register
def _bucketize(op: Bucketize, state: State, x: Tensor) -> Tensor:
    edges = op.edges_of(state)[1 if op.uniform else 0 :]
    if op.missing_as is not None:
        x = x.unless(x.is_missing(), op.missing_as)
    if op.uniform:
        x = x + (abs(x) * 1e-5 + 1e-8)
    ids = x.edges_reached(edges)
    return ids.unless(x.is_missing(), len(edges) + 1) if op.missing_as is None else ids


@in_onnx.register
def _categorify(op: Categorify, state: State, text: Tensor) -> Tensor:
    assert state.table is not None
    assert state.ids is not None
    if op.unseen_buckets > 1:
        raise Inexact(f"`unseen_buckets` needs a hash, and {NO_BYTES}")
    tokens, ids = state.table["token"].to_pylist(), state.table["id"].to_numpy()
    if state.ids.missing is not None:
        tokens, ids = [*tokens, ""], np.append(ids, state.ids.missing)
    return text.looked_up(tokens, ids, state.ids.unseen or 0)


@in_onnx.register
def _given_vocabulary(op: GivenVocabulary, state: State, text: Tensor) -> Tensor:
    return _categorify(op.settings, state, text)


def _by_token(state: State, numbers: Array, text: Tensor) -> Tensor:
    """Look up `numbers`: one for each row of the state's table, and a last for unseen tokens."""
    assert state.table is not None
    rows = text.looked_up(state.table["token"].to_pylist(), np.arange(len(state.table)))
    return rows.picks(numbers, NUMBER)


@in_onnx.register
def _count_encode(op: CountEncode, state: State, text: Tensor) -> Tensor:
    return _by_token(state, op.counts(state), text)


@in_onnx.register
def _target_encode(op: TargetEncode, state: State, text: Tensor) -> Tensor:
    return _by_token(state, op.means(state)[:, -1], text)


@in_onnx.register
def _hash(op: Hash, state: State, text: Tensor) -> Tensor:
    raise Inexact(NO_BYTES)


@in_onnx.register
def _keep_text(op: KeepText, state: State, text: Tensor) -> Tensor:
    return text


@in_onnx.register
def _whole_number(op: WholeNumber, state: State, text: Tensor) -> Tensor:
    before_plus, after_plus = parts(parts(parts(text, ".", 2)[0], ",", 2)[0], "+", 2)
    return text.unless(text.matches(op.pattern), before_plus + after_plus)


@in_onnx.register
def _split(op: SplitText, state: State, text: Tensor) -> Tensor:
    items = text.then("StringSplit", delimiter=op.separator)
    return trimmed(items.flat()).at("Reshape", items.then("Shape"), allowzero=1)


@in_onnx.register
def _date_part(op: DatePart, state: State, text: Tensor) -> Tensor:
    return date_part(op, text).cast(NUMBER).unless(text.is_missing(), math.nan)
