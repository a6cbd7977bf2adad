"""Replacing missing values."""

from typing import ClassVar

import numpy as np
from pydantic import StrictStr

from shardmill.expressions.expr import Expr
from shardmill.kernels.buffers import column_of
from shardmill.recipe.op import Op
from shardmill.tables.types import Kind
from shardmill.tables.values import as_text


class Fill(Op):
    """Replace missing values. As the last op, `fill: nan` writes them as NaN.

    With a number, the column must hold numbers. Text in quotes, as in `fill: "0"`, makes this an op
    on text.
    """

    shorthand: ClassVar[str] = "value"
    keeps_order: ClassVar[bool] = True
    value: StrictStr | float = 0.0

    @property
    def takes(self) -> Kind:
        return Kind.TEXT if isinstance(self.value, str) else Kind.NUMBER

    def on_numerals(self) -> "Fill | None":
        if isinstance(self.value, str):
            return None
        return Fill(value=as_text(column_of(np.array([self.value], np.float64)))[0].as_py())

    def lower(self, x: Expr) -> Expr:
        return x.fill(self.value)
