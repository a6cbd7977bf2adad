"""Bags with groups, strata, replacement and folds, and the out-of-bag score."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_iris
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB

from shardmill import (
    BadInput,
    BaggingProvider,
    BagSplitter,
    RankingBaggingProvider,
    out_of_bag_score,
)

ROWS = np.zeros(1000)
CLASSES = np.random.default_rng(0).permutation(["rare"] * 10 + ["some"] * 190 + ["most"] * 800)


def test_a_provider_keeps_groups_whole():
    groups = np.arange(1000) % 37
    for train, out_of_bag in BaggingProvider(1000).split(ROWS, groups=groups):
        assert 0 < len(train) < 1000
        assert not set(groups[train]) & set(groups[out_of_bag])


def test_adjacent_groups_give_mlnets_bags_by_query():
    by_groups = BaggingProvider(1000).split(ROWS, groups=99 - np.arange(1000) // 10)
    by_boundaries = RankingBaggingProvider(range(0, 1001, 10)).split()
    for (own, _), (theirs, _) in zip(by_groups, by_boundaries, strict=True):
        assert own.tolist() == theirs.tolist()


def test_a_provider_is_the_inner_cv_of_a_nested_search():
    x, y = load_diabetes(return_X_y=True)
    search = GridSearchCV(Ridge(), {"alpha": [0.1, 1e6]}, cv=BaggingProvider(len(x), n_splits=2))
    assert cross_val_score(search, x, y, cv=3, error_score="raise").min() > 0.3


@pytest.mark.parametrize("replace", [False, True])
def test_each_class_gives_exactly_its_share(replace):
    bags = list(BagSplitter(20, stratify=True, replace=replace).split(ROWS, CLASSES))
    for train, out_of_bag in bags:
        assert np.unique(CLASSES[train], return_counts=True)[1].tolist() == [560, 7, 133]
        assert sorted({*train, *out_of_bag}) == list(range(1000))
        assert not set(train) & set(out_of_bag)
    assert len({train.tobytes() for train, _ in bags}) == 20


def test_the_bootstrap_draws_every_row_alike_and_leaves_out_a_third():
    bags = list(BagSplitter(400, 1, replace=True).split(ROWS))
    assert {len(train) for train, _ in bags} == {1000}
    assert np.mean([len(left) for _, left in bags]) == pytest.approx(1000 / np.e, abs=2)
    draws = np.bincount(np.concatenate([train for train, _ in bags]))
    assert draws.std() == pytest.approx(20, abs=2)


def test_folds_leave_out_each_row_once_and_spread_the_groups_of_a_rare_class():
    groups = np.arange(1000) % 333
    folds = [left for _, left in BagSplitter(folds=5, stratify=True).split(ROWS, CLASSES, groups)]

    assert sorted(np.concatenate(folds)) == list(range(1000))
    assert sorted(len(set(groups[fold])) for fold in folds) == [66, 66, 67, 67, 67]
    rare = set(groups[CLASSES == "rare"])
    assert [len(rare & set(groups[fold])) for fold in folds] == [2] * 5


@pytest.mark.parametrize(
    ("data", "model", "ensemble"),
    [(load_iris, GaussianNB(), BaggingClassifier), (load_diabetes, Ridge(), BaggingRegressor)],
)
def test_the_out_of_bag_score_is_scikit_learns(data, model, ensemble):
    x, y = data(return_X_y=True)
    theirs = ensemble(model, 30, oob_score=True, random_state=0).fit(x, y)
    bags = [(train, np.setdiff1d(range(len(y)), train)) for train in theirs.estimators_samples_]

    ours = out_of_bag_score(model, pd.DataFrame(x), y, bags)

    assert ours.score == pytest.approx(theirs.oob_score_)
    expected = getattr(theirs, "oob_prediction_", None)
    expected = theirs.oob_decision_function_ if expected is None else expected
    np.testing.assert_allclose(ours.predictions, expected, atol=1e-6)


def test_rows_that_no_bag_leaves_out_are_not_scored():
    x, y = load_iris(return_X_y=True)
    with pytest.warns(UserWarning, match="105 of 150 rows were in every bag"):
        found = out_of_bag_score(GaussianNB(), x, y, BagSplitter(1, stratify=True))
    assert np.isnan(found.predictions).all(axis=1).sum() == 105
    with pytest.raises(BadInput, match="No bag left a row out"):
        out_of_bag_score(GaussianNB(), x, y, BagSplitter(1, 1))
