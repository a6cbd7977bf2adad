"""Lowering SQL, filters, derivations and labels to nodes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from shardmill.core.table import Shape
from shardmill.errors import BadInput
from shardmill.expressions.expr import ColumnRef, column, constant
from shardmill.expressions.sql import lower_sql
from shardmill.expressions.sql_syntax import SqlMistake
from shardmill.expressions.sql_types import Named
from shardmill.expressions.sql_values import SqlType
from shardmill.plan.lineage import Column, Lineage, Stage
from shardmill.plan.node import Node
from shardmill.recipe.model import Derive, Recipe
from shardmill.recipe.op import BaseOp
from shardmill.recipe.row_rules import Filter, Label
from shardmill.recipe.time_rules import Window
from shardmill.tables.stored import NUMERIC, token_of
from shardmill.tables.types import ColumnType, InputSchema, Kind


@dataclass(frozen=True)
class Namespace:
    """What names stand for at one place in a recipe, and the nodes that can be made there."""

    recipe: Recipe
    schema: InputSchema
    columns: Lineage
    # Whether the schema has the shape of every column that the recipe names.
    is_complete: bool
    # The node of each derivation so far, by its stage's place.
    derivations: Mapping[int, Node]
    # Inside a stage, the columns that it finds. Otherwise names mean those after the last stage.
    reads: Mapping[str, Column] = field(default_factory=dict)
    features: Mapping[str, Node] = field(default_factory=dict)
    # Gives the plan's own node in place of an equal one.
    add: Callable[[Node], Node] = lambda node: node

    def derivation(self, stage: Stage) -> Node:
        """The node that gives a derived column."""
        rule = stage.rule
        assert isinstance(rule, Derive)
        ops = [step.op for step in rule.ops]
        if rule.expr:
            inside = replace(self, reads=stage.reads)
            node = inside.sql(rule.expr, read_as(ops, SqlType.TEXT), f"Column {rule.result}")
        else:
            node = Node(ColumnType(kind=ops[0].takes if ops else Kind.TEXT), column=rule.column)
        for op in ops:
            node = Node(op.output_type(node.type), (node,), op=op)
        return node

    def condition(self, rule: Filter) -> Node:
        """A node that is 1 for the rows that pass a filter."""
        if rule.expr:
            return self.sql(rule.expr, SqlType.BOOLEAN, "A filter")
        name = rule.column or ""
        text, spelt = column(name, Kind.TEXT), self._named(name).token_of
        passes = ~text.is_missing() if rule.present else constant(True)
        for values, is_wanted in ((rule.one_of, True), (rule.not_in, False)):
            if values is not None:
                is_listed = text.lookup(tuple(sorted({*map(spelt, values)}))) > -1
                passes &= is_listed if is_wanted else ~is_listed
        for test, limit in rule.bounds:
            passes &= test(column(name, Kind.NUMBER), limit)
        expr = passes.to_number()
        inputs = tuple(Node(ColumnType(kind=each.kind), column=name) for each in expr.columns)
        return Node(ColumnType(kind=Kind.NUMBER), inputs, expr=expr)

    def label(self, rule: Label) -> Node:
        """The node of a label's `expr`."""
        wanted = SqlType.NUMBER if rule.is_numeric else SqlType.TEXT
        return self.sql(rule.expr or "", wanted, f"Label {rule.output_name}")

    def sql(self, sql: str, wanted: SqlType, subject: str) -> Node:
        """The node of an expression. `subject` says whose it is, in a mistake."""
        try:
            expr, sql_type = lower_sql(sql, self._named, wanted)
        except SqlMistake as error:
            raise BadInput(f"{subject}: {error}") from None
        inputs = tuple(map(self._source, expr.columns))
        result = ColumnType(kind=expr.kind)
        return self.add(Node(result, inputs, expr=expr, sql=sql, sql_type=sql_type))

    def _column(self, name: str) -> Column:
        """The column behind a name that is not a computed feature's."""
        name = self.features[name].column or "" if name in self.features else name
        return self.reads.get(name) or self.columns[name]

    def _computed_feature(self, name: str) -> Node | None:
        node = self.features.get(name)
        return node if node and not node.column else None

    def _shape(self, found: Column) -> Shape | None:
        if found.place in self.derivations:
            return self.derivations[found.place or 0].type.shape
        # The schema has the shape that a name ends with.
        return self.schema.shapes.get(found.name) if self.columns[found.name] == found else None

    def _named(self, name: str) -> Named:
        if node := self._computed_feature(name):
            item = node.item
            ids = item.step or repr(item.op) if item.type.kind is Kind.ID else None
            own = SqlType.TEXT if item.type.kind is Kind.TEXT else _sql_type(item)
            return Named(own, bool(node.type.shape), id_source=ids)
        found, time, reading = self._column(name), self.recipe.time, self.recipe.input
        is_final, is_list = self.columns[found.name] == found, bool(self._shape(found))
        named = Named(
            is_list=is_list if is_list or self.is_complete else None,
            decimal=reading.decimal or ("," if reading.thousands == "." else self.schema.decimal),
            thousands=reading.thousands,
            time_format=time.format if time and is_final and time.column == found.name else None,
        )
        if found.place in self.derivations:
            return replace(
                named, type=_sql_type(self.derivations[found.place or 0]), is_list=is_list
            )
        stored = self.schema.types.get(found.name) if found.place is None else None
        if stored not in (*NUMERIC, "boolean"):
            return named
        return replace(named, stored=stored, token_of=partial(token_of, stored=stored))

    def _source(self, read: ColumnRef) -> Node:
        if node := self._computed_feature(read.name):
            return node
        found = self._column(read.name)
        shape = (self._shape(found) or "list") if read.is_list else None
        return self.add(Node(ColumnType(kind=read.kind, shape=shape), column=found.name))


def read_as(ops: list[BaseOp], otherwise: SqlType) -> SqlType:
    """What an expression with no type of its own is read as, before some ops."""
    if not ops:
        return otherwise
    return SqlType.TEXT if ops[0].takes is Kind.TEXT else SqlType.NUMBER


def _sql_type(node: Node) -> SqlType:
    """The type of a node's values. Text that an op gave may still be read as numbers."""
    kind, rule = node.type.kind, node.look_back
    if node.sql_type not in (None, SqlType.ANY):
        return node.sql_type or SqlType.ANY
    if kind is Kind.ID or (isinstance(rule, Window) and rule.take in ("count", "distinct")):
        return SqlType.WHOLE
    return SqlType.NUMBER if kind is Kind.NUMBER else SqlType.ANY
