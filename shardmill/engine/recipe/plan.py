"""A recipe's features as a graph of nodes, each the column that one op gives."""

from dataclasses import dataclass, field
from functools import cached_property

from shardmill.core.errors import BadInput
from shardmill.core.identity import digest
from shardmill.engine.format import Wanted
from shardmill.engine.op import BaseOp, FittedOp, Kind, Op
from shardmill.engine.recipe.model import Feature, Recipe


@dataclass(frozen=True, eq=False)
class Node:
    """An input column of some kind, an op on one node, or with neither, a cross of several."""

    inputs: tuple["Node", ...] = ()
    column: str | None = None
    kind: Kind | None = None
    op: BaseOp | None = None
    # The name under which a fitted op's state is kept.
    step: str | None = None

    @cached_property
    def cache_identity(self) -> str:
        return digest([self.inputs, self.column, self.kind, self.op, self.step])

    @cached_property
    def level(self) -> int:
        """How many rounds of fitting must be over before this node can be computed."""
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
    name: str
    node: Node
    feature: Feature


class Plan:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self.steps: dict[str, Step] = {}
        self.outlets: list[OutputFeature] = []
        self._nodes: dict[str, Node] = {}
        self._derived: dict[str, Node] = {}
        for feature in recipe.features:
            sources = [feature.cross] if feature.cross else [(name,) for name in feature.columns]
            for name, columns in zip(feature.output_names, sources, strict=True):
                node = self._chain(name, columns, feature)
                self.outlets.append(OutputFeature(name, node, feature))
                if name not in columns:
                    self._derived[name] = node

    @property
    def rounds(self) -> int:
        return max((step.level for step in self.steps.values()), default=0)

    @property
    def nodes(self) -> list[Node]:
        """Each after its inputs."""
        return list(self._nodes.values())

    @property
    def served_columns(self) -> list[str]:
        """The columns that the features need, without the label or those of row rules."""
        joined = {column for join in self.recipe.join for column in join.columns}
        needed = [*(node.column for node in self.nodes), *(join.on for join in self.recipe.join)]
        return list({name: None for name in needed if name and name not in joined})

    @cached_property
    def checks(self) -> list[Node]:
        """The nodes that every pass computes first, so that all agree on which rows are bad."""
        return [
            node
            for node in self._nodes.values()
            if node.column or (isinstance(node.op, Op) and node.op.may_refuse and not node.level)
        ]

    def wanted(self, *, labelled: bool, whole: bool = True) -> Wanted:
        """The input's columns. Without `whole`, those that only the split needs are left out."""
        recipe = self.recipe
        kinds = [(node.column, node.kind is Kind.NUMBER) for node in self.checks if node.column]
        kinds += [(join.on, False) for join in recipe.join]
        kinds += [(rule.column, bool(rule.bounds)) for rule in recipe.filter]
        if whole and recipe.split and (column := recipe.split.key or recipe.split.time):
            kinds.append((column, False))
        label = [(recipe.label.column, recipe.label.is_numeric)] if recipe.label else []
        joined = {column for join in recipe.join for column in join.columns}
        required = {name: None for name, _ in label * labelled + kinds if name not in joined}
        return Wanted(
            required=tuple(required),
            optional=tuple(name for name, _ in label if name not in required),
            numeric=tuple(name for name, is_number in label + kinds if is_number),
        )

    def _chain(self, name: str, columns: tuple[str, ...], feature: Feature) -> Node:
        ops = [step.op for step in feature.ops]
        if feature.cross:
            node = self._add(Node(tuple(self._source(column, Kind.TEXT) for column in columns)))
        else:
            node = self._source(columns[0], ops[0].takes if ops else Kind.NUMBER)
        for place, op in enumerate(ops):
            if not isinstance(op, FittedOp):
                node = self._add(Node((node,), op=op))
                continue
            step_name = f"{name}.{place}" if name in self.steps else name
            step_name = f"shared.{op.shared_name}" if op.shared_name else step_name
            node = self._add(Node((node,), op=op, step=step_name))
            step = self.steps.setdefault(step_name, Step(step_name, op))
            step.nodes.append(node)
            if node.level != step.level:
                raise BadInput(
                    f"Feature {name}: the ops that share {op.shared_name!r} must each come after "
                    "the same number of fitted ops."
                )
        return node

    def _source(self, name: str, kind: Kind) -> Node:
        return self._derived.get(name) or self._add(Node(column=name, kind=kind))

    def _add(self, node: Node) -> Node:
        return self._nodes.setdefault(node.cache_identity, node)
