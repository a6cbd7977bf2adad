"""A recipe at work on one block of rows: first which rows count, then what each node gives."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.engine.op import Context, Kind, Op, Transform
from shardmill.engine.recipe.plan import Node
from shardmill.engine.recipe.side_table import SideTable, side_table_name
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.values import as_numbers, as_text
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.kernels.missing import count_missing

CROSS_SEPARATOR = "_X_"


@dataclass(frozen=True)
class Mode:
    """Which of a recipe's row rules apply."""

    filters: bool = True
    # Split, down-sample and shuffle. Test data and requests keep their rows, in order.
    samples: bool = True
    # Whether the state was learnt from these very training rows.
    in_fit: bool = True
    max_bad_rows: int = 0

    @property
    def cache_identity(self) -> object:
        return vars(self)


class Engine:
    """Fitted state, loaded and ready. Any number of threads may share it."""

    def __init__(self, fitted: Fitted, pool: WorkerPool, steps: list[str] | None = None) -> None:
        self.fitted = fitted
        names = list(fitted.steps) if steps is None else steps
        if pool.memory:
            pool.require_room(fitted.bytes_of(names))
        bound = pool.map(lambda name: fitted.plan.steps[name].op.bind(fitted.state(name)), names)
        self.transforms: dict[str, Transform] = dict(zip(names, bound, strict=True))
        self.side_tables = [
            SideTable(fitted.table(side_table_name(index)))
            for index in range(len(fitted.recipe.join))
        ]


class Batch:
    """The rows of one block that a recipe keeps."""

    def __init__(self, engine: Engine, rows: Rows, mode: Mode) -> None:
        self.rows = rows
        self.dropped: Counter[str] = Counter()
        self.labels: Array | None = None
        # Each row's place among the recipe's splits; train is 0.
        self.splits: Array | None = None
        self._engine = engine
        self._mode = mode
        self._values: dict[Node, pa.Array] = {}
        self.rejects = self._admit()

    def value(self, node: Node) -> pa.Array:
        if node.column:
            read = self.rows.text if node.kind is Kind.TEXT else self.rows.numbers
            return read(node.column)
        if node not in self._values:
            self._values[node] = self._apply(node) if node.op else self._cross(node)
        return self._values[node]

    def missing(self, node: Node) -> int:
        return count_missing(self.value(node))

    def operand(self, node: Node) -> tuple[pa.Array, Context, Array | None]:
        """What a node's op is given: flat values of its kind, and the offsets of their lists."""
        assert node.op is not None
        whole = column = self.value(node.inputs[0])
        offsets, per_row = None, self._per_row
        if buffers.is_list(column):
            offsets, column = buffers.items_of(column)
            per_row = tuple(a if a is None else a.repeat(np.diff(offsets)) for a in per_row)

        def refuse(mask: Array, why: Callable[[str], str]) -> None:
            self.rows.refuse(mask, node.origin.column or "", whole, why)

        if node.op.takes is Kind.TEXT:
            column = as_text(column)
        elif column.type != pa.float64():
            values, are_usable = as_numbers(column)
            if not are_usable:
                refuse(np.isinf(values), lambda value: f"expected a number, found {value!r}")
            column = buffers.column_of(np.where(np.isinf(values), np.nan, values))
        return column, Context(*per_row, refuse), offsets  # type: ignore[arg-type, call-arg]

    def keep(self, mask: Array) -> None:
        if mask.all():
            return
        rows = np.flatnonzero(mask)
        self.rows.keep(mask)
        self._values = {node: buffers.take(column, rows) for node, column in self._values.items()}
        self.labels = None if self.labels is None else self.labels[rows]
        self.splits = None if self.splits is None else self.splits[rows]
        self.__dict__.pop("_per_row", None)

    def require_no_late_refusal(self) -> None:
        """A value refused after a fitted op cannot be skipped: its row is already in the fit."""
        if rejects := self.rows.checked()[1]:
            raise BadInput(f"{rejects[0]} Check the order of this column's ops.")

    @cached_property
    def _per_row(self) -> tuple[Array | None, ...]:
        in_fit = None
        if self._mode.in_fit:
            in_fit = np.ones(len(self.rows), bool) if self.splits is None else self.splits == 0
        return self.rows.row_numbers, self.labels, in_fit

    def _admit(self) -> list[Reject]:
        rows, recipe, mode = self.rows, self._engine.fitted.recipe, self._mode
        for side_table in self._engine.side_tables:
            side_table.attach(rows)
        passes = [rule.passes(rows) for rule in recipe.filter if mode.filters]
        # A filter is how a recipe leaves out rows that it could not read, so it comes first.
        rejects = self._filter(np.all(passes, axis=0)) if passes else []
        if recipe.label and recipe.label.column in rows.columns:
            self.labels = recipe.label.values(rows)
        if recipe.split and mode.samples:
            self.splits = recipe.split.assign(rows)
        for node in self._engine.fitted.plan.checks:
            self.value(node)
        rejects += self._filter(np.ones(len(rows), bool))
        if recipe.downsample and mode.samples and self.labels is not None:
            keeps = recipe.downsample.keeps(rows, self.labels)
            self._drop(keeps if self.splits is None else keeps | (self.splits > 0), "down-sampled")
        return sorted(rejects, key=lambda reject: reject.line)

    def _filter(self, passes: Array) -> list[Reject]:
        """Drop the rows refused so far, and then those that do not pass."""
        is_good, rejects = self.rows.checked()
        if is_good is not None:
            self.keep(is_good)
        self._drop(passes if is_good is None else passes[is_good], "filtered")
        return rejects

    def _drop(self, keeps: Array, reason: str) -> None:
        self.dropped[reason] += len(keeps) - int(np.count_nonzero(keeps))
        self.keep(keeps)

    def _apply(self, node: Node) -> pa.Array:
        column, context, offsets = self.operand(node)
        apply = (
            node.op.apply if isinstance(node.op, Op) else self._engine.transforms[node.step or ""]
        )
        result = apply(column, context)
        if offsets is None:
            return result
        if buffers.is_list(result):  # a list of lists becomes one list
            inner, result = buffers.items_of(result)
            offsets = inner[offsets]
        return buffers.list_column(offsets, result)

    def _cross(self, node: Node) -> pa.Array:
        import pyarrow.compute as pc

        parts = [self.value(part) for part in node.inputs]
        if any(map(buffers.is_list, parts)):
            raise BadInput("A cross takes columns with one value a row, not lists.")
        texts = [as_text(part).cast(pa.string()) for part in parts]
        return as_text(pc.binary_join_element_wise(*texts, CROSS_SEPARATOR))
