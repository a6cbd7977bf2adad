"""How every kernel is compiled.

The cache uses private parts of Numba, which is why pyproject.toml bounds its version above.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import config, njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from shardmill.core.home import home
from shardmill.errors import ShardmillError

Function = TypeVar("Function", bound=Callable[..., Any])


class _QuickCache(FunctionCache):  # type: ignore[misc]
    """Loads machine code without first importing all of the compiler, and with it SciPy."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        return super().load_overload(signature, _Unrefreshed(context))


class _Unrefreshed:
    def __init__(self, context: Any) -> None:
        self._context = context

    def refresh(self) -> None:
        rtsys.initialize(self._context)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def _cache_for(function: Callable[..., Any]) -> _QuickCache | None:
    """A cache in one of Numba's usual places, or else in our home, if any can be written."""
    with suppress(RuntimeError):  # Numba's error for "no locator available"
        return _QuickCache(function)
    usual = config.CACHE_DIR
    try:
        config.CACHE_DIR = str(home() / "kernels")
        return _QuickCache(function)
    except (RuntimeError, ShardmillError):
        return None
    finally:
        config.CACHE_DIR = usual


def kernel(function: Function) -> Function:
    """Compile on first use, keep the machine code on disk, and run without the GIL."""
    compiled = njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _cache_for(function) or compiled._cache
    return cast(Function, compiled)


def inlined(function: Function) -> Function:
    """A helper for kernels in the same file. Numba's cache misses edits made in another."""
    return cast(Function, njit(forceinline=True, error_model="numpy", _nrt=False)(function))
