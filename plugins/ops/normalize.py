"""Shifting and scaling by what the training rows show. A constant column is only shifted."""

import math
from typing import ClassVar, Literal

import pyarrow as pa

from shardmill.expressions.expr import Expr
from shardmill.recipe.op import FittedOp, State
from shardmill.recipe.statistics.numbers import Moments, Range
from shardmill.tables.types import Kind

EMPTY = "has no values"
CONSTANT = "has the same value in every row"


class Affine(FittedOp):
    """An op that gives (x - shift) / scale."""

    gives: ClassVar[Kind] = Kind.NUMBER
    keeps_order: ClassVar[bool] = True

    def lower(self, x: Expr, state: State) -> Expr:
        return (x - float(state.facts["shift"])) / float(state.facts["scale"])


def _state(shift: float, scale: float, has_values: bool) -> State:
    if scale:
        return State({"shift": shift, "scale": scale})
    return State({"shift": shift, "scale": 1.0}, warning=CONSTANT if has_values else EMPTY)


class Standardize(Affine):
    """(x - mean) / deviation. A constant column is only shifted.

    `ddof: 1` takes the sample deviation, as pandas does.
    """

    ddof: Literal[0, 1] = 0

    def statistic(self) -> Moments:
        return Moments()

    def fit(self, gathered: pa.Table | None) -> State:
        count, total, squares = Moments.of(gathered)
        mean = total / max(count, 1)
        variance = (squares - mean * total) / max(count - self.ddof, 1)
        return _state(float(mean), math.sqrt(max(float(variance), 0)), count > 0)


class MinMax(Affine):
    """(x - min) / (max - min). A constant column is only shifted.

    Later values may fall outside 0 to 1.
    """

    def statistic(self) -> Range:
        return Range()

    def fit(self, gathered: pa.Table | None) -> State:
        low, high = (bounds := Range.of(gathered)) or (0.0, 0.0)
        return _state(low, high - low, bounds is not None)


class SubtractMin(Affine):
    """x - min. Ops with the same `shared` name take the minimum of all their columns."""

    shared: str | None = None

    @property
    def shared_name(self) -> str | None:
        return self.shared

    def statistic(self) -> Range:
        return Range()

    def fit(self, gathered: pa.Table | None) -> State:
        bounds = Range.of(gathered)
        return _state(bounds[0], 1.0, True) if bounds else _state(0.0, 0.0, False)
