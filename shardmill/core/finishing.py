"""A context manager that has a last step to take before its files close."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from typing import Any


class FinishesOnExit(ABC):
    """Calls `_finish` unless its block failed, then closes what was entered on `_stack`."""

    _stack: ExitStack

    @abstractmethod
    def _finish(self) -> None:
        """Write what is still held."""

    def __exit__(self, kind: Any, *error: Any) -> None:
        if kind:
            self._stack.__exit__(kind, *error)
            return
        with self._stack:
            self._finish()
