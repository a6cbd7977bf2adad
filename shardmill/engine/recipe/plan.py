"""The typed plan: a recipe and its input's schema, compiled to a graph of columns.

Batch runs, `transform` and the Keras layer all follow this one plan.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from shardmill.core.errors import BadInput
from shardmill.core.identity import digest
from shardmill.core.names import positions
from shardmill.core.table import Layout, Shape
from shardmill.engine.format import Wanted
from shardmill.engine.op import BaseOp, FittedOp, Op
from shardmill.engine.recipe.model import Feature, Recipe
from shardmill.engine.types import ColumnType, InputSchema, Kind, common_shape, shape_in


@dataclass(frozen=True, eq=False)
class Node:
    """One column of the plan: an input column, an op's result, or with neither, a cross."""

    type: ColumnType
    inputs: tuple["Node", ...] = ()
    column: str | None = None
    op: BaseOp | None = None
    # The name under which a fitted op's state is kept.
    step: str | None = None

    @cached_property
    def cache_identity(self) -> str:
        return digest([self.inputs, self.column, self.type, self.op, self.step])

    @cached_property
    def level(self) -> int:
        """How many phases of fitting must be over before this node can be computed."""
        return max((node.level for node in self.inputs), default=0) + (self.step is not None)

    @cached_property
    def origin(self) -> "Node":
        """The input column that errors name."""
        return self.inputs[0].origin if self.inputs else self


@dataclass(frozen=True)
class Step:
    """One state to learn, from one node or from all those that share it."""

    name: str
    op: FittedOp
    nodes: list[Node] = field(default_factory=list)

    @property
    def level(self) -> int:
        return self.nodes[0].level

    @cached_property
    def statistic_key(self) -> str:
        """What is gathered for this step, without the thresholds that are applied later."""
        return digest([[node.inputs for node in self.nodes], self.op.takes, self.op.statistic()])


@dataclass(frozen=True)
class OutputFeature:
    """A node that is written, with the recipe's entry that says how."""

    name: str
    node: Node
    feature: Feature

    @property
    def type(self) -> ColumnType:
        """The node's type after padding and the feature's `type`."""
        kind = Kind.INTEGER if self.feature.type == "int64" else self.node.type.kind
        return ColumnType(kind=kind, shape=self.feature.pad_to or self.node.type.shape)


class Plan:
    """A recipe's features as typed nodes. Without a schema, each input column is one value."""

    def __init__(self, recipe: Recipe, schema: InputSchema | None = None) -> None:
        self.recipe = recipe
        self.schema = schema or InputSchema()
        self.steps: dict[str, Step] = {}
        self.outputs: list[OutputFeature] = []
        self._nodes: dict[str, Node] = {}
        self._derived: dict[str, Node] = {}
        for feature in recipe.features:
            sources = [feature.cross] if feature.cross else [(name,) for name in feature.columns]
            for name, columns in zip(feature.output_names, sources, strict=True):
                node = self._chain(name, columns, feature)
                self.outputs.append(OutputFeature(name, node, feature))
                if name not in columns:
                    self._derived[name] = node

    def for_input(self, layouts: Sequence[Layout]) -> "Plan":
        """Compile the recipe for files of these layouts, and refuse what their types rule out."""
        padded = {output.node.origin.column for output in self.outputs if output.feature.pad_to}
        names = [node.column for node in self.nodes if node.column]
        places = [positions(names, layout.columns) for layout in layouts]
        shapes: dict[str, Shape] = {}
        for name in names:
            shape = common_shape(map(shape_in, layouts, (each[name] for each in places)))
            if shape and name in padded:
                shapes[name] = "list"
            elif shape and shape != "unknown":
                shapes[name] = shape
        has_commas = any(layout.decimal == "," for layout in layouts)
        plan = Plan(self.recipe, InputSchema(shapes=shapes, decimal="," if has_commas else "."))
        plan._check_types()
        return plan

    @property
    def phases(self) -> int:
        """How many passes over the rows fitting takes."""
        return max((step.level for step in self.steps.values()), default=0)

    @property
    def nodes(self) -> list[Node]:
        """All nodes, each after its inputs."""
        return list(self._nodes.values())

    @property
    def served_columns(self) -> list[str]:
        """The columns that the features need, without the label or those of row rules."""
        needed = [*(node.column for node in self.nodes), *(join.on for join in self.recipe.join)]
        return list({name: None for name in needed if name and name not in self._joined})

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that every pass computes first, so that all agree on which rows are bad."""
        return [
            node
            for node in self._nodes.values()
            if node.column or (isinstance(node.op, Op) and node.op.may_refuse and not node.level)
        ]

    @property
    def float_columns(self) -> list[str]:
        """The input columns that nothing reads but as floats, and that may be stored so."""
        others = {node.column for node in self.checks if node.type.kind is not Kind.NUMBER}
        others |= {rule.column for rule in self.recipe.filter if rule.one_of or rule.not_in}
        return sorted(set(self.wanted(labelled=True).numeric) - others)

    def wanted(self, *, labelled: bool, whole: bool = True) -> Wanted:
        """The input's columns. Without `whole`, those that only the split needs are left out."""
        recipe = self.recipe
        # Each column, and whether it is read as numbers.
        uses = [
            (node.column, node.type.kind is not Kind.TEXT) for node in self.checks if node.column
        ]
        uses += [(join.on, False) for join in recipe.join]
        uses += [(rule.column, bool(rule.bounds)) for rule in recipe.filter]
        if whole and recipe.split and (column := recipe.split.key or recipe.split.time):
            uses.append((column, False))
        label = [(recipe.label.column, recipe.label.is_numeric)] if recipe.label else []
        needed = label + uses if labelled else uses
        required = {name: None for name, _ in needed if name not in self._joined}
        return Wanted(
            required=tuple(required),
            optional=tuple(name for name, _ in label if name not in required),
            numeric=tuple(name for name, is_number in label + uses if is_number),
        )

    @property
    def _joined(self) -> set[str]:
        return {column for join in self.recipe.join for column in join.columns}

    def _chain(self, name: str, columns: tuple[str, ...], feature: Feature) -> Node:
        """Add the nodes that lead from a feature's columns through its ops."""
        ops = [step.op for step in feature.ops]
        if feature.cross:
            parts = tuple(self._source(column, Kind.TEXT) for column in columns)
            node = self._add(Node(ColumnType(kind=Kind.TEXT), parts))
        else:
            kind, ops = self._reading(columns[0], ops, feature)
            node = self._source(columns[0], kind)
        for place, op in enumerate(ops):
            result = op.output_type(node.type)
            if not isinstance(op, FittedOp):
                node = self._add(Node(result, (node,), op=op))
                continue
            step_name = self._step_name(name, place, op)
            node = self._add(Node(result, (node,), op=op, step=step_name))
            step = self.steps.setdefault(step_name, Step(step_name, op))
            step.nodes.append(node)
            if node.level != step.level:
                raise BadInput(
                    f"Feature {name}: the ops that share {op.shared_name!r} must each come after "
                    "the same number of fitted ops."
                )
        return node

    def _reading(
        self, column: str, ops: list[BaseOp], feature: Feature
    ) -> tuple[Kind, list[BaseOp]]:
        """The kind to read a column as, and the ops for that kind.

        A number that ends as a token or an integer does not pass through float64 if its ops allow.
        """
        exact = [op for op in takewhile(bool, (op.on_numerals() for op in ops)) if op]
        rest = ops[len(exact) :]
        is_integer = not rest and feature.type == "int64"
        is_token = bool(exact and rest) and rest[0].takes is Kind.TEXT and self.schema.exact_tokens
        if column in self._derived or not (is_integer or is_token):
            return ops[0].takes if ops else Kind.NUMBER, ops
        if is_integer:
            self._source(column, Kind.INTEGER)  # which makes a fraction a bad row
        return Kind.NUMERAL if exact else Kind.INTEGER, exact + rest

    def _step_name(self, feature: str, place: int, op: FittedOp) -> str:
        if op.shared_name:
            return f"shared.{op.shared_name}"
        name = f"{feature}.{place}" if feature in self.steps else feature
        # A column may be named like another's second step, or like a side table.
        while name in self.steps or name in {f"join.{at}" for at in range(len(self.recipe.join))}:
            name += "_"
        return name

    def _source(self, name: str, kind: Kind) -> Node:
        if name in self._derived:
            return self._derived[name]
        return self._add(
            Node(ColumnType(kind=kind, shape=self.schema.shapes.get(name)), column=name)
        )

    def _add(self, node: Node) -> Node:
        return self._nodes.setdefault(node.cache_identity, node)

    def _check_types(self) -> None:
        for node in self.nodes:
            if not node.op and (lists := [part for part in node.inputs if part.type.shape]):
                column = lists[0].origin.column
                raise BadInput(f"A cross takes one value a row, and {column} gives lists.")
        for output in self.outputs:
            kind, feature = output.type.kind, output.feature
            if feature.pad_to and kind is Kind.TEXT:
                raise BadInput(f"Feature {output.name}: `pad_to` is for ids and numbers, not text.")
            gives = output.node.type.kind
            if feature.type and (gives is Kind.ID or gives is kind is Kind.TEXT):
                raise BadInput(f"Feature {output.name}: `type` is for numbers, not ids or text.")
