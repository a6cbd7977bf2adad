"""Tokens to their counts."""

from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.engine.op import FittedOp, State, TakesText, Transform
from shardmill.engine.statistics.tokens import TokenCounts, index_of
from shardmill.engine.types import Kind
from shardmill.kernels.buffers import Array, column_of, text_of, values_of


class CountEncode(TakesText, FittedOp):
    """How often a token occurs in the training rows. Missing counts as a token; unseen gives 0."""

    gives: ClassVar[Kind] = Kind.NUMBER
    takes_views: ClassVar[bool] = True

    def statistic(self) -> TokenCounts:
        return TokenCounts()

    def fit(self, gathered: pa.Table | None) -> State:
        return State(table=gathered)

    def counts(self, state: State) -> Array:
        """The count of each token in the state's table, and then 0 for unseen ones."""
        assert state.table is not None
        return np.append(values_of(state.table["count"].combine_chunks()), 0.0)

    def bind(self, state: State) -> Transform:
        index, counts = index_of(state.table), self.counts(state)
        # An unseen token is found at -1.
        return lambda column, context: column_of(counts[index.find(text_of(column))])
