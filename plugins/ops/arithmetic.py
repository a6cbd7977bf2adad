"""Ops that map each number to another. Missing stays missing, and none gives an infinity."""

from typing import ClassVar, Self

from pydantic import model_validator

from shardmill.expressions.expr import Expr, call, where
from shardmill.recipe.op import Op


class Clip(Op):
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

    def lower(self, x: Expr) -> Expr:
        return x.clip(self.min, self.max)


class Log(Op):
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

    def lower(self, x: Expr) -> Expr:
        return (x.clip(self.floor) + self.offset).log()


class LogSquare(Op):
    """floor(ln(x)²) above 2, and otherwise x without its fraction. Follow it with `categorify`."""

    def lower(self, x: Expr) -> Expr:
        logarithm = x.clip(2).log()
        # Exported models then find the steps by x itself, for every count that 64 bits can hold.
        steps = call("steps", x, (logarithm * logarithm).trunc(), above=2.0, up_to=2.0**64)
        return where(x > 2, steps, x.trunc())
