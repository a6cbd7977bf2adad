"""The classes that stored pickles name by a module that is gone.

A pickle finds a class by importing its module, so each such module gets a stand-in. It has these
classes and nothing else, and loads none until a pickle asks.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_BAGGING = "shardmill.plugins.jobs.bag.bagging"
_TOKENS = "shardmill.plugins.jobs.tokenize.tabular_tokens"
# By the module that pickles name: today's modules, and the classes that went to each.
PICKLED = {
    "shardmill.engine.events.rules": {
        "shardmill.recipe.time_rules": "Group History Negatives Sessions Time Window"
    },
    "shardmill.engine.recipe.model": {
        "shardmill.recipe.model": "Derive Feature NamedOp Output Recipe"
    },
    "shardmill.engine.recipe.row_rules": {
        "shardmill.recipe.row_rules": "Downsample Explode Filter Join Label Shuffle"
    },
    "shardmill.engine.recipe.splits": {"shardmill.recipe.splits": "Split"},
    "shardmill.plugins.dataset.dataset": {"shardmill.dataset.dataset": "Dataset"},
    "shardmill.plugins.ops.bagging.providers": {
        f"{_BAGGING}.providers": "BaggingProvider RankingBaggingProvider"
    },
    "shardmill.plugins.ops.bagging.stream": {f"{_BAGGING}.stream": "RandomStream"},
    "shardmill.plugins.ops.tabular_tokens.coders": {
        f"{_TOKENS}.coders": "CategoryCode FloatCode IntCode"
    },
    "shardmill.plugins.ops.tabular_tokens.column_codes": {f"{_TOKENS}.column_codes": "ColumnCodes"},
    "shardmill.plugins.ops.tabular_tokens.digits": {f"{_TOKENS}.digits": "Digits"},
    "shardmill.plugins.ops.tabular_tokens.scalers": {
        f"{_TOKENS}.scalers": "_Curve Quantile Robust YeoJohnson"
    },
    "shardmill.plugins.ops.tabular_tokens.tokenizer": {f"{_TOKENS}.tokenizer": "TabularTokenizer"},
    "shardmill.plugins.recipe.model": {"shardmill.recipe.model": "Feature NamedOp Output Recipe"},
    "shardmill.plugins.recipe.row_rules": {
        "shardmill.recipe.row_rules": "Downsample Filter Join Label Shuffle",
        "shardmill.recipe.splits": "Split",
    },
}
# The packages above those modules that are gone too.
_PACKAGES = [
    "shardmill.engine.recipe",
    "shardmill.plugins.dataset",
    "shardmill.plugins.ops.bagging",
    "shardmill.plugins.ops.tabular_tokens",
    "shardmill.plugins.recipe",
]


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        for module, names in PICKLED.get(self.__name__, {}).items():
            if name in names.split():
                return getattr(import_module(module), name)
        raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")


def add_stand_ins() -> None:
    """Let `pickle` find the classes. Importing `shardmill` is its first step, and does this."""
    sys.modules.update({name: _StandIn(name) for name in (*_PACKAGES, *PICKLED)})
