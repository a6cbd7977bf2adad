"""The protocol of what jobs sum up over blocks and shards.

A mergeable value is stored as the JSON of its declared class: in its task's result, or if it is
large, in a work file. Arrays take part as `StoredArray`. A recipe's statistics of numbers are such
values too, which one `Collector` feeds with columns and stores as a table.
"""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Annotated, Any, Protocol, Self, TypeVar

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from shardmill.kernels.buffers import Array


class Mergeable(Protocol):
    """A summary of some rows. Merging in input order gives the same for any cut into shards."""

    def merge(self, later: Self) -> Self:
        """The summary of these rows and the ones after them. It may use up both operands."""


Value = TypeVar("Value", bound=Mergeable)


def merged(parts: Iterable[Value]) -> Value:
    """Merge one or more summaries, which come in input order."""
    return reduce(lambda total, later: total.merge(later), parts)


def merged_by_name(parts: Iterable[Mapping[str, Value]]) -> dict[str, Value]:
    """Merge summaries column by column. A part may lack some columns."""
    total: dict[str, Value] = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total[name].merge(value) if name in total else value
    return total


def _loaded(given: Any) -> Array:
    return given if isinstance(given, np.ndarray) else np.frombuffer(b64decode(given[1]), given[0])


def _stored(array: Array) -> tuple[str, str]:
    return array.dtype.str, b64encode(array.tobytes()).decode()


StoredArray = Annotated[Array, PlainValidator(_loaded), PlainSerializer(_stored)]
