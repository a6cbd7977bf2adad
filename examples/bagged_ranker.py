"""Train a LightGBM ranker on each bag, merge them into one model, and report out-of-bag NDCG.

pip install lightgbm scikit-learn
python examples/bagged_ranker.py LETOR_FILE --bags 10 --save model.txt
"""

import argparse
import re
from itertools import pairwise

import lightgbm as lgb
import numpy as np
from sklearn.datasets import load_svmlight_file
from sklearn.metrics import ndcg_score

from shardmill import RankingBaggingProvider

PARAMS = {"objective": "lambdarank", "num_leaves": 7, "min_data_in_leaf": 5, "verbose": -1}


def query_boundaries(query_ids):
    return np.r_[0, np.flatnonzero(query_ids[1:] != query_ids[:-1]) + 1, len(query_ids)]


def train_ranker(features, labels, query_ids, trees):
    dataset = lgb.Dataset(features, labels, group=np.diff(query_boundaries(query_ids)))
    return lgb.train(PARAMS, dataset, num_boost_round=trees)


def merge(rankers):
    """One model with every ranker's trees, whose score is the mean of the rankers' scores."""
    texts = [ranker.model_to_string() for ranker in rankers]
    trees = [tree for text in texts for tree in re.findall(r"(?ms)^Tree=\d+\n(.*?\n\n\n)", text)]
    header = texts[0][: texts[0].index("tree_sizes=")]
    body = "".join(f"Tree={number}\n{tree}" for number, tree in enumerate(trees))
    model = lgb.Booster(model_str=f"{header}\n{body}end of trees\n")
    for number, tree in enumerate(model.dump_model()["tree_info"]):
        leaves = [model.get_leaf_output(number, leaf) for leaf in range(tree["num_leaves"])]
        # LightGBM may stop a bag early, so count whole rankers instead of trees.
        scaled = RankingBaggingProvider.scale_ensemble_leaves(len(rankers), 1, leaves)
        for leaf, value in enumerate(scaled):
            model.set_leaf_output(number, leaf, value)
    return model


def mean_ndcg(labels, scores, boundaries, k=10):
    """Over the queries that were scored and have something to rank, with the number of those."""
    queries = [slice(start, stop) for start, stop in pairwise(boundaries) if stop - start > 1]
    values = [
        ndcg_score([2 ** labels[rows] - 1], [scores[rows]], k=k)
        for rows in queries
        if labels[rows].any() and np.isfinite(scores[rows]).all()
    ]
    return np.mean(values), len(values)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", help="lines of `label qid:N index:value ...`")
    parser.add_argument("--bags", type=int, default=10)
    parser.add_argument("--trees", type=int, default=20, help="trees per bag")
    parser.add_argument("--fraction", type=float, default=0.7)
    parser.add_argument("--seed", type=int, default=123)
    parser.add_argument("--save", help="where to write the merged model")
    options = parser.parse_args()

    features, labels, query_ids = load_svmlight_file(options.file, query_id=True)
    boundaries = query_boundaries(query_ids)
    provider = RankingBaggingProvider(boundaries, options.fraction, options.seed)

    rankers = []
    held_out_sum, held_out_count = np.zeros(len(labels)), np.zeros(len(labels))
    for _ in range(options.bags):
        train, held_out = provider.train, provider.out_of_bag
        ranker = train_ranker(features[train], labels[train], query_ids[train], options.trees)
        rankers.append(ranker)
        held_out_sum[held_out] += ranker.predict(features)[held_out]
        held_out_count[held_out] += 1
        provider.generate_new_bag()

    model = merge(rankers)
    if options.save:
        model.save_model(options.save)

    mean_of_bags = np.mean([ranker.predict(features) for ranker in rankers], axis=0)
    difference = np.abs(model.predict(features) - mean_of_bags).max()
    # Each query is scored only by the rankers that did not train on it.
    held_out_scores = held_out_sum / np.where(held_out_count, held_out_count, np.nan)
    ndcg, queries = mean_ndcg(labels, held_out_scores, boundaries)
    print(f"Merged {options.bags} bags into {model.num_trees()} trees")
    print(f"Largest difference from the mean of the bags' scores: {difference:.1e}")
    print(f"Out-of-bag NDCG@10: {ndcg:.4f} over {queries} of {len(boundaries) - 1} queries")


if __name__ == "__main__":
    main()
