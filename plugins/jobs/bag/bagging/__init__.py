"""Bags in memory: ML.NET FastTree's bit for bit, and the other usual kinds."""

from shardmill.plugins.jobs.bag.bagging.out_of_bag import out_of_bag_score
from shardmill.plugins.jobs.bag.bagging.providers import BaggingProvider, RankingBaggingProvider
from shardmill.plugins.jobs.bag.bagging.splitter import BagSplitter

__all__ = ["BagSplitter", "BaggingProvider", "RankingBaggingProvider", "out_of_bag_score"]
