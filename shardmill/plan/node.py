"""One column of a plan, and how it is computed."""

from dataclasses import dataclass
from functools import cached_property

from shardmill.core.identity import digest
from shardmill.expressions.expr import Expr
from shardmill.expressions.sql_values import SqlType
from shardmill.recipe.op import BaseOp, Op
from shardmill.recipe.time_rules import Group, History, Window
from shardmill.tables.types import ColumnType, Kind


@dataclass(frozen=True, eq=False)
class Node:
    """One column of the plan: an input, a label, an op's result, a look back or an expression."""

    type: ColumnType
    inputs: tuple["Node", ...] = ()
    column: str | None = None
    op: BaseOp | None = None
    # The name under which a fitted op's state is kept.
    step: str | None = None
    label: str | None = None
    # For a history or window: its rule, and the name under which each key's past is kept.
    look_back: History | Window | Group | None = None
    aggregate: str | None = None
    # A cross, a filter or SQL. `inputs` has a node for each of its `columns`.
    expr: Expr | None = None
    # For SQL: its text, and its type there.
    sql: str | None = None
    sql_type: SqlType | None = None

    @cached_property
    def cache_identity(self) -> str:
        own = self.column, self.type, self.op, self.step, self.label, self.look_back, self.aggregate
        return digest([self.inputs, own, self.expr, self.sql])

    @cached_property
    def level(self) -> int:
        """How many phases of fitting must be over before this node can be computed."""
        return max((node.level for node in self.inputs), default=0) + (self.step is not None)

    @property
    def item(self) -> "Node":
        """The node that gives a history's items. Any other node gives its own."""
        return self.inputs[0] if isinstance(self.look_back, History | Group) else self

    @cached_property
    def lineage(self) -> list["Node"]:
        """This node and all that it is computed from within a row, which a look back is not."""
        inputs = () if self.look_back else self.inputs
        return [*dict.fromkeys([self, *(node for part in inputs for node in part.lineage)])]

    @cached_property
    def origin(self) -> "Node":
        """The input column that errors name. A look back at a second log is its own origin."""
        return self.inputs[0].origin if self.inputs and not self.log else self

    @property
    def log(self) -> str | None:
        """The second log that it looks back at, if any."""
        return self.look_back.log if isinstance(self.look_back, History | Window) else None

    @cached_property
    def token_column(self) -> str | None:
        """The one column of text that it is computed from, value by value, if there is one."""
        if any(node.type.shape or node.look_back or node.label for node in self.lineage):
            return None
        sources = [node for node in self.lineage if node.column]
        is_one = len(sources) == 1 and sources[0].type.kind is Kind.TEXT
        return sources[0].column if is_one else None

    @cached_property
    def missing_source(self) -> "Node":
        """The node whose missing values count as this one's: its value before any op."""
        return next((node for node in self.lineage if node.aggregate or node.sql), self.origin)

    @cached_property
    def steps(self) -> frozenset[str]:
        """The fitted steps that it passes through, those behind a look back too."""
        return frozenset(filter(None, [self.step])).union(*(node.steps for node in self.inputs))

    @property
    def may_refuse(self) -> bool:
        """Whether computing it from its inputs can make a row bad."""
        if self.expr is not None:
            return self.expr.may_refuse
        return isinstance(self.op, Op) and self.op.may_refuse

    def columns_as(self, *kinds: Kind) -> list[str]:
        """The columns that it is computed from, or with `kinds`, those that are read as one."""
        nodes = (node for node in self.lineage if not kinds or node.type.kind in kinds)
        return [node.column for node in nodes if node.column]
