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
    """The rows' two classes and their weights, and the fold of each."""

    is_positive: Array
    weights: Array
    folds: Array
    # The weights of the positive rows and of the negative ones, with 0 for the others.
    weights_by_class: tuple[Array, Array]
    # The share of positive rows.
    rate: float

    @classmethod
    def of(cls, is_positive: Array, weights: Array) -> "Classes | None":
        """Deal each class out to the folds. None if one is too small for that."""
        if min(np.count_nonzero(is_positive), np.count_nonzero(~is_positive)) < FOLDS:
            return None
        order = np.lexsort((scrambled(np.arange(len(weights)), 0, "folds"), is_positive))
        folds = np.empty(len(order), np.int64)
        folds[order] = np.arange(len(order)) % FOLDS
        weights = weights / weights.mean()
        by_class = weights * is_positive, weights * ~is_positive
        return cls(is_positive, weights, folds, by_class, float(by_class[0].mean()))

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
    # Most ids occur once. They go into one group, 0, which is then quick to rank.
    repeats = np.bincount(groups) > 1
    groups, size = (np.cumsum(repeats) * repeats)[groups], int(np.count_nonzero(repeats)) + 1
    cells = column.for_each_value(classes.folds) * size + groups
    ones, zeros = (
        np.bincount(cells, column.for_each_value(each), FOLDS * size).reshape(FOLDS, size)
        for each in classes.weights_by_class
    )
    other_ones, other_zeros = (each.sum(axis=0) - each for each in (ones, zeros))
    rows = other_ones + other_zeros
    # Rounded, since what is left of a sum that should be 0 would rank the rows.
    scores = np.round((other_ones - rows * classes.rate) / (rows + SMOOTHING), 9)
    scores[:, 0] = 0
    # Fold by fold: scores of different folds lean against their own rows, and do not compare.
    folds = list(zip(scores, ones, zeros, strict=True))
    if column.owners is not None:
        of_rows = np.bincount(column.owners, scores.ravel()[cells]) / np.bincount(column.owners)
        masks = (classes.folds == fold for fold in range(FOLDS))
        positive, negative = classes.weights_by_class
        folds = [(of_rows[own], positive[own], negative[own]) for own in masks]
    return float(np.mean([_auc(*each) for each in folds]))


def _auc(scores: Array, ones: Array, zeros: Array) -> float:
    """The AUC of some scores, each of which so many positive and negative rows have."""
    ranks = np.unique(scores, return_inverse=True)[1]
    ones, zeros = np.bincount(ranks, ones), np.bincount(ranks, zeros)
    return float((ones * (np.cumsum(zeros) - zeros / 2)).sum() / (ones.sum() * zeros.sum()))
