"""How well one feature predicts the label alone, measured on rows that it has not learnt from."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.fingerprint import scrambled
from shardmill.plugins.jobs.ctr.audit.columns import Column

FOLDS = 5
# A value's rate is drawn toward that of all rows by so many imaginary rows.
SMOOTHING = 5
MOST_GROUPS, ROWS_A_GROUP = 64, 15


class Classes(NamedTuple):
    """The rows' two classes and their weights, and the rows of each fold."""

    is_positive: Array
    weights: Array
    folds: Array
    rows_of_folds: list[Array]

    @classmethod
    def of(cls, is_positive: Array, weights: Array) -> "Classes | None":
        """Deal each class out to the folds. None if one is too small for that."""
        if min(np.count_nonzero(is_positive), np.count_nonzero(~is_positive)) < FOLDS:
            return None
        order = np.lexsort((scrambled(np.arange(len(weights)), 0, "folds"), is_positive))
        folds = np.empty(len(order), np.int64)
        folds[order] = np.arange(len(order)) % FOLDS
        rows = [np.flatnonzero(folds == fold) for fold in range(FOLDS)]
        return cls(is_positive, weights / weights.mean(), folds, rows)

    @property
    def rate(self) -> float:
        """The share of positive rows."""
        return float(np.average(self.is_positive, weights=self.weights))

    @property
    def is_rare(self) -> Array:
        """A mask of the rows of the smaller class."""
        return np.asarray(self.is_positive == (self.is_positive.mean() <= 0.5))


def cut_of(labels: Array) -> float | None:
    """For a label of numbers, the value from which on it counts as high: nearest to half do."""
    values, counts = np.unique(labels, return_counts=True)
    if len(values) < 2:
        return None
    return float(values[1 + np.abs(np.cumsum(counts)[:-1] - len(labels) / 2).argmin()])


def auc_of(column: Column, classes: Classes) -> float:
    """The AUC of predicting each row by the label rate that its value has in the other folds.

    A value that no other fold has scores 0, as all such do, so a row id gives exactly 0.5.
    """
    groups = column.grouped(min(max(len(column.codes) // ROWS_A_GROUP, 4), MOST_GROUPS))
    size, weights = int(groups.max()) + 1, column.for_each_value(classes.weights)
    cells = column.for_each_value(classes.folds) * size + groups
    excess = weights * (column.for_each_value(classes.is_positive) - classes.rate)
    sums, rows = (
        np.bincount(groups, each, size)[groups] - np.bincount(cells, each, FOLDS * size)[cells]
        for each in (excess, weights)
    )
    # Rounded, since what is left of a sum that should be 0 would rank the rows.
    scores = np.round(sums / (rows + SMOOTHING), 9)
    if column.owners is not None:
        scores = np.bincount(column.owners, scores) / np.bincount(column.owners)
    # Fold by fold: scores of different folds lean against their own rows, and do not compare.
    aucs = [
        _auc(scores[own], classes.is_positive[own], classes.weights[own])
        for own in classes.rows_of_folds
    ]
    return float(np.mean(aucs))


def _auc(scores: Array, is_positive: Array, weights: Array) -> float:
    ranks = np.unique(scores, return_inverse=True)[1]
    ones, zeros = (np.bincount(ranks, weights * each) for each in (is_positive, ~is_positive))
    return float((ones * (np.cumsum(zeros) - zeros / 2)).sum() / (ones.sum() * zeros.sum()))
