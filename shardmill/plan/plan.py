"""The typed plan: a recipe and its input's schema, compiled to a graph of columns.

It has the features' nodes and those of the row rules. Every back end follows this one plan.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile

from shardmill.core.identity import digest
from shardmill.core.names import positions
from shardmill.core.table import Layout, Shape
from shardmill.errors import BadInput, nearest_name
from shardmill.expressions.expr import column as column_expr
from shardmill.expressions.expr import concat
from shardmill.expressions.sql_syntax import names_in, place_in
from shardmill.expressions.sql_values import SqlType
from shardmill.plan.lineage import Column, Lineage
from shardmill.plan.lowering import Namespace, read_as
from shardmill.plan.node import Node as Node
from shardmill.recipe.model import (
    Derive,
    Feature,
    Recipe,
    looks_across_rows,
)
from shardmill.recipe.op import BaseOp, FittedOp
from shardmill.recipe.row_rules import Label
from shardmill.recipe.time_rules import Group, History, Window
from shardmill.tables.format import Wanted
from shardmill.tables.types import ColumnType, InputSchema, Kind, common_shape, shape_in, types_in

CROSS_SEPARATOR = "_X_"


@dataclass(frozen=True)
class Step:
    """One state to learn, from one node or from all those that share it."""

    name: str
    op: FittedOp
    nodes: list[Node] = field(default_factory=list)
    # Those that take a second log's rows. That log's own plan has a step of the same name.
    log_nodes: list[Node] = field(default_factory=list)

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes, *self.log_nodes]

    @property
    def level(self) -> int:
        return self.all_nodes[0].level

    @cached_property
    def statistic_key(self) -> str:
        """What is gathered for this step, without the thresholds that are applied later."""
        return digest(
            [
                [node.inputs for node in self.all_nodes],
                self.op.takes,
                self.op.statistic(),
                self.op.label_name,
                # A second log may have a column of the same name.
                self.name if self.log_nodes else None,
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
        is_own = not any(node.aggregate or node.sql for node in self.node.lineage)
        return is_unchanged and is_own and source.type.kind is self.node.type.kind is Kind.NUMBER


class Plan:
    """A recipe as typed nodes. Without a schema, each input column is one value.

    `is_complete` says that the schema was made for this very recipe, so that a column which it
    has no shape for is surely no list.
    """

    def __init__(
        self, recipe: Recipe, schema: InputSchema | None = None, *, is_complete: bool = False
    ) -> None:
        self.recipe = recipe
        self.schema = schema or InputSchema()
        # The plan that makes events of each second log's rows.
        self.logs = {
            name: Plan(
                recipe.of_log(name),
                (self.schema.logs or {}).get(name),
                is_complete=is_complete and name in (self.schema.logs or {}),
            )
            for name in recipe.logs
        }
        order = self.schema.derives_from_joins
        self.columns = Lineage(recipe, derives_from_joins=order)
        self.request_columns = Lineage(recipe, derives_from_joins=order, for_requests=True)
        self.steps: dict[str, Step] = {}
        self.outputs: list[OutputFeature] = []
        self._nodes: dict[str, Node] = {}
        self._for_last_input: Plan | None = None
        self._derived: dict[str, Node] = {}
        # The node of each derivation, by its stage's place.
        self.derivations: dict[int, Node] = {}
        names = Namespace(recipe, self.schema, self.columns, is_complete, self.derivations)
        for stage in self.columns.stages:
            if isinstance(stage.rule, Derive):
                self.derivations[stage.place] = names.derivation(stage)
        # The node of each filter, and of each test under a `where`.
        self.conditions = {r: names.condition(r) for r in (*recipe.filter, *recipe.tests_over_time)}
        self.computed_labels = {rule: names.label(rule) for rule in recipe.labels if rule.expr}
        self._add_features(replace(names, features=self._derived, add=self._add))
        self._check_order()

    def for_input(
        self, layouts: Sequence[Layout], of_logs: Mapping[str, Sequence[Layout]] | None = None
    ) -> "Plan":
        """Compile the recipe for files of these layouts, and refuse what their types rule out."""
        logs = {
            name: self.logs[name].for_input(own).schema for name, own in (of_logs or {}).items()
        }
        padded = {output.node.origin.column for output in self.outputs if output.feature.pad_to}
        in_rules = (node for rule in self.rules for node in rule.lineage if node.sql)
        read = [*self.nodes, *(source for node in in_rules for source in node.inputs)]
        names = [node.column for node in read if node.column]
        listed = {node.column for node in read if node.type.shape == "list"}
        places = [positions(names, layout.columns) for layout in layouts]
        # The shapes of the columns that the recipe makes itself.
        made: dict[str, Shape | None] = dict.fromkeys(
            self.recipe.explode.columns if self.recipe.explode else ()
        )
        for name, column in self.columns.made.items():
            if column.place in self.derivations:
                made[name] = self.derivations[column.place].type.shape
        shapes: dict[str, Shape] = {}
        for name in names:
            found = common_shape(map(shape_in, layouts, (each[name] for each in places)))
            shape = made.get(name, found)
            if (shape and name in padded) or (shape == "unknown" and name in listed):
                shapes[name] = "list"
            elif shape and shape != "unknown":
                shapes[name] = shape
        has_commas = any(layout.decimal == "," for layout in layouts)
        wanted = self.wanted(labelled=True)
        types = types_in(layouts, [*wanted.required, *wanted.optional])
        schema = InputSchema(
            shapes=shapes, decimal="," if has_commas else ".", types=types, logs=logs or None
        )
        if not (plan := self._for_last_input) or plan.schema != schema:
            plan = Plan(self.recipe, schema, is_complete=True)
            plan._check_types()
            self._for_last_input = plan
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
    def rules(self) -> list[Node]:
        """The nodes of derivations, filters and labels. They are not among `nodes`."""
        return [
            *self.derivations.values(),
            *self.conditions.values(),
            *self.computed_labels.values(),
        ]

    @cached_property
    def targets(self) -> list[Label]:
        """The labels that are read from the rows, and the other columns that ops learn from."""
        labels = {label.output_name: label for label in self.recipe.labels}
        for step in self.steps.values():
            if name := step.op.label_name:
                labels.setdefault(name, Label(column=name, kind="number"))
        return [label for label in labels.values() if not label.log]

    @property
    def served_columns(self) -> list[str]:
        """The columns that the features need, without the label or those of row rules."""
        # What a history or window is made from, a request has no need to give.
        nodes = {node for output in self.outputs for node in output.node.lineage}
        if self.recipe.group:
            nodes = set(self.nodes)
        needed = [node.column for node in self.nodes if node.column and node in nodes]
        needed += self.keys_over_time
        keys = (key for keys in self.request_columns.join_keys for key in keys)
        return self._without_sessions(self.request_columns.inputs_of([*needed, *keys]))

    @property
    def served_features(self) -> dict[str, list[OutputFeature]]:
        """What a request gives: each feature or pack by name, without the labels of a `group`."""
        features: dict[str, list[OutputFeature]] = {}
        for output in self.outputs:
            if not output.node.item.label:
                features.setdefault(output.feature.pack or output.name, []).append(output)
        return features

    def served_sources(self, name: str) -> list[str]:
        """The columns of a request that a column is derived from, or else the column itself."""
        sources = self.request_columns.inputs_of([name])
        return [name] if name in sources or not sources else sources

    @cached_property
    def event_columns(self) -> list[str]:
        """The columns that an event needs, to be seen by later rows."""
        recipe = self.recipe
        own = self.own_look_backs
        needed: list[str | Column] = [name for each in own for name in each.inputs[0].columns_as()]
        needed += self.keys_over_time
        needed += [name for rule in self.conditions for name in rule.columns]
        needed += [key for keys in self.columns.join_keys for key in keys]
        needed += [recipe.time.column] if recipe.time else []
        return self.sources_of([*needed, *(recipe.explode.columns if recipe.explode else ())])

    def sources_of(self, columns: Iterable[str | Column]) -> list[str]:
        """The input's columns that some columns come from."""
        return self._without_sessions(self.columns.inputs_of(columns))

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that every pass computes first, so that all agree on which rows are bad."""
        session = self.recipe.sessions and self.recipe.sessions.name
        return [
            node
            for node in self._nodes.values()
            if node.column or (not node.level and node.may_refuse)
            if not any(each.aggregate or (each.column or "") == session for each in node.lineage)
        ]

    @cached_property
    def float32_sources(self) -> list[Node]:
        """The input columns that are written as float32 with no op that would bound them."""
        narrow = (each for each in self.outputs if each.feature.type in (None, "float32"))
        return [each.node.origin for each in narrow if each.is_plain_number]

    @cached_property
    def amounts(self) -> list[OutputFeature]:
        """The features that come from an input column of single numbers, which is no token too."""
        as_tokens = {node.column for node in self.checks if node.type.kind is not Kind.NUMBER}
        return [
            output
            for output in self.outputs
            if (source := output.node.origin).column and source.type.kind is Kind.NUMBER
            if source.column not in as_tokens
            if not any(node.type.shape for node in output.node.lineage)
        ]

    @property
    def look_backs(self) -> list[Node]:
        """The histories and windows."""
        return [node for node in self.nodes if node.look_back]

    @property
    def own_look_backs(self) -> list[Node]:
        """Those that take their values from the rows that this plan reads."""
        return [node for node in self.look_backs if node.log not in self.logs]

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
        computed = [*self.derivations.values(), *(node for node in self.rules if node.sql)]
        others |= {*self.added_columns} & {n for e in computed for n in e.columns_as(Kind.TEXT)}
        return sorted(set(self.wanted(labelled=True).numeric) - others)

    def wanted(self, *, labelled: bool, whole: bool = True) -> Wanted:
        """The input's columns. Without `whole`, those that only the split needs are left out."""
        recipe = self.recipe
        used: list[str | Column] = [node.column for node in self.checks if node.column]
        used += [key for keys in self.columns.join_keys for key in keys]
        used += [name for rule in self.conditions for name in rule.columns]
        used += [*self.keys_over_time, *([recipe.time.column] if recipe.time else ())]
        used += [name for label in recipe.labels_from_logs for name in label.columns]
        if whole:
            drawn = (recipe.negatives.column, *recipe.negatives.by) if recipe.negatives else ()
            used += [*recipe.core, *drawn]
        used += recipe.explode.columns if recipe.explode else ()
        if whole and recipe.split and (column := recipe.split.needed_column):
            used.append(column)
        labels = [name for label in self.targets for name in label.columns]
        required = self.sources_of([*labels, *used] if labelled else used)
        numeric = [label.column for label in self.targets if label.column and label.is_numeric]
        numeric += [n.column for n in self.checks if n.column and n.type.kind is not Kind.TEXT]
        numeric += [name for node in self.rules for name in node.columns_as(Kind.NUMBER)]
        return Wanted(
            required=tuple(required),
            optional=tuple(name for name in self.sources_of(labels) if name not in required),
            numeric=tuple(numeric),
            hints=tuple(self._hints(required).items()),
        )

    @property
    def added_columns(self) -> set[str]:
        """The columns that need a side table or sessions, and not the input alone."""
        made = self.columns.made.items()
        joined = {name for name, c in made if any(each.join is not None for each in c.sources)}
        return joined | {self.recipe.sessions.name} if self.recipe.sessions else joined

    def _without_sessions(self, names: list[str]) -> list[str]:
        rule = self.recipe.sessions
        return [name for name in names if not rule or name != rule.name]

    def _hints(self, required: list[str]) -> dict[str, str]:
        """For the input's columns that expressions name, what to say if one is not there."""
        hints: dict[str, str] = {}
        own = [*self.columns.made, *self._derived]
        for sql in self.recipe.expressions:
            for name, offset in names_in(sql).items():
                if name in required and name not in hints:
                    hints[name] = f"It is named {place_in(sql, offset)}."
                    if name in own:
                        hints[name] += (
                            " The recipe makes it only later: `derive`, `filter`, `where` and "
                            "`label` see no feature, and the others only what stands above them."
                        )
                    elif (advice := nearest_name(name, own)).startswith("Did you"):
                        hints[name] += f" {advice}"
        return hints

    def _add_features(self, names: Namespace) -> None:
        recipe = self.recipe
        for feature in recipe.features:
            together = tuple(names_in(feature.expr)) if feature.expr else feature.cross
            sources: list[tuple[str, ...]] = [(name,) for name in feature.columns] or [together]
            for name, columns in zip(feature.output_names, sources, strict=True):
                if feature.log and (feature.history or feature.log not in self.logs):
                    node = self._of_log(name, columns, feature, names)
                    self.outputs.append(OutputFeature(name, node, feature))
                    continue
                node = self._chain(name, columns, feature, names)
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

    def _of_log(
        self, name: str, columns: tuple[str, ...], feature: Feature, names: Namespace
    ) -> Node:
        """A look back at a second log. Its own plan makes it, and the main plan takes it over."""
        if not (plan := self.logs.get(feature.log or "")):
            if feature.history:
                item = self._chain(name, columns, feature, names)
                return self._history(name, item, feature.history)
            return self._window(name, columns, feature, names)
        node = self._add(plan.node_of(name))
        for each in reversed(node.item.lineage):
            if each.step:
                step = self.steps.setdefault(each.step, Step(each.step, plan.steps[each.step].op))
                step.log_nodes.append(each)
                self._require_one_level(name, step, each)
        if name not in columns:
            self._derived[name] = node
        return node

    def node_of(self, feature: str) -> Node:
        """The node that gives a feature."""
        return next(output.node for output in self.outputs if output.name == feature)

    def _window(
        self, name: str, columns: tuple[str, ...], feature: Feature, names: Namespace
    ) -> Node:
        assert feature.window is not None
        if plan := self.logs.get(feature.log or ""):
            return self._add(plan.node_of(name))
        take, ops = feature.window.take, feature.ops
        gives_text = take == "last" and bool(ops) and ops[0].op.takes is Kind.TEXT
        gives_text &= not (feature.fills_with_nan and len(ops) == 1)
        takes_text = gives_text or take in ("count", "since_last", "distinct")
        kind = Kind.TEXT if takes_text else Kind.NUMBER
        source = self._windowed(name, columns[0] if columns else "", kind, feature, names)
        gives_text &= source.type.kind is Kind.TEXT
        result = ColumnType(kind=Kind.TEXT if gives_text else Kind.NUMBER)
        return self._add(
            Node(result, (source,), look_back=feature.window, aggregate=f"window.{name}")
        )

    def _require_one_level(self, feature: str, step: Step, node: Node) -> None:
        if node.level != step.level:
            raise BadInput(
                f"Feature {feature}: the ops that share {step.op.shared_name!r} must each come "
                "after the same number of fitted ops."
            )

    def _chain(
        self, name: str, columns: tuple[str, ...], feature: Feature, names: Namespace
    ) -> Node:
        """Add the nodes that lead from a feature's columns through its ops."""
        ops = [step.op.planned() for step in feature.ops]
        # After numbers, `fill: nan` only says how they are written. After text it is an op.
        text_fill = ops.pop() if feature.fills_with_nan else None
        if feature.cross:
            texts = (column_expr(column, Kind.TEXT) for column in columns)
            cross = concat(*texts, separator=CROSS_SEPARATOR)
            parts = tuple(self._source(each.name, Kind.TEXT) for each in cross.columns)
            node = self._add(Node(ColumnType(kind=Kind.TEXT), parts, expr=cross))
        elif feature.window:
            node = self._window(name, columns, feature, names)
        elif feature.expr:
            # `coalesce(a, b)` has the input's own values, which may be long ids.
            exact, rest = _on_numerals(ops)
            as_tokens = exact + rest if rest and rest[0].takes is Kind.TEXT else ops
            node = names.sql(feature.expr, read_as(as_tokens, SqlType.NUMBER), f"Feature {name}")
            ops = as_tokens if node.sql_type is SqlType.ANY else ops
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
            self._require_one_level(name, step, node)
        if text_fill and node.type.kind is Kind.TEXT:
            node = self._add(Node(text_fill.output_type(node.type), (node,), op=text_fill))
        return node

    def _windowed(
        self, name: str, column: str, kind: Kind, feature: Feature, names: Namespace
    ) -> Node:
        """The node whose earlier values a window takes."""
        if not feature.expr:
            return self._source(column, kind)
        wanted = SqlType.TEXT if kind is Kind.TEXT else SqlType.NUMBER
        node = names.sql(feature.expr, wanted, f"Feature {name}")
        if kind is Kind.NUMBER and node.type.kind is Kind.TEXT:
            raise BadInput(f"Feature {name}: this window takes numbers, and its `expr` gives text.")
        return node

    def _history(self, name: str, item: Node, rule: History | Group) -> Node:
        """Add the list of a node's earlier values. Ops apply before it, once to each event."""
        lists = ColumnType(kind=item.type.kind, shape="list")
        return self._add(Node(lists, (item,), look_back=rule, aggregate=f"history.{name}"))

    def _reading(
        self, column: str, ops: list[BaseOp], feature: Feature
    ) -> tuple[Kind, list[BaseOp]]:
        """The kind to read a column as, and the ops for that kind.

        A number that ends as a token or an integer does not pass through float64 if its ops allow.
        """
        exact, rest = _on_numerals(ops)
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

    def _check_order(self) -> None:
        """Refuse what would be needed before it is computed, or after it is gone."""
        for output in self.outputs:
            item = output.node.item
            learners = [node for node in item.lineage if node.step and _has_statistic(node)]
            for node in learners + [item] * (item is not output.node):
                if any(isinstance(each.look_back, History) for each in node.lineage):
                    raise BadInput(
                        f"Feature {output.name}: histories are made last, so no fitted op, history "
                        "or `group` can take what is computed from one. Use a `window`."
                    )
        for stage in self.columns.stages if self.recipe.negatives else ():
            replaced = [name for name, read in stage.reads.items() if self.columns[name] != read]
            if isinstance(stage.rule, Derive) and len(stage.reads) > 1 and replaced:
                raise BadInput(
                    f"Column {stage.rule.result}: a negative derives it again, when {replaced[0]} "
                    f"has been replaced. Give the new {replaced[0]} another name."
                )
        if rule := self.recipe.sessions:
            early = [*self.derivations.values(), *self.computed_labels.values()]
            for node in (*early, *(self.conditions[each] for each in self.recipe.filter)):
                if rule.name in node.columns_as() and any(each.sql for each in node.lineage):
                    raise BadInput(
                        f"Sessions are found after `derive`, `filter` and `label`, so those "
                        f"cannot name {rule.name}. A feature or a `where` can."
                    )

    def _check_types(self) -> None:
        for node in self.nodes:
            if isinstance(node.look_back, Window):
                source = node.inputs[0]
                if source.type.shape or source.level or any(n.look_back for n in source.lineage):
                    raise BadInput(
                        f"A window takes one plain value a row, unlike {source.origin.column}."
                    )
            is_cross = node.expr is not None and not node.sql
            if is_cross and (lists := [part for part in node.inputs if part.type.shape]):
                column = lists[0].origin.column
                raise BadInput(f"A cross takes one value a row, and {column} gives lists.")
        for output in self.outputs:
            kind, feature = output.type.kind, output.feature
            if feature.pad_to and kind is Kind.TEXT:
                raise BadInput(f"Feature {output.name}: `pad_to` is for ids and numbers, not text.")
            gives = output.node.type.kind
            if feature.type and (gives is Kind.ID or gives is kind is Kind.TEXT):
                raise BadInput(f"Feature {output.name}: `type` is for numbers, not ids or text.")


def _on_numerals(ops: list[BaseOp]) -> tuple[list[BaseOp], list[BaseOp]]:
    """The first ops as ops on text, as far as they have such a form, and the rest."""
    exact = [op for op in takewhile(bool, (op.on_numerals() for op in ops)) if op]
    return exact, ops[len(exact) :]


def _has_statistic(node: Node) -> bool:
    return isinstance(node.op, FittedOp) and node.op.statistic() is not None
