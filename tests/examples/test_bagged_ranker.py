import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from shardmill import RankingBaggingProvider

EXAMPLE = Path(__file__).parents[2] / "examples/bagged_ranker.py"


def test_the_saved_model_scores_the_mean_of_its_bags(shared, tmp_path, monkeypatch, capsys):
    try:
        import lightgbm as lgb
    except OSError:
        pytest.skip("LightGBM needs the system's OpenMP library")
    sample, saved = str(shared / "bagging/trec_news_2018.train"), str(tmp_path / "model.txt")
    monkeypatch.setattr(sys, "argv", ["example", sample, "--bags", "3", "--save", saved])

    example = runpy.run_path(str(EXAMPLE), run_name="__main__")

    x, y, query_ids = load_svmlight_file(sample, query_id=True)
    bags = RankingBaggingProvider(example["query_boundaries"](query_ids), 0.7, 123, n_splits=3)
    rankers = [example["train_ranker"](x[t], y[t], query_ids[t], 20) for t, _ in bags.split()]
    scores = np.array([ranker.predict(x) for ranker in rankers])
    assert scores.std(axis=0).min() > 0
    merged = lgb.Booster(model_file=saved).predict(x)
    np.testing.assert_allclose(merged, scores.mean(axis=0), rtol=0, atol=1e-12)
    assert 0.5 < float(re.search(r"NDCG@10: (\S+)", capsys.readouterr().out)[1]) < 1
