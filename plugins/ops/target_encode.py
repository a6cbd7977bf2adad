"""Tokens to their mean labels."""

from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeFloat

from shardmill.expressions.expr import Expr
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.matrices import matrix_of
from shardmill.recipe.op import FittedOp, State, TakesText
from shardmill.recipe.statistics.tokens import CARRY_UNITS, LABEL_UNITS, TokenTargets
from shardmill.tables.types import Kind


class TargetEncode(TakesText, FittedOp):
    """A token's mean label, drawn toward the mean of all rows by `smoothing` imaginary rows.

    A training row is encoded from the other `folds` alone, so its own label cannot leak into it. A
    request uses all folds. `target` names another label or a column of numbers. Values count to six
    decimal places, and may be up to 1e12 in size.
    """

    gives: ClassVar[Kind] = Kind.NUMBER
    takes_views: ClassVar[bool] = True
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    smoothing: NonNegativeFloat = 20
    seed: int = 0
    # A label's name, or a column of numbers. Default: the first label.
    target: str | None = None

    @property
    def label_name(self) -> str | None:
        return self.target

    def statistic(self) -> TokenTargets:
        return TokenTargets(folds=self.folds, seed=self.seed)

    def fit(self, gathered: pa.Table | None) -> State:
        assert gathered is not None
        carries = self._by_fold(gathered, "carry")
        if (np.abs(carries) + 1).sum(axis=1).max(initial=0) >= 2**63 // CARRY_UNITS:
            return State(table=gathered)
        # Sums that fit in int64 are stored whole, with no carries.
        sums = self._by_fold(gathered, "sum") + carries * CARRY_UNITS
        table = gathered.select(range(1 + self.folds))
        for fold in range(self.folds):
            table = table.append_column(f"sum_{fold}", column_of(sums[:, fold].copy()))
        return State(table=table)

    def means(self, state: State) -> Array:
        """A row per token, then one for unseen tokens; a column per fold, then one for no fold."""
        counts, sums = (self._without_each_fold(state.table, kind) for kind in ("count", "sum"))
        if state.table and "carry_0" in state.table.column_names:
            sums = sums + self._without_each_fold(state.table, "carry") * float(CARRY_UNITS)
        sums = sums / LABEL_UNITS
        prior = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        weights = counts + self.smoothing
        smoothed = (sums + self.smoothing * prior) / np.where(counts > 0, weights, 1)
        return np.where(counts > 0, smoothed, prior)  # type: ignore[no-any-return]

    def lower(self, x: Expr, state: State) -> Expr:
        rows = x.lookup(lambda: state.column("token"))
        return rows.gather(lambda: self.means(state), fold_of=self.statistic().fold_of)

    def _by_fold(self, table: pa.Table, kind: str) -> Array:
        return matrix_of([table[f"{kind}_{n}"].combine_chunks() for n in range(self.folds)])

    def _without_each_fold(self, table: pa.Table, kind: str) -> Array:
        padded = np.pad(self._by_fold(table, kind), ((0, 1), (0, 1)))
        return np.subtract(padded.sum(axis=1, keepdims=True), padded)  # type: ignore[no-any-return]
