"""A made-up ranking set, for the demo."""

import os

import numpy as np

_FEATURES = 5
_MEAN_QUERY_ROWS = 20


def write_ranking(folder: str, rows: int) -> str:
    """Write a LETOR file of so many rows in a folder, and give its path."""
    random = np.random.default_rng(0)
    queries = np.cumsum(random.random(rows) < 1 / _MEAN_QUERY_ROWS) + 1
    features = random.random((rows, _FEATURES))
    relevance = features[:, :2].sum(axis=1) * 2 + random.normal(scale=0.5, size=rows)
    pairs = "".join(f" {index}:%.4f" for index in range(1, _FEATURES + 1))
    path = os.path.join(folder, "ranking.txt")
    np.savetxt(path, np.c_[relevance.clip(0, 4), queries, features], fmt="%d qid:%d" + pairs)
    return path
