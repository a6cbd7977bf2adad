"""What an op is. Ops are frozen settings; what they learn is a value, the same for any sharding."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import pyarrow as pa

from shardmill.backends import batch
from shardmill.backends.batch import Context as Context
from shardmill.core.base import Model
from shardmill.core.registries import OPS as OPS
from shardmill.errors import BadInput
from shardmill.expressions.expr import Expr, column
from shardmill.kernels.buffers import Array
from shardmill.tables.types import ColumnType
from shardmill.tables.types import Kind as Kind


class IdSpace(Model):
    """The ids that an op gives, from 0 to `size - 1`, and those among them with a meaning."""

    size: int
    padding: int | None = None
    missing: int | None = None
    unseen: int | None = None
    unseen_buckets: int = 0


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

    def column(self, name: str) -> pa.ChunkedArray:
        """A column of the table."""
        assert self.table is not None
        return self.table[name]


class BaseOp(Model):
    """An op's settings, and the types of what it takes and gives."""

    # The setting that `op: value` stands for in YAML.
    shorthand: ClassVar[str | None] = None
    # The kind of the result. Without it, mistakes in a recipe show only once rows are read.
    gives: ClassVar[Kind | None] = None
    # Whether the op's own code, and its statistic, may be given text as `string_view`. That saves
    # a copy, but few Arrow functions take it.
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

    Define `lower`, and the op works in every back end. For what no `Expr` can say, define `apply`
    instead, and set the class attribute `gives` to the `Kind` of its result.

    Example:
        ```python
        class Scale(Op):
            by: float

            def lower(self, x):
                return x * self.by
        ```
    """

    # Not defined at run time, so that an op with its own `apply` may have a setting `lower`.
    if TYPE_CHECKING:

        def lower(self, x: Expr) -> Expr:
            """The op as an expression of its column: numbers, or under `TakesText`, text."""

    @property
    def may_refuse(self) -> bool:
        """Whether the op may refuse values. If so, it runs before fitting too, to find them."""
        return lowered(self).may_refuse

    @property
    def ids(self) -> IdSpace | None:
        """The range of the result, for an op that gives int64 ids."""
        return None

    def output_type(self, given: ColumnType) -> ColumnType:
        if not lowering_class(self):
            return super().output_type(given)
        result = lowered(self)
        return ColumnType(kind=result.kind, shape="list" if result.is_list else given.shape)

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        """Transform a column. Many threads call this at once.

        Args:
            column: float64 with NaN for missing, or under `TakesText`, strings, empty for missing.
            context: What is known of each value's row.

        Returns:
            One result for each value, which must not depend on the others. A null is missing.
        """
        return _as_transform(_from_lower(self, State(ids=self.ids)))(column, context)


class Collector(ABC):
    """Gathers a statistic. Columns and tables arrive in input order, one at a time."""

    @abstractmethod
    def add(self, column: pa.Array, context: Context) -> None:
        """Take in a column."""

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
    """An op that learns from the training rows.

    Define `statistic`, `fit` and `lower`. For what no `Expr` can say, define `bind` in place of
    `lower`. Set the class attribute `gives` to the `Kind` of the result.
    """

    if TYPE_CHECKING:

        def lower(self, x: Expr, state: State) -> Expr:
            """The op as an expression of its column, with what `fit` gave."""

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

    def bind(self, state: State) -> Transform:
        """Prepare to apply a state, for shards and for requests.

        Args:
            state: What `fit` gave, perhaps read back from storage.

        Returns:
            A function that is called as `Op.apply` is, by many threads at once.
        """
        return _as_transform(_from_lower(self, state))


class GrowingOp(FittedOp):
    """A fitted op that can give new values spare ids without moving the others."""

    @abstractmethod
    def grow(self, state: State, gathered: pa.Table, spare_ids: int) -> State: ...


class TakesText(BaseOp):
    """A base for ops that take text rather than numbers."""

    @property
    def takes(self) -> Kind:
        return Kind.TEXT


def lowered(op: BaseOp, state: State | None = None) -> Expr:
    """An op as an expression of one column. An op's own code is the primitive `opaque`."""
    state = state or State(ids=op.ids if isinstance(op, Op) else None)
    if lowering_class(op):
        return _from_lower(op, state)
    in_tensorflow = getattr(op, "in_tensorflow", None)
    settings = {
        "bind": partial(op.bind, state) if isinstance(op, FittedOp) else lambda: op.apply,  # type: ignore[attr-defined]
        "in_tensorflow": in_tensorflow and partial(in_tensorflow, state),
        "takes_views": op.takes_views,
    }
    return Expr("opaque", None, (column("x", op.takes),), settings)


def lowering_class(op: BaseOp) -> type | None:
    """The class whose `lower` defines an op. None if its own code comes first among its classes."""
    own_code = "bind" if isinstance(op, FittedOp) else "apply"
    for kind in type(op).__mro__:
        if kind in (Op, FittedOp):
            continue
        if own_code in vars(kind):
            return None
        if callable(vars(kind).get("lower")):
            return kind
    raise BadInput(f"The op {type(op).__name__} needs a method `lower`, or else `{own_code}`.")


def is_built_in(op: BaseOp | None) -> bool:
    """Whether an op's expression is made by shardmill's own code, as a `VocabularyOp`'s is."""
    kind = lowering_class(op) if op else None
    return kind is not None and kind.__module__.startswith("shardmill.")


def _from_lower(op: Any, state: State) -> Expr:
    x = column("x", op.takes)
    result: Expr = op.lower(x, state) if isinstance(op, FittedOp) else op.lower(x)
    if not isinstance(result, Expr):
        raise BadInput(f"The `lower` of {type(op).__name__} must return an Expr.")
    if result.kind is Kind.BOOLEAN or (result.kind is Kind.ID and not state.ids):
        result = result.to_number()
    if (declared := Kind.ID if state.ids else op.gives) not in (None, result.kind):
        raise BadInput(
            f"The op {type(op).__name__} is to give {declared.name}, and its `lower` gives "
            f"{result.kind and result.kind.name}. Ids come from `bucketize`, `hash` or `lookup`, "
            "and need an `IdSpace`."
        )
    return result


def _as_transform(expr: Expr) -> Transform:
    program = batch.compiled(expr)

    def transform(values: pa.Array, context: Context) -> pa.Array:
        scope = batch.Scope(len(values), lambda: context)
        return batch.to_arrow(program(scope, [batch.from_arrow(values)]))

    return transform
