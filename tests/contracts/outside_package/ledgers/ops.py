from collections import Counter
from typing import ClassVar

import pyarrow as pa

from shardmill.ops import FittedOp, Kind, State, TakesText, TokenCounts

from .folding import folded


class Share(TakesText, FittedOp):
    """The share of the training rows that hold a word, in any letter case."""

    gives: ClassVar[Kind] = Kind.NUMBER

    def statistic(self):
        return TokenCounts()

    def fit(self, gathered):
        counts = Counter()
        words = folded(gathered["token"].cast(pa.string())).to_pylist()
        for word, count in zip(words, gathered["count"].to_pylist(), strict=True):
            counts[word] += count
        return State({word: count / counts.total() for word, count in counts.items()})

    def bind(self, state):
        return lambda column, context: pa.array(
            [state.facts.get(word, 0.0) for word in folded(column).to_pylist()], pa.float64()
        )
