"""Every kind of bag that `shardmill bag` draws, as a scikit-learn splitter."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.arguments import (
    checked_count,
    checked_fraction,
    checked_seed,
    rows_in,
)
from shardmill.plugins.jobs.bag.bagging.sampler import Numbers, Sampler, strata_of_queries

Indices = NDArray[np.intp]


class BagSplitter:
    """A scikit-learn `cv` that gives the bags of `shardmill bag` with the same options.

    Args:
        bags: How many bags to draw.
        fraction: The share of rows, or of groups, that a bag draws.
        seed: The same data and seed give the same bags.
        replace: Whether a row can be drawn again. With `fraction=1`, that is the bootstrap.
        stratify: Whether each class of `y` gives exactly its share.
        folds: Deal the rows into this many folds, in place of `bags` and `fraction`.

    Examples:
        >>> y = [0, 0, 0, 0, 1, 1]
        >>> folds = BagSplitter(folds=2, stratify=True)
        >>> [[y[row] for row in held_out] for _, held_out in folds.split(y, y)]
        [[0, 0, 1], [0, 0, 1]]
    """

    def __init__(
        self,
        bags: int = 5,
        fraction: float = 0.7,
        seed: int = 123,
        *,
        replace: bool = False,
        stratify: bool = False,
        folds: int | None = None,
    ) -> None:
        if folds is not None and replace:
            raise BadInput("A row lies in exactly one fold. Give `folds` or `replace`, not both.")
        self._folds = None if folds is None else checked_count("folds", folds, least=2)
        self._bags = self._folds or checked_count("bags", bags, least=1)
        self._fraction, self._seed = checked_fraction("fraction", fraction), checked_seed(seed)
        self._replace, self._stratify = bool(replace), bool(stratify)

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of bags, as scikit-learn asks for it."""
        return self._bags

    def split(
        self,
        X: Any,
        y: Any = None,
        groups: Any = None,
    ) -> Iterator[tuple[Indices, Indices]]:
        """Draw the bags for some rows.

        Args:
            X: The rows, of which only the number counts.
            y: Each row's class. Only `stratify` needs it.
            groups: A value for each row. Rows with one value stay together.

        Returns:
            An iterator of each bag's (train, out_of_bag) row indices. They ascend, and a row is in
            `train` as often as it was drawn.

        Examples:
            >>> [len(train) for train, _ in BagSplitter(2, 1, replace=True).split(range(10))]
            [10, 10]
        """
        rows = rows_in(X)
        queries = None if groups is None else _numbered("groups", groups, rows)
        strata = None
        if self._stratify:
            strata = _numbered("y", y, rows)
            strata = strata if queries is None else strata_of_queries(strata, queries)
        units = rows if queries is None else len(np.bincount(queries))
        sampler = Sampler(
            units,
            self._fraction,
            self._seed,
            replace=self._replace,
            folds=self._folds,
            strata=strata,
        )
        for bag in range(self._bags):
            counts = sampler.counts(bag) if queries is None else sampler.counts(bag)[queries]
            yield np.arange(rows).repeat(counts), np.flatnonzero(counts == 0)

    def __repr__(self) -> str:
        kind = "folds" if self._folds else f"bags at {self._fraction}"
        return f"<BagSplitter: {self._bags} {kind}>"


def _numbered(name: str, values: Any, rows: int) -> Numbers:
    """Each value's number, in the order in which the distinct ones first occur."""
    array = np.asarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        raise BadInput(f"`{name}` must hold one value for each of the {rows:,} rows of X.")
    try:
        _, firsts, numbers = np.unique(array.ravel(), return_index=True, return_inverse=True)
    except TypeError:
        raise BadInput(f"`{name}` mixes types, or has missing values. Fill them in.") from None
    return np.argsort(np.argsort(firsts))[numbers]
