"""Checks of what callers give the bagging library."""

from numbers import Integral, Real
from typing import Any

from shardmill.errors import BadInput
from shardmill.plugins.jobs.bag.bagging.stream import SEED_RANGE


def checked_fraction(name: str, value: object) -> float:
    """A share from 0 to 1."""
    if not isinstance(value, Real) or not 0.0 <= float(value) <= 1.0:
        raise BadInput(f"{name} must be from 0 to 1, not {value!r}.")
    return float(value)


def checked_seed(value: object) -> int:
    """A seed that .NET would take."""
    if not isinstance(value, Integral) or int(value) not in SEED_RANGE:
        raise BadInput(f"seed must be a signed 32-bit integer, as in .NET, not {value!r}.")
    return int(value)


def checked_count(name: str, value: object, *, least: int) -> int:
    """A whole number."""
    if not isinstance(value, Integral) or int(value) < least:
        raise BadInput(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def rows_in(table: Any) -> int:
    """The rows of an array, a sparse matrix, a frame or a list."""
    return int(table.shape[0]) if hasattr(table, "shape") else len(table)
