"""Fitted state, compiled for the batch back end."""

import threading
from collections.abc import Callable, Mapping
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

from shardmill.backends import batch as backend
from shardmill.core.manifest import StoredFile
from shardmill.core.pool import WorkerPool
from shardmill.engine.forgotten import ForgottenKeys
from shardmill.engine.side_table import SideTable, indexed, side_table_name
from shardmill.engine.state import Fitted
from shardmill.expressions.expr import Expr
from shardmill.plan.plan import Node
from shardmill.recipe.op import lowered
from shardmill.tables.parquet_files import read_table

# An expression, compiled: from the values of its columns to its own.
Compiled = Callable[[backend.Scope, list[Any]], Any]


class _Function(NamedTuple):
    """A node's expression, compiled."""

    compiled: Compiled
    depends_on_rows: bool

    @classmethod
    def of(cls, expr: Expr | None) -> "_Function":
        assert expr is not None
        return cls(backend.compiled(expr), backend.depends_on_rows(expr))


class Engine:
    """Fitted state, ready for any number of threads. `steps` load now, and others when used."""

    def __init__(
        self,
        fitted: Fitted,
        pool: WorkerPool,
        steps: list[str] | None = None,
        *,
        joins: bool = True,
    ) -> None:
        self.fitted = fitted
        steps = list(fitted.steps) if steps is None else steps
        if pool.memory:
            pool.require_room(fitted.bytes_of(steps))

        # By fitted step, and by any other node that has been computed.
        self._functions: dict[str | Node, _Function] = dict(
            zip(steps, pool.map(self._compiled_step, steps), strict=True)
        )
        self._compiling = threading.Lock()
        # By each join's place in the recipe. A join that has none here is left out.
        self.side_tables = {
            index: SideTable(join, indexed(join, fitted.table(side_table_name(index))))
            for index, join in enumerate(fitted.recipe.join if joins else ())
        }
        # Days come in order, so few versions of each are needed at once.
        self._earlier_table = lru_cache(2 * len(self.side_tables))(partial(_side_table, fitted))

    def with_side_tables(self, files: Mapping[str, StoredFile]) -> "Engine":
        """This engine with earlier versions of some side tables, which are given by name."""
        if not files:
            return self
        other = copy(self)
        other.forgotten, other.side_tables = self.forgotten, dict(self.side_tables)
        with self._compiling:
            for index in self.side_tables:
                if file := files.get(side_table_name(index)):
                    other.side_tables[index] = self._earlier_table(index, file)
        return other

    def function(self, node: Node) -> Compiled:
        """What computes the node of an op or an expression."""
        return self._function(node).compiled

    def depends_on_rows(self, node: Node) -> bool:
        """Whether a node may give one value two results, by the rows that it is in."""
        return self._function(node).depends_on_rows

    def compute_step_with(self, name: str, compiled: Compiled) -> None:
        """Give a step a function of the caller's own, so that its table is not loaded."""
        self._functions[name] = _Function(compiled, depends_on_rows=True)

    def _function(self, node: Node) -> _Function:
        if (key := node.step or node) not in self._functions:
            with self._compiling:
                if node.step and key not in self._functions:
                    self._functions[key] = self._compiled_step(node.step)
                elif key not in self._functions:
                    self._functions[key] = _Function.of(lowered(node.op) if node.op else node.expr)
        return self._functions[key]

    def _compiled_step(self, name: str) -> _Function:
        return _Function.of(lowered(self.fitted.plan.steps[name].op, self.fitted.state(name)))

    @cached_property
    def forgotten(self) -> ForgottenKeys:
        """The keys whose rows are not admitted."""
        return ForgottenKeys.load(self.fitted.root, self.fitted.files.values())


def _side_table(fitted: Fitted, index: int, file: StoredFile) -> SideTable:
    join = fitted.recipe.join[index]
    return SideTable(join, indexed(join, read_table(file.uri(fitted.root))))
