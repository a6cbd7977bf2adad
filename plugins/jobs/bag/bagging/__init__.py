"""ML.NET FastTree's bags, bit for bit."""

from shardmill.plugins.jobs.bag.bagging.providers import BaggingProvider, RankingBaggingProvider

__all__ = ["BaggingProvider", "RankingBaggingProvider"]
