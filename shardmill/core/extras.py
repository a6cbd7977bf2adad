"""Optional dependencies."""

from importlib import import_module
from typing import Any

from shardmill.errors import ShardmillError


def import_extra(module: str, extra: str) -> Any:
    """Import an optional module, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ShardmillError(
            f"This needs the package {error.name!r}. "
            f"Install shardmill with its extra: pip install 'shardmill[{extra}]'"
        ) from None
