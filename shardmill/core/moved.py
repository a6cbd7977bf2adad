"""Import paths of earlier releases, which programs, pickles and saved Keras models still name."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old module or package, and where it is now.
MOVED = {
    "shardmill.plugins.dataset": "shardmill.dataset",
    "shardmill.plugins.formats.base": "shardmill.engine.format",
    "shardmill.plugins.kernels": "shardmill.kernels",
    "shardmill.plugins.ops.bagging": "shardmill.plugins.jobs.bag.bagging",
    "shardmill.plugins.ops.base": "shardmill.engine.op",
    "shardmill.plugins.ops.statistics": "shardmill.engine.statistics",
    "shardmill.plugins.ops.tabular_tokens": "shardmill.plugins.jobs.tokenize.tabular_tokens",
    "shardmill.plugins.recipe": "shardmill.engine.recipe",
}


class _Forwarder(MetaPathFinder, Loader):
    """Gives the very same module for an old name. A second copy would corrupt Numba's cache."""

    def find_spec(self, name: str, *search: object) -> ModuleSpec | None:
        for old, new in MOVED.items():
            if name == old or name.startswith(f"{old}."):
                return ModuleSpec(name, self, loader_state=new + name.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        sys.modules[module.__name__] = import_module(module.__spec__.loader_state)


def forward_old_imports() -> None:
    sys.meta_path.insert(0, _Forwarder())
