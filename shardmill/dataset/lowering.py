"""Ops as functions of TensorFlow tensors, for the plan's Keras back end."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.dataset.exporting import Inexact
from shardmill.engine.op import BaseOp, State

# Where the functions for the built-in ops are registered.
BUILT_IN = "shardmill.plugins.ops.tf_ops"
tf = import_extra("tensorflow", "tensorflow")
Lowering = Callable[[Any], Any]
# Makes a function that gives the id of each token, or -1. The layer keeps its table alive.
Lookup = Callable[[pa.ChunkedArray, Any], Lowering]


def number(value: Any) -> Any:
    return tf.constant(value, tf.float64)


def trimmed(text: Any) -> Any:
    return tf.strings.regex_replace(text, "^ +| +$", "")


@singledispatch
def lowering_of(op: BaseOp, state: State, lookup: Lookup) -> Lowering:
    """An op in TensorFlow: a function registered for its class, or its own `in_tensorflow`."""
    if not hasattr(op, "in_tensorflow"):
        raise Inexact("it has no `in_tensorflow`")
    lowering: Lowering = op.in_tensorflow(state)
    return lowering
