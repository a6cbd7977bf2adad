"""Bags of rows or queries that fit in memory, under ML.NET's names."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.arguments import (
    checked_count,
    checked_fraction,
    checked_seed,
    rows_in,
)
from shardmill.plugins.jobs.bag.bagging.splitter import BagSplitter, Indices
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream


class BaggingProvider:
    """The bags of rows that ML.NET's FastTree draws, one bag at a time.

    Each row takes one draw, and trains if that is below `train_fraction`. Bag 0 is drawn on
    construction. FastTree draws again before its first tree, which therefore trains on bag 1.

    Args:
        rows: How many rows the data has.
        train_fraction: Each row's chance to be in a bag.
        seed: A signed 32-bit integer, as FastTree's `Seed`.
        n_splits: How many bags `split` gives, when the provider is a scikit-learn `cv`.

    Examples:
        >>> bags = BaggingProvider(10, 0.7, seed=123)
        >>> bags.train, bags.out_of_bag
        (array([5, 6, 7, 8, 9]), array([0, 1, 2, 3, 4]))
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
        """Count the whole bags in an ensemble.

        Args:
            num_trees: The trees in the ensemble.
            bag_size: The trees that train on one bag. It may not be more than `num_trees`.

        Returns:
            `num_trees // bag_size`.

        Examples:
            >>> BaggingProvider.get_bag_count(100, 30)
            3
        """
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
        """Scale leaf values, so that the sum of all trees is the mean of the bags.

        This is for bags trained independently. It would only shrink the scores of a model whose
        boosting carries on across bags, as FastTree's does.

        Args:
            num_trees: The trees in the ensemble.
            bag_size: The trees that train on one bag.
            leaves: The leaf values, in any shape.

        Returns:
            A copy of `leaves`, divided by the number of bags.

        Examples:
            >>> BaggingProvider.scale_ensemble_leaves(100, 50, [1.0, 3.0])
            array([0.5, 1.5])
        """
        return np.asarray(leaves, np.float64) * (1.0 / cls.get_bag_count(num_trees, bag_size))

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of bags, as scikit-learn asks for it."""
        return self._n_splits

    def split(
        self,
        X: Any = None,
        y: Any = None,
        groups: Any = None,
    ) -> Iterator[tuple[Indices, Indices]]:
        """Give bags 0 to `n_splits` - 1 as a scikit-learn splitter does, whichever bag is current.

        Args:
            X: The rows. They may be fewer or more than the provider's, as in a nested search.
            y: Ignored.
            groups: A value for each row. Rows with one value stay together.

        Returns:
            An iterator of each bag's (train, out_of_bag) row indices.

        Examples:
            >>> next(BaggingProvider(10).split())
            (array([5, 6, 7, 8, 9]), array([0, 1, 2, 3, 4]))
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
    """A `BaggingProvider` that takes one draw for each query, so that its rows stay together.

    Args:
        boundaries: Each query's first row, and then the row count. An empty query uses up a draw.
        train_fraction: Each query's chance to be in a bag.
        seed: A signed 32-bit integer, as FastTree's `Seed`.
        n_splits: How many bags `split` gives.

    Examples:
        >>> RankingBaggingProvider([0, 3, 5, 10], train_fraction=0.8).train
        array([5, 6, 7, 8, 9])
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
