"""Bags of rows or queries that fit in memory, under ML.NET's names."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardmill.core.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.arguments import (
    checked_count,
    checked_fraction,
    checked_seed,
    rows_in,
)
from shardmill.plugins.jobs.bag.bagging.splitter import BagSplitter, Indices
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream


class BaggingProvider:
    """Draws bags with one draw per row. A row trains if its draw is below `train_fraction`.

    Bag 0 is drawn on construction. FastTree draws again before its first tree, which therefore
    trains on bag 1. As a scikit-learn `cv`, it yields bags 0 to `n_splits` - 1.

    >>> BaggingProvider(10, 0.7, seed=123).train
    array([5, 6, 7, 8, 9])
    """

    def __init__(
        self, rows: int, train_fraction: float = 0.7, seed: int = 123, *, n_splits: int = 5
    ) -> None:
        self._rows = checked_count("rows", rows, least=0)
        self._n_splits = checked_count("n_splits", n_splits, least=1)
        self._fraction = checked_fraction("train_fraction", train_fraction)
        self._seed = checked_seed(seed)
        self._stream = RandomStream(self._seed)
        self._bag = -1
        self.generate_new_bag()

    @property
    def bag(self) -> int:
        """The number of the current bag, from 0."""
        return self._bag

    @property
    def train(self) -> Indices:
        """The rows in the current bag, ascending."""
        return self._side(in_bag=True)

    @property
    def out_of_bag(self) -> Indices:
        """All other rows, ascending."""
        return self._side(in_bag=False)

    def generate_new_bag(self) -> None:
        """Move on to the next bag. Arrays taken from earlier bags keep their values."""
        self._bag += 1
        self._in_bag = self._draw(self._bag)
        self._sides: dict[bool, Indices] = {}

    @staticmethod
    def get_bag_count(num_trees: int, bag_size: int) -> int:
        """How many whole bags of `bag_size` trees an ensemble holds."""
        trees, size = (
            checked_count("num_trees", num_trees, least=0),
            checked_count("bag_size", bag_size, least=1),
        )
        if trees < size:
            raise BadInput(
                f"{trees} trees are fewer than one bag of {size}. "
                "Train more trees, or lower bag_size."
            )
        return trees // size

    @classmethod
    def scale_ensemble_leaves(
        cls, num_trees: int, bag_size: int, leaves: ArrayLike
    ) -> NDArray[np.float64]:
        """A copy of `leaves` times 1 / bag count, so that summing all trees averages the bags.

        This is for bags trained independently. It would only shrink the scores of a model whose
        boosting carries on across bags, as FastTree's does.
        """
        return np.asarray(leaves, np.float64) * (1.0 / cls.get_bag_count(num_trees, bag_size))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:  # noqa: N803
        """The number of bags, as scikit-learn asks for it."""
        return self._n_splits

    def split(
        self,
        X: Any = None,  # noqa: N803
        y: Any = None,
        groups: Any = None,
    ) -> Iterator[tuple[Indices, Indices]]:
        """Yield (train, out_of_bag) from bag 0, whichever bag is current.

        Rows with one value of `groups` stay together. X may have another number of rows than the
        provider, as in a nested search.
        """
        if groups is not None or (X is not None and rows_in(X) != self._rows):
            if groups is None:
                self._require_no_queries(rows_in(X))
            splitter = BagSplitter(self._n_splits, self._fraction, self._seed)
            yield from splitter.split(groups if X is None else X, y, groups)
            return
        for bag in range(self._n_splits):
            in_bag = self._draw(bag)
            yield np.flatnonzero(in_bag), np.flatnonzero(~in_bag)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: bag {self._bag} of {self._rows} rows at {self._fraction}>"

    def _draw(self, bag: int) -> NDArray[np.bool_]:
        return self._stream.below(self._fraction, bag * self._rows, self._rows)

    def _require_no_queries(self, rows: int) -> None:
        """Refuse other rows than the provider's, if it would need to know their queries."""

    def _side(self, *, in_bag: bool) -> Indices:
        if in_bag not in self._sides:
            self._sides[in_bag] = np.flatnonzero(self._in_bag if in_bag else ~self._in_bag)
        return self._sides[in_bag]


class RankingBaggingProvider(BaggingProvider):
    """Draws bags with one draw per query, so that a query's rows stay together.

    Query i holds rows `boundaries[i]` to `boundaries[i + 1] - 1`. An empty query uses up a draw.
    """

    def __init__(
        self,
        boundaries: ArrayLike,
        train_fraction: float = 0.7,
        seed: int = 123,
        *,
        n_splits: int = 5,
    ) -> None:
        self._query_sizes = _query_sizes(boundaries)
        super().__init__(int(self._query_sizes.sum()), train_fraction, seed, n_splits=n_splits)

    def _draw(self, bag: int) -> NDArray[np.bool_]:
        queries = len(self._query_sizes)
        return self._stream.below(self._fraction, bag * queries, queries).repeat(self._query_sizes)

    def _require_no_queries(self, rows: int) -> None:
        raise BadInput(
            f"X has {rows} rows, but the boundaries cover {self._rows}. "
            "Pass each row's query as `groups`."
        )


def _query_sizes(boundaries: ArrayLike) -> NDArray[np.int64]:
    advice = "Give each query's first row and then the row count: [0, *numpy.cumsum(sizes)]."
    edges = np.asarray(boundaries)
    if edges.ndim != 1 or not len(edges) or edges.dtype.kind not in "iu":
        raise BadInput(f"boundaries must be a flat, non-empty list of integers. {advice}")
    if edges[0] != 0:
        raise BadInput(f"boundaries must start at 0, not {edges[0]}. {advice}")
    sizes = np.diff(edges.astype(np.int64)).astype(np.int64)
    if (sizes < 0).any():
        at = int(np.argmax(sizes < 0)) + 1
        raise BadInput(
            f"boundaries may not fall, but boundaries[{at}] is {edges[at]} "
            f"after {edges[at - 1]}. {advice}"
        )
    return sizes
