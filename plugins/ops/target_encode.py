"""Tokens to their mean labels."""

from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
from pydantic import Field, NonNegativeFloat

from shardmill.engine.op import Context, FittedOp, State, TakesText, Transform
from shardmill.engine.statistics.tokens import LABEL_UNITS, TokenTargets, index_of
from shardmill.engine.types import Kind
from shardmill.kernels.buffers import Array, column_of, matrix_of, text_of


class TargetEncode(TakesText, FittedOp):
    """A token's mean label, drawn toward the mean of all rows by `smoothing` imaginary rows.

    A training row is encoded from the other folds alone, so its own label cannot leak into it.
    """

    gives: ClassVar[Kind] = Kind.NUMBER
    takes_views: ClassVar[bool] = True
    folds: Annotated[int, Field(ge=2, le=20)] = 5
    smoothing: NonNegativeFloat = 20
    seed: int = 0

    def statistic(self) -> TokenTargets:
        return TokenTargets(folds=self.folds, seed=self.seed)

    def fit(self, gathered: pa.Table | None) -> State:
        return State(table=gathered)

    def means(self, state: State) -> Array:
        """A row per token, then one for unseen tokens; a column per fold, then one for no fold."""
        counts, sums = (self._without_each_fold(state.table, kind) for kind in ("count", "sum"))
        sums = sums / LABEL_UNITS
        prior = sums.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
        weights = counts + self.smoothing
        smoothed = (sums + self.smoothing * prior) / np.where(counts > 0, weights, 1)
        return np.where(counts > 0, smoothed, prior)  # type: ignore[no-any-return]

    def bind(self, state: State) -> Transform:
        index, means, statistic = index_of(state.table), self.means(state), self.statistic()

        def encode(column: pa.Array, context: Context) -> pa.Array:
            folds: Array | int = self.folds
            if context.in_fit is not None:
                folds = np.where(context.in_fit, statistic.fold_of(context.row_numbers), self.folds)
            return column_of(means[index.find(text_of(column)), folds])

        return encode

    def _without_each_fold(self, table: pa.Table, kind: str) -> Array:
        folds = matrix_of([table[f"{kind}_{n}"].combine_chunks() for n in range(self.folds)])
        padded = np.pad(folds, ((0, 1), (0, 1)))
        return np.subtract(padded.sum(axis=1, keepdims=True), padded)  # type: ignore[no-any-return]
