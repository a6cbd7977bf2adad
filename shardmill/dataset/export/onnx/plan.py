"""The plan's ONNX back end: its nodes as a graph from raw columns, as text, to features."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa

from shardmill.backends.onnx import values
from shardmill.backends.onnx.graph import INTEGER, NUMBER, TEXT, Graph, Tensor
from shardmill.backends.onnx.primitives import add_to_graph
from shardmill.backends.onnx.values import Column, as_integers, as_numbers, as_numerals, as_text
from shardmill.backends.program import Inexact
from shardmill.core.table import StoredType
from shardmill.dataset.export.common import (
    LONG_WHOLE,
    Rounding,
    computed_markers,
    described,
    expr_of,
    kinds_taken,
    thresholds_of,
)
from shardmill.dataset.export.onnx import stored
from shardmill.dataset.export.onnx.input_names import LENGTHS
from shardmill.engine.side_table import KEY_SEPARATOR, side_table_name
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.plan import lineage
from shardmill.plan.plan import Node, OutputFeature
from shardmill.recipe.model import Derive
from shardmill.recipe.op import Kind
from shardmill.recipe.row_rules import Join
from shardmill.recipe.time_rules import Window
from shardmill.serving.booleans import with_boolean_words
from shardmill.serving.reading import serving_notation
from shardmill.tables.stored import BOOLEAN_DIGITS, number_markers, token_markers


class PlanGraph:
    """Adds to a graph the features that are asked for, and only what they need."""

    def __init__(self, fitted: Fitted, graph: Graph | None = None) -> None:
        fitted = with_boolean_words(fitted)
        self.graph = graph or Graph()
        # The raw columns and the values from the past that are read, and whether each holds lists.
        self.inputs: dict[str, bool] = {}
        self._fitted, self._plan = fitted, fitted.plan
        self._notation = serving_notation(fitted.plan)
        self._nodes: dict[Node, Column] = {}
        self._columns: dict[tuple[lineage.Column, bool], Column] = {}
        self._sides: dict[int, tuple[pa.Table, Tensor]] = {}
        self._lineage, self._rounding = fitted.plan.request_columns, Rounding(fitted)

    def feature(self, name: str, outputs: Sequence[OutputFeature]) -> dict[str, Tensor]:
        """The tensors of a feature or pack: one, or for lists their items and their lengths."""
        columns = []
        for output in outputs:
            try:
                self._rounding.require_stable(output.node)
                columns.append(self._finished(output))
            except Inexact as error:
                raise BadInput(
                    f"Feature {output.name}: {error}. Change the recipe, or use `transformer`."
                ) from None
        if len(columns) > 1:
            first, *rest = (
                column.values if output.type.shape else column.values.upright()
                for column, output in zip(columns, outputs, strict=True)
            )
            return {name: first.then("Concat", *rest, axis=1)}
        if columns[0].rows is None:
            return {name: columns[0].values}
        return {name: columns[0].values, name + LENGTHS: self._lengths(columns[0])}

    def _lengths(self, column: Column) -> Tensor:
        return values.lengths_of(column, self._any_input())

    def _any_input(self) -> Tensor:
        """A tensor with one entry for each row."""
        return Tensor(self.graph, next(iter(self.inputs)), TEXT)

    def _finished(self, output: OutputFeature) -> Column:
        (flat, rows), feature, padding = self._value(output.node, {}), output.feature, 0
        self.graph.subject = f"feature {output.name}"
        if slot := self._fitted.slots.get(output.name):
            firsts, shifts = slot.runs()
            runs = flat.cast(NUMBER).edges_reached(firsts[1:]) if slot.jumps else None
            flat = flat + (runs.picks(shifts, INTEGER) if runs else shifts[0])
            flat = flat.cast(self._fitted.recipe.output.id_type)
            padding = slot.placed_id(slot.padding or 0)
        elif feature.type == "int64":
            flat = as_integers(flat)
        elif flat.dtype != TEXT:
            largest = float(np.finfo(feature.type or "float32").max)
            flat = flat if output.keeps_nan else flat.unless(flat.is_missing(), 0)
            flat = flat.unless(flat > largest, largest)
            flat = flat.unless(flat < -largest, -largest).cast(feature.type or "float32")
        if not isinstance(width := output.type.shape, int):
            return Column(flat, rows)
        lists = Column(flat, rows or flat.places())
        lengths = self._lengths(lists)
        keep = "last" if output.node.aggregate else feature.keep
        return Column(values.padded(lists, lengths, width, padding, keep, feature.pad_at))

    def _value(self, node: Node, reads: Mapping[str, lineage.Column]) -> Column:
        """A node's values. For one in a derivation, `reads` has the columns that it finds."""
        if node not in self._nodes:
            self._nodes[node] = self._computed(node, reads)
        return self._nodes[node]

    def _computed(self, node: Node, reads: Mapping[str, lineage.Column]) -> Column:
        if node.column:
            return self._read(node, reads.get(node.column) or self._lineage[node.column])
        if isinstance(node.look_back, Window):
            return self._window(node, node.look_back)
        if node.look_back:
            return self._history(node, node.look_back.last)
        if steps := thresholds_of(self._fitted, node):
            numbers, rows = self._value(steps.source, reads)
            ids = numbers.edges_reached(steps.edges) + steps.lowest
            return Column(ids.unless(numbers.is_missing(), steps.missing), rows)
        given = [self._value(part, reads) for part in node.inputs]
        self.graph.subject = f"column {node.origin.column}"
        operands = [
            Column(as_text(flat) if kind is Kind.TEXT else as_numbers(flat), rows)
            for (flat, rows), kind in zip(given, kinds_taken(node), strict=True)
        ]
        try:
            return self._applied(node, operands)
        except Inexact as error:
            subject = described(self._fitted.recipe, node)
            raise Inexact(f"{subject} cannot be exact in ONNX, since {error}") from None

    def _window(self, node: Node, rule: Window) -> Column:
        """A window's value before any op, which the caller gives."""
        text, self.graph.subject = self._input(node.aggregate or "").values, node.aggregate or ""
        if node.type.kind is Kind.TEXT:
            return Column(text)
        numbers = as_numbers(text)
        return Column(
            numbers.unless(numbers.is_missing(), 0) if rule.is_zero_when_empty else numbers
        )

    def _history(self, node: Node, last: int) -> Column:
        """A history, from the raw values of its events, which the caller gives oldest first."""
        fitted, name = self._fitted.of_log(node.log), node.aggregate or ""
        Rounding(fitted).require_stable(node.item)
        # Only building the items' graph tells which columns it reads.
        (draft := _Items(fitted, Graph(), {}))._value(node.item, {})
        names = {
            column: name if len(draft.inputs) == 1 else f"{name}.{column}"
            for column in draft.inputs
        }
        self.inputs |= dict.fromkeys(names.values(), True)
        matrices = {column: Tensor(self.graph, own, TEXT) for column, own in names.items()}
        is_present = reduce(or_, (~each.is_missing() for each in matrices.values()))
        is_event = is_present.cast(INTEGER).at("CumSum", 1, reverse=1) > 0
        is_event &= ~(is_event.cast(INTEGER).at("CumSum", 1, reverse=1) > last)
        lists = {column: values.items_where(own, is_event) for column, own in matrices.items()}
        given = {column: own.values for column, own in lists.items()}
        flat, events = _Items(fitted, self.graph, given)._value(node.item, {})
        rows = next(iter(lists.values())).rows
        assert rows is not None
        return Column(flat, rows.at("Gather", events) if events else rows)

    def _applied(self, node: Node, operands: list[Column]) -> Column:
        expr = expr_of(self._fitted, node)
        if node.op:  # which takes lists item by item
            flat, rows = operands[0]
            result = add_to_graph(expr, flat, [flat])
        else:
            columns = [each if each.rows else each.values for each in operands]
            rows, result = None, add_to_graph(expr, self._any_input(), columns)
        if isinstance(result, Tensor):
            return Column(result, rows)
        return Column(result.values, rows.at("Gather", result.rows)) if rows else result

    def _read(self, node: Node, column: lineage.Column) -> Column:
        kind, name = node.type.kind, node.column or ""
        flat, rows = self._column(column, for_numbers=kind is Kind.NUMBER)
        self.graph.subject = f"column {node.column}"
        if node.type.shape and rows is None:  # one value, where other rows may have several
            flat, rows = values.items_where(flat.upright(), ~flat.is_missing().upright())
        if isinstance(width := node.type.shape, int):
            lengths = self._lengths(Column(flat, rows))
            fits = lengths.equals(0) | lengths.equals(width)
            lengths = lengths.requiring(fits, f"expected {width} values")
            matrix = values.padded(Column(flat, rows), lengths, width, values.missing_value(flat))
            flat, rows = values.items_where(matrix, matrix.spread(True, "bool"))
        if kind is Kind.NUMBER:
            return Column(as_numbers(flat, self._notation), rows)
        if kind is Kind.TEXT:
            return Column(as_text(flat), rows)
        if column.place is None and self._plan.schema.types.get(name) == "boolean":
            flat = stored.replaced(flat, BOOLEAN_DIGITS)
        if kind is Kind.INTEGER and flat.dtype == TEXT:  # whose digits a float might not hold
            is_long = flat.matches(LONG_WHOLE)
            flat = flat.if_any(is_long, lambda: flat.unless(is_long, values.without_zeros(flat)))
        numerals = as_numerals(flat, self._notation)
        return Column(as_integers(numerals) if kind is Kind.INTEGER else numerals, rows)

    def _column(self, column: lineage.Column, *, for_numbers: bool = False) -> Column:
        """An input column, or one that a derivation or a join makes."""
        stage = self._lineage.stage_of(column)
        if stage and isinstance(stage.rule, Join) and stage.rule.as_of:
            stage = None  # the caller gives the value of the request's time
        kind = None if stage else self._plan.schema.types.get(column.name)
        key = column, for_numbers and bool(kind)
        if key not in self._columns:
            flat, rows = self._made(column, stage) if stage else self._input(column.name)
            if kind:
                flat = self._as_stored(flat, kind, for_numbers)
            elif not (stage and isinstance(stage.rule, Derive) and stage.rule.expr):
                flat = self._cleaned(flat)
            self._columns[key] = Column(flat, rows)
        return self._columns[key]

    def _as_stored(self, text: Tensor, kind: StoredType, for_numbers: bool) -> Tensor:
        """An input column that has a stored type, as its numbers or its tokens."""
        markers = self._notation.missing
        if for_numbers and kind != "boolean":
            numbers = as_numbers(self._cleaned(text), self._notation)
            numbers = stored.nearest_float32(numbers) if kind == "float32" else numbers
            return _without(numbers, number_markers(markers, kind))
        text = stored.respelt(values.trimmed(text) if self._notation.trim else text, kind)
        text = _without(text, token_markers(markers, kind))
        return stored.replaced(text, BOOLEAN_DIGITS) if for_numbers else text

    def _cleaned(self, flat: Tensor) -> Tensor:
        """Trim text, and make missing what the input's markers stand for."""
        if flat.dtype == NUMBER:
            return _without(flat, computed_markers(self._notation.missing))
        if flat.dtype == TEXT:
            flat = values.trimmed(flat) if self._notation.trim else flat
            return _without(flat, self._notation.missing)
        return flat

    def _input(self, name: str) -> Column:
        self.graph.subject = f"column {name}"
        self.inputs[name] = holds_lists = name in self._plan.schema.shapes
        text = Tensor(self.graph, name, TEXT)
        if not holds_lists:
            return Column(text)
        # Each list ends with its last item that is not empty.
        is_present = (~text.is_missing()).cast(INTEGER)
        return values.items_where(text, is_present.at("CumSum", 1, reverse=1) > 0)

    def _made(self, column: lineage.Column, stage: lineage.Stage) -> Column:
        rule, number = stage.rule, stage.number
        if isinstance(rule, Derive):
            return self._value(self._plan.derivations[stage.place], stage.reads)
        if number not in self._sides:
            table = self._fitted.table(side_table_name(number))
            key = _joined([self._column(key).values for key in column.parents], KEY_SEPARATOR)
            self._sides[number] = table, key.looked_up(table[0].to_pylist(), np.arange(len(table)))
        table, found = self._sides[number]
        return _side_values(
            table.column(1 + rule.columns.index(column.name)).combine_chunks(), found
        )


class _Items(PlanGraph):
    """The graph of a history's items. Its rows are the events of all requests."""

    def __init__(self, fitted: Fitted, graph: Graph, given: Mapping[str, Tensor]) -> None:
        super().__init__(fitted, graph)
        self._given = given

    def _input(self, name: str) -> Column:
        if name in self._plan.schema.shapes:
            raise Inexact(f"a history of the lists in {name} has no form as an input")
        self.inputs[name] = False
        return Column(self._given.get(name) or Tensor(self.graph, name, TEXT))

    def _any_input(self) -> Tensor:
        return self._input(next(iter(self.inputs))).values


def _without(flat: Tensor, markers: Sequence[object]) -> Tensor:
    for marker in markers:
        flat = flat.unless(flat.equals(marker), values.missing_value(flat))
    return flat


def _joined(parts: Sequence[Tensor], separator: str) -> Tensor:
    first, *rest = map(as_text, parts)
    for part in rest:
        first = first + separator + part
    return first


def _side_values(column: pa.Array, found: Tensor) -> Column:
    """The rows of a side table's column. A key that it lacks is found at -1."""
    offsets, items = buffers.items_of(column) if buffers.is_list(column) else (None, column)
    dtype, missing = (NUMBER, math.nan) if pa.types.is_floating(items.type) else (TEXT, "")
    table = np.append(items.to_numpy(zero_copy_only=False), np.array([missing], dtype))
    if offsets is None:
        return Column(found.picks(table, dtype))
    lengths = np.r_[np.diff(offsets), 0]
    places = found.graph.constant([np.arange(lengths.max())])
    is_item = places < found.picks(lengths, INTEGER).upright()
    indices, rows = values.items_where(places + found.picks(offsets, INTEGER).upright(), is_item)
    return Column(indices.picks(table, dtype), rows)
