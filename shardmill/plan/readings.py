"""The forms in which a plan reads its input's columns, and so those that are worth keeping."""

from typing import NamedTuple

from shardmill.plan.plan import Node, Plan, Step
from shardmill.recipe.op import Op, lowering_class
from shardmill.recipe.statistics.tokens import TokenCounts
from shardmill.tables.types import Kind


class Readings(NamedTuple):
    """The input's columns, and those among them that are read as numbers, as times or as text.

    Any other, such as a column of lists, is needed as it stands.
    """

    columns: tuple[str, ...]
    numbers: tuple[str, ...]
    times: tuple[str, ...]
    text: tuple[str, ...]
    # The text whose tokens a fit counts. Its dictionary spans a task's rows, and no mere block.
    counted: tuple[str, ...]


def readings_of(plan: Plan, *, whole: bool) -> Readings:
    """How a plan reads its input. Without `whole`, what only the split needs is left out."""
    recipe, wanted = plan.recipe, plan.wanted(labelled=False, whole=whole)
    columns = (*wanted.required, *wanted.optional)
    own_nodes = [node for node in plan.nodes if node.column not in plan.columns.made]
    nodes = [*own_nodes, *(node for rule in plan.rules for node in rule.lineage)]
    kinds: dict[str, set[Kind | None]] = {name: set() for name in columns}
    for node in nodes:
        if node.column in kinds:
            kinds[node.column].add(None if node.type.shape else node.type.kind)
    for label in plan.targets:
        if label.column in kinds:
            kinds[label.column].add(Kind.NUMBER if label.is_numeric else Kind.TEXT)
    keys = [*plan.keys_over_time, *(key.name for own in plan.columns.join_keys for key in own)]
    keys += [name for label in recipe.labels_from_logs for name in label.columns]
    keys += [*recipe.core, recipe.split.needed_column or ""] if recipe.split else recipe.core
    for name in kinds.keys() & set(keys):
        kinds[name].add(Kind.TEXT)
    # A negative may take any column, in its stored type, from the item that it draws.
    as_read = columns if recipe.negatives else recipe.explode.columns if recipe.explode else ()
    plain = [n for n in columns if kinds[n] <= {Kind.NUMBER, Kind.TEXT} and n not in as_read]
    time = recipe.time and recipe.time.column not in plan.columns.made and recipe.time.column
    counted = {
        node.origin.column
        for step in plan.steps.values()
        if counts_codes(plan, step)
        for node in step.nodes
    }
    text = [n for n in plain if Kind.TEXT in kinds[n] or not (kinds[n] or n == time)]
    text += [name for name in columns if name in counted and name not in text]
    return Readings(
        columns=columns,
        numbers=tuple(name for name in plain if Kind.NUMBER in kinds[name]),
        times=tuple(name for name in plain if name == time),
        text=tuple(text),
        counted=tuple(name for name in text if name in counted),
    )


def counts_codes(plan: Plan, step: Step) -> bool:
    """Whether a step's tokens can be counted as the codes of input columns."""
    recipe = plan.recipe
    if recipe.negatives or type(step.op.statistic()) is not TokenCounts:
        return False
    made = {*plan.columns.made, *plan.added_columns}
    made |= {*recipe.explode.columns} if recipe.explode else set()
    operands = [node.inputs[0] for node in step.nodes]
    return step.op.takes is Kind.TEXT and all(
        each.origin.column not in made and all(map(_keeps_to_its_token, each.lineage))
        for each in operands
    )


def _keeps_to_its_token(node: Node) -> bool:
    """Whether a node is a column of text, or makes one token of each with no fitted state."""
    if node.type.kind is not Kind.TEXT or node.type.shape:
        return False
    op = node.op
    return bool(node.column) or (
        isinstance(op, Op) and op.takes is Kind.TEXT and lowering_class(op) is not None
    )
