"""Ops that map each number to another. Missing stays missing, and none gives an infinity."""

from typing import ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import model_validator

from shardmill.engine.op import Context, Op
from shardmill.engine.types import Kind
from shardmill.kernels.buffers import Array, column_of, values_of


class Arithmetic(Op):
    """An op from numbers to numbers."""

    gives: ClassVar[Kind] = Kind.NUMBER


class Clip(Arithmetic):
    """Raise values to `min`, and lower them to `max`."""

    keeps_order: ClassVar[bool] = True
    min: float | None = None
    max: float | None = None

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`")
        return self

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return column_of(np.clip(values_of(column), self.min, self.max))


class Log(Arithmetic):
    """ln(max(x, floor) + offset)."""

    shorthand: ClassVar[str] = "offset"
    keeps_order: ClassVar[bool] = True
    is_exact: ClassVar[bool] = False
    offset: float = 1
    floor: float = 0

    @model_validator(mode="after")
    def _stays_finite(self) -> Self:
        if self.floor + self.offset <= 0:
            raise ValueError("`floor` + `offset` must be above 0, or the logarithm is not finite")
        return self

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        values = np.maximum(values_of(column), self.floor)
        values += self.offset
        return column_of(np.log(values, out=values))


class LogSquare(Arithmetic):
    """floor(ln(x)²) above 2, and otherwise x without its fraction. Follow it with `categorify`."""

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return column_of(log_square(values_of(column)))


def log_square(values: Array) -> Array:
    return np.trunc(np.where(values > 2, np.log(np.fmax(values, 2)) ** 2, values))
