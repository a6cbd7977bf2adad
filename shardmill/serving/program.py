"""A plan's features for one request, by the request back end.

The batch engine pays some microseconds for each node, which a block of rows never notices. Here
nodes that do alike are stacked, and one call takes them all. Whatever is not plain raises
`FastPathMiss` and goes to the batch engine, so that it alone decides what is bad, and how to say
so.
"""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.backends import request as backend
from shardmill.backends.batch import Scope, from_arrow, to_arrow
from shardmill.backends.program import CompiledExpr
from shardmill.backends.text import repeated
from shardmill.core.identity import digest
from shardmill.engine.preparing import converted
from shardmill.engine.profile import FeatureProfile
from shardmill.engine.state import Fitted
from shardmill.engine.write.encoding import finished
from shardmill.errors import FastPathMiss
from shardmill.expressions.expr import Expr
from shardmill.kernels import buffers
from shardmill.kernels.buffers import (
    Array,
    Text,
    frozen,
    text_of,
    values_of,
)
from shardmill.kernels.requests import finite_floats
from shardmill.plan.plan import Node, OutputFeature, Plan
from shardmill.recipe.op import Context, Kind, Op, is_built_in, lowered
from shardmill.serving.reading import ColumnsReader
from shardmill.serving.request import Request
from shardmill.tables.numpy_arrays import array_of

# More than any id, so that the ids of several slots can be searched as one sorted range.
SLOT_STRIDE = 1 << 40
Values = Text | Array


class _Run:
    """What one request has computed so far."""

    __slots__ = ("features", "offsets", "parts", "values")

    def __init__(self, parts: tuple[Request, Any]) -> None:
        # The rows, and the context.
        self.parts = parts
        # By stack: its values, and for a stack of lists, their offsets.
        self.values: list[Any] = []
        self.offsets: dict[int, Array] = {}
        self.features: dict[str, Array] = {}


@dataclass(frozen=True)
class _Stack:
    """Nodes whose columns lie end to end. Lists are never stacked with others."""

    number: int
    nodes: list[Node]
    # Whether it has the one row of the context, rather than all rows.
    is_context: bool


def can_stack(plan: Plan, output: OutputFeature) -> bool:
    """Whether a feature is made from the request's own columns alone, by declared types."""
    recipe = plan.recipe
    made = {*plan.request_columns.made, *([recipe.sessions.name] if recipe.sessions else ())}
    return all(
        node.type.kind in (Kind.TEXT, Kind.NUMBER, Kind.ID)
        and node.type.shape in (None, "list")
        and not (node.aggregate or node.label or node.column in made)
        and not (node.sql and any(part.type.shape for part in node.inputs))
        for node in output.node.lineage
    )


class Program:
    """Computes some features, given which columns come from the context. Threads may share it.

    `steps` has each fitted step's expression, with its tables indexed. `packs` lists the features
    that make up each matrix. Other features come under their own names.
    """

    def __init__(
        self,
        fitted: Fitted,
        steps: Mapping[str, Expr],
        outputs: Sequence[OutputFeature],
        packs: Mapping[str, Sequence[OutputFeature]],
        context: Collection[str],
    ) -> None:
        self._fitted, self._steps = fitted, steps
        self._context = context
        self._stacks: dict[Node, _Stack] = {}
        self._stages: list[Callable[[_Run], Values]] = []
        needed = {node for output in outputs for node in output.node.lineage}
        waiting = [node for node in self._fitted.plan.nodes if node in needed]
        while waiting:
            ready = [n for n in waiting if all(part in self._stacks for part in n.inputs)]
            for nodes in _grouped(ready, self._likeness):
                self._add_stack(nodes)
            waiting = [node for node in waiting if node not in self._stacks]
        self._matrices: list[tuple[str, int, str]] = []
        self._writers: list[Callable[[_Run], None]] = []
        for name, members in packs.items():
            self._add_pack(name, members)
        packed = {member.name for members in packs.values() for member in members}
        for alike in _grouped((o for o in outputs if o.name not in packed), self._finish_of):
            self._writers.append(self._separately(alike))

    def __call__(self, rows: Request, context: Request | None) -> dict[str, Array]:
        run = _Run((rows, context))
        for stage in self._stages:
            run.values.append(stage(run))
        for name, width, dtype in self._matrices:
            run.features[name] = np.empty((rows.count, width), dtype)
        for write in self._writers:
            write(run)
        return run.features

    def _likeness(self, node: Node) -> Hashable:
        """What the nodes of one stack have in common."""
        if node.type.shape or not (node.column or node.op):
            return node
        if node.column:
            return node.type.kind, node.column in self._context
        given = self._stacks[node.inputs[0]].number
        if not node.step:
            return given, digest(node.op)
        return given, backend.likeness(self._steps[node.step])

    def _add_stack(self, nodes: list[Node]) -> None:
        first = nodes[0]
        is_context = all(n.column in self._context for n in first.lineage if n.column)
        stack = _Stack(len(self._stages), nodes, is_context)
        if first.column:
            self._stages.append(self._reading(stack))
        else:
            self._stages.append(self._applying(stack) if first.op else self._computing(stack))
        self._stacks |= dict.fromkeys(nodes, stack)

    def _reading(self, stack: _Stack) -> Callable[[_Run], Values]:
        names, kind = [node.column or "" for node in stack.nodes], stack.nodes[0].type.kind
        reader = ColumnsReader(names, kind, self._fitted.plan)
        part = int(stack.is_context)

        def read_lists(run: _Run) -> Values:
            items, run.offsets[stack.number] = reader.lists(run.parts[part])
            return items

        if stack.nodes[0].type.shape:
            return read_lists
        return lambda run: reader.scalars(run.parts[part])

    def _columns(self, nodes: Sequence[Node]) -> Callable[[_Run], Any]:
        """A function that gives the values of some nodes of one stack."""
        stack = self._stacks[nodes[0]]
        number, width = stack.number, len(stack.nodes)
        if list(nodes) == stack.nodes:
            return lambda run: run.values[number]
        chosen = _index([stack.nodes.index(node) for node in nodes])

        def some(values: Array) -> Array:
            return frozen(values.reshape(width, len(values) // width)[chosen].ravel())

        if nodes[0].type.kind is Kind.TEXT:
            return lambda run: Text(some(run.values[number].views), run.values[number].heap)
        return lambda run: some(run.values[number])

    def _refusal(self, stack: _Stack) -> Callable[[Array, Callable[[str], str]], None]:
        def refuse(mask: Array, why: Callable[[str], str]) -> None:
            if mask.any():
                columns = np.flatnonzero(mask.reshape(len(stack.nodes), -1).any(axis=1))
                raise FastPathMiss(*(stack.nodes[at].origin.column for at in columns))

        return refuse

    def _operand(self, stack: _Stack, nodes: list[Node], kind: Kind) -> Callable[[_Run], Values]:
        """A function that gives the values of some of a stack's inputs, as a kind."""
        values, refuse = self._columns(nodes), self._refusal(stack)
        if nodes[0].type.kind is kind:
            return values
        return lambda run: from_arrow(converted(kind, to_arrow(values(run)), refuse))

    def _applying(self, stack: _Stack) -> Callable[[_Run], Values]:
        """The stage of ops that are alike."""
        first, width = stack.nodes[0], len(stack.nodes)
        op, ids = first.op, self._fitted.ids_of(first)
        assert op is not None
        if isinstance(op, Op):
            exprs = [backend.indexed(lowered(op), lambda key, make: make())] * width
        else:
            exprs = [self._steps[node.step or ""] for node in stack.nodes]
        function, refuse = backend.compiled(exprs), self._refusal(stack)
        operand = self._operand(stack, [node.inputs[0] for node in stack.nodes], op.takes)
        given, part = self._stacks[first.inputs[0]].number, int(stack.is_context)
        # A plugin's ids may lie outside their range, which the batch engine then reports.
        is_trusted = all(is_built_in(node.op) for node in stack.nodes)
        spaces = [] if is_trusted else [self._fitted.ids_of(node) for node in stack.nodes]
        limits = np.array([[each.size] for each in spaces if each], np.uint64)

        def plain_stage(run: _Run) -> Any:
            return function(Scope(run.parts[part].count * width, _no_context), [operand(run)])

        if is_trusted and not (first.type.shape or exprs[0].may_refuse):
            only = function.only if isinstance(function, CompiledExpr) else None
            return (lambda run: only(None, operand(run))) if only else plain_stage

        def stage(run: _Run) -> Values:
            values, offsets = operand(run), run.offsets.get(given)

            def context() -> Context:
                rows = _row_numbers(run.parts[part].count, width, offsets)
                return Context(rows, None, None, refuse)

            size = _size_of(values)
            result = function(Scope(size, context), [values])
            if isinstance(result, pa.Array):
                result, inner = _plain_values(result, size, first, has_ids=bool(ids))
                if inner is not None:
                    offsets = inner if offsets is None else inner[offsets]
            if (offsets is None) != (first.type.shape is None):
                raise FastPathMiss
            if offsets is not None:
                run.offsets[stack.number] = offsets
            if len(limits) and (result.view(np.uint64).reshape(len(limits), -1) >= limits).any():
                raise FastPathMiss
            return result  # type: ignore[no-any-return]

        return stage

    def _computing(self, stack: _Stack) -> Callable[[_Run], Values]:
        """The stage of a cross or of SQL, whose inputs may come from the context or the rows."""
        node, part = stack.nodes[0], int(stack.is_context)
        assert node.expr is not None
        function = backend.compiled([backend.indexed(node.expr, lambda key, make: make())])
        operands = [
            # A cross takes one value for all rows as it is.
            (
                self._operand(stack, [given], read.kind),
                bool(node.sql) and self._stacks[given].is_context and not stack.is_context,
            )
            for given, read in zip(node.inputs, node.expr.columns, strict=True)
        ]

        def stage(run: _Run) -> Values:
            size = run.parts[part].count
            columns = [_repeated(of(run), size) if is_one else of(run) for of, is_one in operands]
            return function(Scope(size, _no_context), columns)  # type: ignore[no-any-return]

        return stage

    def _dtype(self, output: OutputFeature) -> str:
        if output.name in self._fitted.slots:
            return self._fitted.recipe.output.id_type
        return output.feature.type or "float32"

    def _finish_of(self, output: OutputFeature) -> Hashable:
        """What the features that are finished in one call have in common."""
        if not _is_one_number(output):
            return output.name
        return self._stacks[output.node].number, self._dtype(output), output.keeps_nan

    def _finishing(self, outputs: Sequence[OutputFeature]) -> Callable[[_Run], Array]:
        """A function that gives features as they are written.

        For single numbers it has a row for each feature. Otherwise it is the one feature itself.
        """
        first, width = outputs[0], len(outputs)
        values, dtype = self._columns([output.node for output in outputs]), self._dtype(first)
        number = self._stacks[first.node].number

        def as_the_batch_engine(run: _Run) -> Array:
            column = to_arrow(values(run))
            if number in run.offsets:
                column = buffers.list_column(run.offsets[number], column)
            return array_of(finished(column, first, self._fitted, FeatureProfile(len(column))))

        if not _is_one_number(first):
            return as_the_batch_engine
        if first.name not in self._fitted.slots:
            largest, keeps_nan = float(np.finfo(dtype).max), first.keeps_nan

            def floats(run: _Run) -> Array:
                given = frozen(values(run))
                out = np.empty(len(given), dtype)
                finite_floats(given, largest, out)
                if keeps_nan:
                    out[np.isnan(given)] = np.nan
                return out.reshape(width, -1)

            return floats
        runs = [self._fitted.slots[output.name].runs() for output in outputs]
        firsts, shifts = [own for own, _ in runs], np.concatenate([added for _, added in runs])
        if len(shifts) == width:
            by_column = shifts[:, None]
            return lambda run: values(run).reshape(width, -1) + by_column
        strides = np.arange(width)[:, None] * SLOT_STRIDE
        starts = np.concatenate([own + at for own, at in zip(firsts, strides, strict=True)])

        def with_jumps(run: _Run) -> Array:
            ids = values(run).reshape(width, -1)
            return np.asarray(ids + shifts[starts.searchsorted(ids + strides, "right") - 1])

        return with_jumps

    def _separately(self, outputs: list[OutputFeature]) -> Callable[[_Run], None]:
        finish, names = self._finishing(outputs), [output.name for output in outputs]
        is_context, dtype = self._stacks[outputs[0].node].is_context, self._dtype(outputs[0])

        def numbers(run: _Run) -> None:
            block = finish(run).astype(dtype, copy=False)
            block = block.repeat(run.parts[0].count, axis=1) if is_context else block
            run.features.update(zip(names, block, strict=True))

        def other(run: _Run) -> None:
            array = finish(run)
            run.features[names[0]] = array.repeat(run.parts[0].count, 0) if is_context else array

        return numbers if _is_one_number(outputs[0]) else other

    def _add_pack(self, name: str, members: Sequence[OutputFeature]) -> None:
        places, width = {}, 0
        for member in members:
            places[member.name] = range(width, width + (member.feature.pad_to or 1))
            width = places[member.name].stop
        self._matrices.append((name, width, self._dtype(members[0])))
        for alike in _grouped(members, self._finish_of):
            columns = _index([at for member in alike for at in places[member.name]])
            self._writers.append(self._into_pack(name, alike, columns))

    def _into_pack(
        self, name: str, outputs: list[OutputFeature], columns: slice | Array
    ) -> Callable[[_Run], None]:
        finish, is_turned = self._finishing(outputs), _is_one_number(outputs[0])
        place = slice(None), columns

        def write(run: _Run) -> None:
            run.features[name][place] = (
                finish(run).T if is_turned else finish(run).reshape(-1, width)
            )

        width = outputs[0].feature.pad_to or 1
        return write


_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())


def _plain_values(
    result: pa.Array, size: int, node: Node, *, has_ids: bool
) -> tuple[Values, Array | None]:
    """The values of lists, or of what a plugin's own code gave, and the offsets of any lists."""
    if len(result) != size:
        raise FastPathMiss
    offsets, result = buffers.items_of(result) if buffers.is_list(result) else (None, result)
    # Other types than these would need the batch engine's conversions.
    types = (
        _TEXT_TYPES if node.type.kind is Kind.TEXT else [pa.int64() if has_ids else pa.float64()]
    )
    if result.null_count or result.type not in types:
        raise FastPathMiss
    return text_of(result) if node.type.kind is Kind.TEXT else values_of(result), offsets


def _no_context() -> Context:
    """Built-in primitives ask for a request's context only to refuse a value."""
    raise FastPathMiss


def _repeated(value: Values, count: int) -> Values:
    return repeated(value, count) if isinstance(value, Text) else value.repeat(count)


def _is_one_number(output: OutputFeature) -> bool:
    return output.type.kind in (Kind.ID, Kind.NUMBER) and not output.type.shape


def _grouped(items: Iterable[Any], key: Callable[[Any], Hashable]) -> list[list[Any]]:
    groups: dict[Hashable, list[Any]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def _index(places: list[int]) -> slice | Array:
    """An index of these places: if they are adjacent, a slice, which copies nothing."""
    span = range(places[0], places[-1] + 1)
    return slice(span.start, span.stop) if places == list(span) else np.array(places)


def _size_of(values: Values) -> int:
    return len(values.views) // 2 if type(values) is Text else len(values)


def _row_numbers(rows: int, width: int, offsets: Array | None) -> Array:
    if offsets is None:
        return np.arange(rows * width) % rows
    return np.arange(rows).repeat(np.diff(offsets))
