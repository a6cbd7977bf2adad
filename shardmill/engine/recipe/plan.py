"""The typed plan: a recipe and its input's schema, compiled to a graph of columns.

Batch runs, `transform` and the Keras layer all follow this one plan.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile

from shardmill.core.errors import BadInput
from shardmill.core.identity import digest
from shardmill.core.names import positions
from shardmill.core.table import Layout, Shape
from shardmill.engine.events.rules import Group, History, LookBack, Window
from shardmill.engine.format import Wanted
from shardmill.engine.op import BaseOp, FittedOp, Op
from shardmill.engine.recipe.columns import Columns
from shardmill.engine.recipe.model import (
    Derive,
    Feature,
    Recipe,
    looks_across_rows,
)
from shardmill.engine.recipe.row_rules import Filter, Label
from shardmill.engine.types import ColumnType, InputSchema, Kind, common_shape, shape_in, types_in


@dataclass(frozen=True, eq=False)
class Node:
    """One column of the plan: an input, a label, an op's result, a look back, or else a cross."""

    type: ColumnType
    inputs: tuple["Node", ...] = ()
    column: str | None = None
    op: BaseOp | None = None
    # The name under which a fitted op's state is kept.
    step: str | None = None
    label: str | None = None
    # For a history or window: its rule, and the name under which each key's past is kept.
    look_back: History | Window | Group | None = None
    track: str | None = None

    @cached_property
    def cache_identity(self) -> str:
        own = self.column, self.type, self.op, self.step, self.label, self.look_back, self.track
        return digest([self.inputs, own])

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
        return [self, *(node for part in inputs for node in part.lineage)]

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
        return digest(
            [
                [node.inputs for node in self.nodes],
                self.op.takes,
                self.op.statistic(),
                self.op.label_name,
            ]
        )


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

    @property
    def keeps_nan(self) -> bool:
        """Whether a missing number is written as NaN, and not as 0."""
        return self.feature.fills_with_nan and self.node.type.kind is not Kind.TEXT

    @property
    def is_plain_number(self) -> bool:
        """Whether it is an input's numbers as they are, but for those that are missing."""
        source = self.node.origin
        is_unchanged = all(step.name == "fill" for step in self.feature.ops)
        is_own = not any(node.track for node in self.node.lineage)
        return is_unchanged and is_own and source.type.kind is self.node.type.kind is Kind.NUMBER


class Plan:
    """A recipe's features as typed nodes. Without a schema, each input column is one value."""

    def __init__(self, recipe: Recipe, schema: InputSchema | None = None) -> None:
        self.recipe = recipe
        self.schema = schema or InputSchema()
        self.columns = Columns(recipe)
        self.steps: dict[str, Step] = {}
        self.outputs: list[OutputFeature] = []
        self._nodes: dict[str, Node] = {}
        self._derived: dict[str, Node] = {}
        for feature in recipe.features:
            sources = [feature.cross] if feature.cross else [(name,) for name in feature.columns]
            for name, columns in zip(feature.output_names, sources, strict=True):
                node = self._chain(name, columns, feature)
                if name not in columns:
                    self._derived[name] = node
                is_key = (
                    recipe.group and set(columns) <= set(recipe.group.by) and not feature.window
                )
                if rule := feature.history or (None if is_key else recipe.group):
                    node = self._history(name, node, rule)
                    if feature.history and name not in columns:
                        self._derived[name] = node
                self.outputs.append(OutputFeature(name, node, feature))
        if recipe.group:
            for label in recipe.labels:
                name, written_as = (
                    label.output_name,
                    "int64" if label.kind == "binary" else label.type,
                )
                node = self._history(
                    name, Node(ColumnType(kind=Kind.NUMBER), label=name), recipe.group
                )
                self.outputs.append(
                    OutputFeature(name, node, Feature(columns=(name,), type=written_as))
                )

    def for_input(self, layouts: Sequence[Layout]) -> "Plan":
        """Compile the recipe for files of these layouts, and refuse what their types rule out."""
        padded = {output.node.origin.column for output in self.outputs if output.feature.pad_to}
        names = [node.column for node in self.nodes if node.column]
        places = [positions(names, layout.columns) for layout in layouts]
        # The shapes of the columns that the recipe makes itself.
        made: dict[str, Shape | None] = dict.fromkeys(
            self.recipe.explode.columns if self.recipe.explode else ()
        )
        for rule in self.recipe.derive:
            result = ColumnType()
            for step in rule.ops:
                result = step.op.output_type(result)
            made[rule.result] = result.shape
        shapes: dict[str, Shape] = {}
        for name in names:
            found = common_shape(map(shape_in, layouts, (each[name] for each in places)))
            shape = made.get(name, found)
            if shape and name in padded:
                shapes[name] = "list"
            elif shape and shape != "unknown":
                shapes[name] = shape
        has_commas = any(layout.decimal == "," for layout in layouts)
        wanted = self.wanted(labelled=True)
        types = types_in(layouts, [*wanted.required, *wanted.optional])
        schema = InputSchema(shapes=shapes, decimal="," if has_commas else ".", types=types)
        plan = Plan(self.recipe, schema)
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

    @cached_property
    def targets(self) -> list[Label]:
        """The labels, and the other columns that ops learn from."""
        labels = {label.output_name: label for label in self.recipe.labels}
        for step in self.steps.values():
            if name := step.op.label_name:
                labels.setdefault(name, Label(column=name, kind="number"))
        return list(labels.values())

    @property
    def served_derivations(self) -> list[Derive]:
        """The derivations for a request. It gives those of an exploded column itself."""
        exploded = set(self.recipe.explode.columns if self.recipe.explode else ())
        served = []
        for rule in self.recipe.derive:
            if rule.column in exploded:
                exploded.add(rule.result)
            else:
                served.append(rule)
        return served

    @property
    def served_columns(self) -> list[str]:
        """The columns that the features need, without the label or those of row rules."""
        # What a history or window is made from, a request has no need to give.
        nodes = {node for output in self.outputs for node in output.node.lineage}
        if self.recipe.group:
            nodes = set(self.nodes)
        needed = [node.column for node in self.nodes if node.column and node in nodes]
        needed += self.keys_over_time
        needed += [key for join in self.recipe.join for key in join.keys]
        return list(
            dict.fromkeys(self.served_source(n) for n in needed if n not in self.added_columns)
        )

    @property
    def served_features(self) -> dict[str, list[OutputFeature]]:
        """What a request gives: each feature or pack by name, without the labels of a `group`."""
        features: dict[str, list[OutputFeature]] = {}
        for output in self.outputs:
            if not output.node.item.label:
                features.setdefault(output.feature.pack or output.name, []).append(output)
        return features

    def served_source(self, name: str) -> str:
        """The column of a request that a column is derived from, or else the column itself."""
        return _source_of(name, self.served_derivations)

    @cached_property
    def event_columns(self) -> list[str]:
        """The columns that an event needs, to be seen by later rows."""
        recipe = self.recipe
        nodes = (node for each in self.look_backs for node in each.inputs[0].lineage)
        needed = [node.column for node in nodes if node.column] + self.keys_over_time
        needed += [rule.column for rule in (*recipe.filter, *self.filters_over_time)]
        needed += [key for join in recipe.join for key in join.keys]
        needed += [recipe.time.column] if recipe.time else []
        return self.sources_of([*needed, *(recipe.explode.columns if recipe.explode else ())])

    def sources_of(self, columns: Iterable[str]) -> list[str]:
        """The input's columns that some columns come from."""
        names = (name for name in columns if name not in self.added_columns)
        return list(dict.fromkeys(_source_of(name, self.recipe.derive) for name in names))

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that every pass computes first, so that all agree on which rows are bad."""
        session = self.recipe.sessions and self.recipe.sessions.name
        return [
            node
            for node in self._nodes.values()
            if node.column or (isinstance(node.op, Op) and node.op.may_refuse and not node.level)
            if not any(each.track or (each.column or "") == session for each in node.lineage)
        ]

    @cached_property
    def float32_sources(self) -> list[Node]:
        """The input columns that are written as float32 with no op that would bound them."""
        narrow = (each for each in self.outputs if each.feature.type in (None, "float32"))
        return [each.node.origin for each in narrow if each.is_plain_number]

    @property
    def look_backs(self) -> list[Node]:
        """The histories and windows."""
        return [node for node in self.nodes if node.look_back]

    @property
    def filters_over_time(self) -> list[Filter]:
        """The tests under the `where` of histories and windows."""
        rules = (node.look_back for node in self.look_backs)
        return [test for rule in rules if isinstance(rule, LookBack) for test in rule.where]

    @property
    def keys_over_time(self) -> list[str]:
        """The columns by which histories, windows and sessions know a key."""
        rules = [*(node.look_back for node in self.look_backs), self.recipe.sessions]
        return [name for rule in rules if rule for name in rule.by]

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
        uses += [(key, False) for join in recipe.join for key in join.keys]
        uses += [
            (rule.column, bool(rule.bounds)) for rule in (*recipe.filter, *self.filters_over_time)
        ]
        uses += [(name, False) for name in self.keys_over_time]
        uses += [(recipe.time.column, False)] if recipe.time else []
        if whole:
            drawn = (recipe.negatives.column, *recipe.negatives.by) if recipe.negatives else ()
            uses += [(name, False) for name in (*recipe.core, *drawn)]
        uses += [(name, False) for name in (recipe.explode.columns if recipe.explode else ())]
        if whole and recipe.split and (column := recipe.split.needed_column):
            uses.append((column, False))
        labels = [(label.column, label.is_numeric) for label in self.targets]
        required = self.sources_of(name for name, _ in (labels + uses if labelled else uses))
        numeric = [name for name, is_number in labels + uses if is_number]
        numeric += [
            rule.column
            for rule in recipe.derive
            if rule.ops and rule.ops[0].op.takes is Kind.NUMBER
        ]
        return Wanted(
            required=tuple(required),
            optional=tuple(
                name for name in self.sources_of(name for name, _ in labels) if name not in required
            ),
            numeric=tuple(numeric),
        )

    @property
    def added_columns(self) -> set[str]:
        """The columns that come from side tables and sessions, not from the input."""
        joined = {column for join in self.recipe.join for column in join.columns}
        return joined | {self.recipe.sessions.name} if self.recipe.sessions else joined

    def _chain(self, name: str, columns: tuple[str, ...], feature: Feature) -> Node:
        """Add the nodes that lead from a feature's columns through its ops."""
        ops = [step.op.planned() for step in feature.ops]
        # After numbers, `fill: nan` only says how they are written. After text it is an op.
        text_fill = ops.pop() if feature.fills_with_nan else None
        if feature.cross:
            parts = tuple(self._source(column, Kind.TEXT) for column in columns)
            node = self._add(Node(ColumnType(kind=Kind.TEXT), parts))
        elif feature.window:
            kind = Kind.TEXT if feature.window.take in ("count", "since_last") else Kind.NUMBER
            source, numbers = self._source(columns[0], kind), ColumnType(kind=Kind.NUMBER)
            node = self._add(
                Node(numbers, (source,), look_back=feature.window, track=f"window.{name}")
            )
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
            # A vocabulary counts each event once, however many histories hold it.
            if node not in step.nodes or not looks_across_rows(self.recipe):
                step.nodes.append(node)
            if node.level != step.level:
                raise BadInput(
                    f"Feature {name}: the ops that share {op.shared_name!r} must each come after "
                    "the same number of fitted ops."
                )
        if text_fill and node.type.kind is Kind.TEXT:
            node = self._add(Node(text_fill.output_type(node.type), (node,), op=text_fill))
        return node

    def _history(self, name: str, item: Node, rule: History | Group) -> Node:
        """Add the list of a node's earlier values. Ops apply before it, once to each event."""
        lists = ColumnType(kind=item.type.kind, shape="list")
        return self._add(Node(lists, (item,), look_back=rule, track=f"history.{name}"))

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
        if node := self._derived.get(name):
            if node.item is not node:
                raise BadInput(
                    f"{name} is a history. Give it its ops itself, not in another feature."
                )
            return node
        return self._add(
            Node(ColumnType(kind=kind, shape=self.schema.shapes.get(name)), column=name)
        )

    def _add(self, node: Node) -> Node:
        return self._nodes.setdefault(node.cache_identity, node)

    def _check_types(self) -> None:
        for node in self.nodes:
            if isinstance(node.look_back, Window):
                source = node.inputs[0]
                if source.type.shape or source.level or any(n.look_back for n in source.lineage):
                    raise BadInput(
                        f"A window takes one plain value a row, unlike {source.origin.column}."
                    )
            if (
                not node.op
                and not node.look_back
                and (lists := [part for part in node.inputs if part.type.shape])
            ):
                column = lists[0].origin.column
                raise BadInput(f"A cross takes one value a row, and {column} gives lists.")
        for output in self.outputs:
            kind, feature = output.type.kind, output.feature
            if feature.pad_to and kind is Kind.TEXT:
                raise BadInput(f"Feature {output.name}: `pad_to` is for ids and numbers, not text.")
            gives = output.node.type.kind
            if feature.type and (gives is Kind.ID or gives is kind is Kind.TEXT):
                raise BadInput(f"Feature {output.name}: `type` is for numbers, not ids or text.")


def _source_of(name: str, derivations: Sequence[Derive]) -> str:
    """The input column that a column is derived from, or else the column itself."""
    for rule in reversed(derivations):
        name = rule.column if rule.result == name else name
    return name
