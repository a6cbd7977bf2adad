"""Raw data to training-ready shards.

These names are the public library. Each loads on first use, and none imports Prefect or TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardmill.core.pickled_names import add_stand_ins

if TYPE_CHECKING:
    from shardmill.dataset.dataset import Dataset as Dataset
    from shardmill.dataset.dataset import load as load
    from shardmill.encoder.estimator import Encoder as Encoder
    from shardmill.errors import BadInput as BadInput
    from shardmill.errors import ShardmillError as ShardmillError
    from shardmill.plugins.formats.sequencefile import (
        read_labelled_records as read_labelled_records,
    )
    from shardmill.plugins.formats.sequencefile import read_sequence_file as read_sequence_file
    from shardmill.plugins.formats.sequencefile import write_sequence_file as write_sequence_file
    from shardmill.plugins.jobs.bag.bagging import BaggingProvider as BaggingProvider
    from shardmill.plugins.jobs.bag.bagging import BagSplitter as BagSplitter
    from shardmill.plugins.jobs.bag.bagging import RankingBaggingProvider as RankingBaggingProvider
    from shardmill.plugins.jobs.bag.bagging import out_of_bag_score as out_of_bag_score
    from shardmill.plugins.jobs.tokenize.tabular_tokens import ColumnCodes as ColumnCodes
    from shardmill.plugins.jobs.tokenize.tabular_tokens import TabularTokenizer as TabularTokenizer
    from shardmill.recipe.model import Recipe as Recipe

_MODULE_OF = {
    "BadInput": "errors",
    "ShardmillError": "errors",
    "Dataset": "dataset.dataset",
    "load": "dataset.dataset",
    "Encoder": "encoder.estimator",
    "Recipe": "recipe.model",
    "BaggingProvider": "plugins.jobs.bag.bagging",
    "RankingBaggingProvider": "plugins.jobs.bag.bagging",
    "BagSplitter": "plugins.jobs.bag.bagging",
    "out_of_bag_score": "plugins.jobs.bag.bagging",
    "ColumnCodes": "plugins.jobs.tokenize.tabular_tokens",
    "TabularTokenizer": "plugins.jobs.tokenize.tabular_tokens",
    "read_labelled_records": "plugins.formats.sequencefile",
    "read_sequence_file": "plugins.formats.sequencefile",
    "write_sequence_file": "plugins.formats.sequencefile",
}
__all__ = sorted(_MODULE_OF)

add_stand_ins()


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(f"shardmill.{_MODULE_OF[name]}"), name)
