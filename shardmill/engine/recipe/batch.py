"""The plan's batch back end: which rows of a block count, and what each node gives for them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.engine.op import Context, IdSpace, Kind, Op, Transform
from shardmill.engine.recipe.plan import Node
from shardmill.engine.recipe.row_rules import single
from shardmill.engine.recipe.side_table import SideTable, side_table_name
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.values import as_numbers, as_text, is_numeric
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.missing import count_missing, is_present_in

CROSS_SEPARATOR = "_X_"


@dataclass(frozen=True)
class Mode:
    """How a plan is run: to fit, to transform later rows, or to serve. It picks the row rules."""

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
        rows.notation = rows.notation._replace(plain_times=engine.fitted.plan.schema.exact_tokens)
        self.dropped: Counter[str] = Counter()
        self.labels: Array | None = None
        # Each row's place among the recipe's splits; train is 0.
        self.splits: Array | None = None
        self._engine = engine
        self._mode = mode
        self._values: dict[Node, pa.Array] = {}
        self.rejects = self._admit()

    def value(self, node: Node) -> pa.Array:
        """The column that a node gives."""
        if node.column and not node.type.shape:
            return single(self.rows, node.column, self._read(node))
        if node not in self._values:
            compute = self._lists if node.column else self._apply
            self._values[node] = compute(node) if node.column or node.op else self._cross(node)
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
            column = column if node.op.takes_views else column.cast(pa.string())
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
        """Stop at a value refused after a fitted op. It is too late to skip its row."""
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

    def _read(self, node: Node) -> pa.Array:
        rows = self.rows
        readers = {
            Kind.NUMBER: rows.numbers,
            Kind.INTEGER: rows.integers,
            Kind.NUMERAL: rows.numerals,
        }
        return readers.get(node.type.kind or Kind.TEXT, rows.text)(node.column or "")

    def _lists(self, node: Node) -> pa.Array:
        """An input column of lists or vectors, whatever this block happens to hold."""
        name, shape, column = node.column or "", node.type.shape, self._read(node)
        raw = self.rows.columns[name]
        if shape == "unknown" and raw.null_count < len(raw):
            return column
        if not buffers.is_list(column):
            is_present = is_present_in(column)
            items = buffers.take(column, np.flatnonzero(is_present))
            column = buffers.list_column(np.r_[0, np.cumsum(is_present)], items)
        if not isinstance(shape, int):
            return column
        offsets, items = buffers.items_of(column)
        lengths = np.diff(offsets)
        why = f"expected {shape} values, found {{}}".format
        self.rows.refuse((lengths > 0) & (lengths != shape), name, column_of(lengths), why)
        # A vector that is missing has a missing value in each place.
        places = (offsets[:-1, None] + np.arange(shape)).ravel()
        items = items.take(pa.array(places, mask=(lengths != shape).repeat(shape)))
        items = items if node.type.kind is Kind.INTEGER else _without_nulls(items)
        return buffers.list_column(np.arange(len(column) + 1) * shape, items)

    def _apply(self, node: Node) -> pa.Array:
        column, context, offsets = self.operand(node)
        if isinstance(node.op, Op):
            result = node.op.apply(column, context)
        else:
            result = self._engine.transforms[node.step or ""](column, context)
        if len(result) != len(column):
            name = type(node.op).__name__
            raise BadInput(f"The op {name} gave {len(result):,} values for {len(column):,}.")
        if buffers.is_list(result):  # a list of lists becomes one list
            inner, result = buffers.items_of(result)
            offsets = inner if offsets is None else inner[offsets]
        if result.null_count:
            result = _without_nulls(result, self._engine.fitted.ids_of(node))
        return result if offsets is None else buffers.list_column(offsets, result)

    def _cross(self, node: Node) -> pa.Array:
        import pyarrow.compute as pc

        parts = [
            single(self.rows, part.origin.column or "", self.value(part)) for part in node.inputs
        ]
        texts = [as_text(part).cast(pa.string()) for part in parts]
        return as_text(pc.binary_join_element_wise(*texts, CROSS_SEPARATOR))


def _without_nulls(column: pa.Array, ids: IdSpace | None = None) -> pa.Array:
    """A column with each null replaced by the missing value of its kind."""
    if ids and ids.missing is None:
        raise BadInput("An op gave a null id, but its `IdSpace` has no id for `missing`.")
    if ids:
        return column.fill_null(ids.missing)
    return column_of(as_numbers(column)[0]) if is_numeric(column) else as_text(column)
