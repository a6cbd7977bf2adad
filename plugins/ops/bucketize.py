"""Numbers to the ids of their buckets."""

from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
from pydantic import Field, model_validator

from shardmill.expressions.expr import Expr
from shardmill.kernels.buffers import Array
from shardmill.plugins.ops.normalize import CONSTANT, EMPTY
from shardmill.recipe.op import FittedOp, IdSpace, State, Statistic
from shardmill.recipe.statistics.numbers import Range, ValueCounts
from shardmill.tables.types import Kind

Count = Annotated[int, Field(ge=1, le=1_000_000)]
# By the number of distinct values.
WARNINGS = {0: EMPTY, 1: CONSTANT}


class Bucketize(FittedOp):
    """Give a number the id of its bucket, which is how many edges are at or below it.

    Example: `bucketize: {quantiles: 32}`.

    Missing gets the id after the last bucket, or counts as `missing_as`. Give one of:

    - `quantiles: N`, for up to N buckets of equal share. A value that fills a bucket has it to
      itself. Edges are exact up to 65,536 distinct values, and past that `fitted/state.json` bounds
      their `relative_error`.
    - `uniform: N`, for N edges at equal steps above the minimum. x is first raised by 1e-8 +
      1e-5·|x|, so that rounding does not put a value below its edge.
    - `edges`, which lists them.
    """

    shorthand: ClassVar[str] = "uniform"
    gives: ClassVar[Kind] = Kind.ID
    keeps_order: ClassVar[bool] = True
    uniform: Count | None = None
    quantiles: Count | None = None
    edges: tuple[float, ...] | None = None
    missing_as: float | None = None

    @model_validator(mode="after")
    def _has_one_method(self) -> Self:
        if [self.uniform, self.quantiles, self.edges].count(None) != 2:
            raise ValueError("give exactly one of `uniform`, `quantiles` and `edges`")
        if self.edges is not None and (not self.edges or np.any(np.diff(self.edges) <= 0)):
            raise ValueError("`edges` must be a rising list of numbers")
        return self

    def statistic(self) -> Statistic | None:
        if self.uniform:
            return Range()
        return ValueCounts() if self.quantiles else None

    def fit(self, gathered: pa.Table | None) -> State:
        facts: dict[str, Any] = {"edges": list(self.edges or ())}
        warning = None
        if self.uniform:
            return self.fit_range(Range.of(gathered))
        if self.quantiles:
            values, counts, dropped_bits = ValueCounts.of(gathered)
            facts["edges"] = _quantile_edges(values, counts, self.quantiles)
            facts["relative_error"] = 2.0 ** (dropped_bits - 52) if dropped_bits else 0.0
            warning = WARNINGS.get(len(values))
        return State(facts, ids=self._ids(len(facts["edges"])), warning=warning)

    def fit_range(self, bounds: tuple[float, float] | None) -> State:
        warning = WARNINGS.get(len(set(bounds or ())))
        facts = {"min": bounds[0], "max": bounds[1]} if bounds else {}
        return State(facts, ids=self._ids(self.uniform or 0), warning=warning)

    def edges_of(self, state: State) -> Array:
        """The buckets' edges. For `uniform`, the first is the minimum, which all reach."""
        if not self.uniform:
            return np.array(state.facts["edges"], np.float64)
        if not state.facts:
            return np.full(self.uniform + 1, np.inf)
        return np.linspace(state.facts["min"], state.facts["max"], self.uniform + 1)

    def lower(self, x: Expr, state: State) -> Expr:
        edges = self.edges_of(state)
        return x.bucketize(edges, missing_as=self.missing_as, uniform=bool(self.uniform))

    def _ids(self, edges: int) -> IdSpace:
        if self.missing_as is None:
            return IdSpace(size=edges + 2, missing=edges + 1)
        return IdSpace(size=edges + 1)


def _quantile_edges(values: Array, counts: Array, buckets: int) -> list[float]:
    """Edge k is the value at place floor(k n / buckets) in sorted order. Repeats count once.

    A value that fills a whole bucket keeps it to itself: the next value is an edge too.
    """
    if not len(values):
        return []
    places = np.arange(buckets) * counts.sum() // buckets
    chosen, repeats = np.unique(
        np.searchsorted(np.cumsum(counts), places, side="right"), return_counts=True
    )
    chosen = np.union1d(chosen, chosen[repeats > 1] + 1)
    return list(values[chosen[(chosen > 0) & (chosen < len(values))]].tolist())
