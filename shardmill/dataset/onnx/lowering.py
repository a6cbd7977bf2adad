"""Ops as ONNX operators."""

from functools import singledispatch

from shardmill.dataset.exporting import Inexact
from shardmill.dataset.onnx.graph import Tensor
from shardmill.engine.op import BaseOp, State

# Where the functions for the built-in ops are registered.
BUILT_IN = "shardmill.plugins.ops.onnx_ops"


@singledispatch
def in_onnx(op: BaseOp, state: State, values: Tensor) -> Tensor:
    """An op's result for flat text or float64. An op that makes lists gives a matrix of text.

    Raises `Inexact` if standard operators cannot give the very same values.
    """
    raise Inexact("it has no form in ONNX's standard operators")
