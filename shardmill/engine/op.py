"""What an op is. Ops are frozen settings; what they learn is a value, the same for any sharding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

import pyarrow as pa

from shardmill.core.base import Model
from shardmill.engine.registry import OPS as OPS
from shardmill.engine.types import ColumnType
from shardmill.engine.types import Kind as Kind
from shardmill.kernels.buffers import Array


class IdSpace(Model):
    """The ids that an op gives, from 0 to `size - 1`, and those among them with a meaning."""

    size: int
    padding: int | None = None
    missing: int | None = None
    unseen: int | None = None
    unseen_buckets: int = 0


@dataclass(frozen=True)
class Context:
    """What an op may know of each value's row.

    Attributes:
        row_numbers: Each row's number in the input.
        labels: Each row's label, where there is one.
        in_fit: Which rows the state was fitted on, or None if none of them was.
        refuse: Marks values as bad, given a mask and a function from a value's text to the cause.
    """

    row_numbers: Array
    labels: Array | None
    in_fit: Array | None
    refuse: Callable[[Array, Callable[[str], str]], None]


Transform = Callable[[pa.Array, Context], pa.Array]


@dataclass(frozen=True)
class State:
    """What a fitted op has learned.

    Attributes:
        facts: Small values, which are stored as JSON.
        table: A table, which is stored as Parquet.
        ids: The range of the result, for an op that gives ids.
        warning: A remark on the column that users should see, such as "has no values".
    """

    facts: dict[str, Any] = field(default_factory=dict)
    table: pa.Table | None = None
    ids: IdSpace | None = None
    warning: str | None = None


class BaseOp(Model):
    """An op's settings, and the types of what it takes and gives."""

    # The setting that `op: value` stands for in YAML.
    shorthand: ClassVar[str | None] = None
    # The kind of the result. Without it, mistakes in a recipe show only once rows are read.
    gives: ClassVar[Kind | None] = None
    # Whether text may come as `string_view`. That saves a copy, but few Arrow functions take it.
    takes_views: ClassVar[bool] = False
    # Whether a larger number never gives a smaller result.
    keeps_order: ClassVar[bool] = False
    # False if the last bit of a result may differ between runtimes, as that of a logarithm does.
    is_exact: ClassVar[bool] = True

    @property
    def takes(self) -> Kind:
        """The kind that the column is converted to first. Lists are given item by item."""
        return Kind.NUMBER

    @property
    def label_name(self) -> str | None:
        """The label, or column of numbers, to give as `Context.labels`. Default: the first."""
        return None

    def output_type(self, given: ColumnType) -> ColumnType:
        """The type of the result. An op that makes lists says so here."""
        return given.of_kind(self.gives)

    def planned(self) -> "BaseOp":
        """The op that does the work for these settings, if that is another than this one."""
        return self

    def on_numerals(self) -> "BaseOp | None":
        """An op on text that does the same to numbers, if any. Long ids then keep their digits."""
        return None


class Op(BaseOp, ABC):
    """An op that learns nothing. Its fields are its settings in a recipe.

    Set the class attribute `gives` to the `Kind` of its result.

    Example:
        ```python
        class Scale(Op):
            gives = Kind.NUMBER
            by: float

            def apply(self, column, context):
                return pyarrow.compute.multiply(column, self.by)
        ```
    """

    @property
    def may_refuse(self) -> bool:
        """Whether `apply` may refuse values. If so, it runs before fitting too, to find them."""
        return False

    @property
    def ids(self) -> IdSpace | None:
        """The range of the result, for an op that gives int64 ids."""
        return None

    @abstractmethod
    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        """Transform a column. Many threads call this at once.

        Args:
            column: float64 with NaN for missing, or under `TakesText`, strings, empty for missing.
            context: What is known of each value's row.

        Returns:
            One result for each value, which must not depend on the others. A null is missing.
        """


class Collector(ABC):
    """Gathers a statistic. Columns and tables arrive in input order, one at a time."""

    @abstractmethod
    def add(self, column: pa.Array, context: Context) -> Array | None:
        """Take in a column. A collector of tokens gives each one's row in its `table`."""

    @abstractmethod
    def absorb(self, table: pa.Table) -> Array | None:
        """Take in the `table` of another collector, as if its rows had been added here."""

    @abstractmethod
    def table(self) -> pa.Table:
        """All that has been gathered."""

    def clear(self) -> bool:
        """Start afresh but keep the memory, if that is worth it. False if it was not done."""
        return False


class Statistic(Model, ABC):
    """What to gather from the rows. It is cached apart from the thresholds that ops apply to it."""

    needs_labels: ClassVar[bool] = False

    @abstractmethod
    def collector(self) -> Collector:
        """A new collector, which has seen no rows."""


class FittedOp(BaseOp, ABC):
    """An op that learns from the training rows."""

    @property
    def shared_name(self) -> str | None:
        """Ops with one such name learn one state from all their columns."""
        return None

    @property
    def files(self) -> tuple[str, ...]:
        """The files that `fit` reads. It runs again when one has changed."""
        return ()

    @abstractmethod
    def statistic(self) -> Statistic | None:
        """What to gather from the rows, or None if these settings need none."""

    @abstractmethod
    def fit(self, gathered: pa.Table | None) -> State:
        """Learn from the training rows.

        Args:
            gathered: The table of `statistic`, merged over all shards.

        Returns:
            The state, which is stored with the dataset.
        """

    @abstractmethod
    def bind(self, state: State) -> Transform:
        """Prepare to apply a state, for shards and for requests.

        Args:
            state: What `fit` gave, perhaps read back from storage.

        Returns:
            A function that is called as `Op.apply` is, by many threads at once.
        """


class GrowingOp(FittedOp):
    """A fitted op that can give new values spare ids without moving the others."""

    @abstractmethod
    def grow(self, state: State, gathered: pa.Table, spare_ids: int) -> State: ...


class TakesText(BaseOp):
    """A base for ops that take text rather than numbers."""

    @property
    def takes(self) -> Kind:
        return Kind.TEXT
