"""Raw data to training-ready shards.

These names are the public library. Each loads on first use, and none imports Prefect or TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardmill.core.errors import BadInput as BadInput
    from shardmill.core.errors import ShardmillError as ShardmillError

_MODULE_OF = {
    "BadInput": "core.errors",
    "ShardmillError": "core.errors",
    "BaggingProvider": "plugins.ops.bagging",
    "RankingBaggingProvider": "plugins.ops.bagging",
    "ColumnCodes": "plugins.ops.tabular_tokens",
    "TabularTokenizer": "plugins.ops.tabular_tokens",
    "read_labelled_records": "plugins.formats.sequencefile",
    "read_sequence_file": "plugins.formats.sequencefile",
}
__all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'shardmill' has no attribute {name!r}")
    return getattr(import_module(f"shardmill.{_MODULE_OF[name]}"), name)
