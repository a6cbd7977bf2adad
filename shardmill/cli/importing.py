"""Importing a flow quickly. Imports are most of a command's start-up, and most are Prefect's."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType
from typing import Any

# Prefect imports these at once, for features that few runs use.
SELDOM_USED = (
    *("coolname", "jsonschema"),
    *("prefect.blocks.notifications", "prefect.blocks.webhook"),
)
# Below Python's 5 ms, for which a kernel's thread would wait after each call.
SWITCH_SECONDS = 0.0002


class Deferred(ModuleType):
    """Stands for a module, and imports it when one of its names is first used."""

    def __getattr__(self, name: str) -> Any:
        self.withdraw()
        return getattr(import_module(self.__name__), name)

    def withdraw(self) -> None:
        """Let later imports find the module itself."""
        if sys.modules.get(self.__name__) is self:
            sys.modules.pop(self.__name__, None)


@contextmanager
def deferring(*names: str) -> Iterator[None]:
    """Within a block, `import name` costs nothing until the module is used."""
    stand_ins = [Deferred(name) for name in names if name not in sys.modules]
    sys.modules.update({each.__name__: each for each in stand_ins})
    try:
        yield
    finally:
        for each in stand_ins:
            each.withdraw()


@contextmanager
def without_collecting() -> Iterator[None]:
    """Imports make only objects that stay, so collecting them wastes a fifth of the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def switching_often() -> Iterator[None]:
    """Let other threads have the GIL soon, while this one runs nothing but Python."""
    usual = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_SECONDS)
    try:
        yield
    finally:
        sys.setswitchinterval(usual)
