"""Scoring an ensemble on the rows that each of its models did not train on."""

import copy
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shardmill.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.splitter import Indices


class OutOfBag(NamedTuple):
    """An ensemble's out-of-bag score: accuracy for a classifier, and otherwise R squared.

    `predictions` has each row's mean prediction by the models that left it out, or NaN if none did.
    For a classifier, it has a column of probabilities for each class, in sorted order.
    """

    score: float
    predictions: NDArray[np.float64]
    models: list[Any]


def out_of_bag_score(model: Any, X: Any, y: Any, bags: Any, *, groups: Any = None) -> OutOfBag:
    """Train a copy of a model on each bag, and score each row by the copies that left it out.

    Args:
        model: An estimator with `fit` and `predict`, which is not changed.
        X: An array, a sparse matrix or a pandas frame.
        y: One target for each row.
        bags: A splitter such as `BagSplitter`, or pairs of (train, out_of_bag) indices.
        groups: Passed to the splitter, to keep rows together.

    Returns:
        An `OutOfBag` with the `score` (accuracy, or R squared for a regressor), each row's mean
        `predictions`, and the fitted `models`.

    Examples:
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> from shardmill import BagSplitter
        >>> X, y = [[0], [1]] * 20, ["no", "yes"] * 20
        >>> out_of_bag_score(DecisionTreeClassifier(), X, y, BagSplitter(50, 1, replace=True)).score
        1.0
    """
    y = np.asarray(y)
    if y.ndim != 1:
        raise BadInput(f"`y` must hold one target for each row, and has the shape {y.shape}.")
    classes, models = np.unique(y), []
    sums: Any = None
    votes = np.zeros(len(y))
    for train, left_out in bags.split(X, y, groups) if hasattr(bags, "split") else bags:
        models.append(fitted := copy.deepcopy(model))
        fitted.fit(_rows(X, train), y[train])
        if len(left_out):
            predicted = _predictions(fitted, _rows(X, left_out), classes)
            sums = np.zeros((len(y), *predicted.shape[1:])) if sums is None else sums
            sums[left_out] += predicted
            votes[left_out] += 1
    if sums is None:
        raise BadInput("No bag left a row out, so there is nothing to score. Lower the fraction.")
    if unscored := np.count_nonzero(votes == 0):
        warnings.warn(
            f"{unscored:,} of {len(y):,} rows were in every bag, and are not scored. "
            "Draw more bags.",
            stacklevel=2,
        )
    means = (sums.T / np.where(votes, votes, np.nan)).T
    return OutOfBag(_score(y[votes > 0], means[votes > 0], classes), means, models)


def _rows(table: Any, rows: Indices) -> Any:
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if hasattr(table, "tocsr"):
        return table.tocsr()[rows]
    return np.asarray(table)[rows]


def _predictions(model: Any, rows: Any, classes: NDArray[Any]) -> NDArray[np.float64]:
    if not hasattr(model, "classes_"):
        return np.asarray(model.predict(rows), np.float64)
    if not hasattr(model, "predict_proba"):
        return np.asarray(np.asarray(model.predict(rows))[:, None] == classes, np.float64)
    # A bag may lack a class.
    own = model.predict_proba(rows)
    probabilities = np.zeros((len(own), len(classes)))
    probabilities[:, np.searchsorted(classes, model.classes_)] = own
    return probabilities


def _score(y: NDArray[Any], predictions: NDArray[np.float64], classes: NDArray[Any]) -> float:
    if predictions.ndim == 2:
        return float(np.mean(classes[predictions.argmax(axis=1)] == y))
    return float(1 - np.mean((y - predictions) ** 2) / np.var(y))
