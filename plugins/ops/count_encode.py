"""Tokens to their counts."""

from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.expressions.expr import Expr
from shardmill.kernels.buffers import values_of
from shardmill.recipe.op import FittedOp, State, TakesText
from shardmill.recipe.statistics.tokens import TokenCounts
from shardmill.tables.types import Kind


class CountEncode(TakesText, FittedOp):
    """How often a token occurs in the training rows. Missing counts as a token; unseen gives 0."""

    gives: ClassVar[Kind] = Kind.NUMBER
    takes_views: ClassVar[bool] = True

    def statistic(self) -> TokenCounts:
        return TokenCounts()

    def fit(self, gathered: pa.Table | None) -> State:
        return State(table=gathered)

    def lower(self, x: Expr, state: State) -> Expr:
        rows = x.lookup(lambda: state.column("token"))
        # An unseen token is found at -1.
        return rows.gather(lambda: np.append(values_of(state.column("count").combine_chunks()), 0))
