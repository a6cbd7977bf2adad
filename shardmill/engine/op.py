"""What an op is. Ops are frozen settings; what they learn is a value, the same for any sharding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, ClassVar

import pyarrow as pa

from shardmill.core.base import Model
from shardmill.engine.registry import OPS as OPS
from shardmill.kernels.buffers import Array


class Kind(Enum):
    """Text is `string_view` and empty when missing. Numbers are float64 and NaN when missing."""

    TEXT = "text"
    NUMBER = "number"


class IdSpace(Model):
    """The ids that an op gives, from 0 to `size - 1`, and those among them with a meaning."""

    size: int
    padding: int | None = None
    missing: int | None = None
    unseen: int | None = None
    unseen_buckets: int = 0


@dataclass(frozen=True)
class Context:
    """What an op may know of each value's row."""

    row_numbers: Array
    labels: Array | None
    # Which rows the state was fitted on, or None if none of them was.
    in_fit: Array | None
    # Marks values as bad, given a mask and a function from a value's text to the cause.
    refuse: Callable[[Array, Callable[[str], str]], None]


Transform = Callable[[pa.Array, Context], pa.Array]


@dataclass(frozen=True)
class State:
    """What a fitted op has learnt: small facts, kept as JSON, and a table, kept as Parquet."""

    facts: dict[str, Any] = field(default_factory=dict)
    table: pa.Table | None = None
    ids: IdSpace | None = None
    # A remark on the column that users should see, such as "has no values".
    warning: str | None = None


class BaseOp(Model):
    # The setting that `op: value` stands for in YAML.
    shorthand: ClassVar[str | None] = None

    @property
    def takes(self) -> Kind:
        """The column is converted to this kind first. A list column is given item by item."""
        return Kind.NUMBER


class Op(BaseOp, ABC):
    """An op that learns nothing."""

    @property
    def may_refuse(self) -> bool:
        """Whether `apply` may refuse values. If so, it runs before fitting too, to find them."""
        return False

    @property
    def ids(self) -> IdSpace | None:
        """Set by an op that gives int64 ids."""
        return None

    @abstractmethod
    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        """Called from many threads at once."""


class Collector(ABC):
    """Gathers a statistic. Columns and tables arrive in input order, one at a time."""

    @abstractmethod
    def add(self, column: pa.Array, context: Context) -> Array | None:
        """A collector of tokens gives their codes: the rows that they will have in its `table`."""

    @abstractmethod
    def absorb(self, table: pa.Table) -> Array | None:
        """Take in the `table` of another collector, as if its rows had been added here."""

    @abstractmethod
    def table(self) -> pa.Table: ...

    def clear(self) -> bool:
        """Start afresh but keep the memory, if that is worth it. False if it was not done."""
        return False


class Statistic(Model, ABC):
    """What to gather from the rows. It is cached apart from the thresholds that ops apply to it."""

    needs_labels: ClassVar[bool] = False

    @abstractmethod
    def collector(self) -> Collector: ...


class FittedOp(BaseOp, ABC):
    """An op that learns from the training rows."""

    @property
    def shared_name(self) -> str | None:
        """Ops with one such name learn one state from all their columns."""
        return None

    @abstractmethod
    def statistic(self) -> Statistic | None:
        """None if these settings need no rows."""

    @abstractmethod
    def fit(self, gathered: pa.Table | None) -> State: ...

    @abstractmethod
    def bind(self, state: State) -> Transform:
        """The transform is called from many threads at once."""


class GrowingOp(FittedOp):
    """A fitted op that can give new values spare ids without moving the others."""

    @abstractmethod
    def grow(self, state: State, gathered: pa.Table, spare_ids: int) -> State: ...


class TakesText(BaseOp):
    @property
    def takes(self) -> Kind:
        return Kind.TEXT
