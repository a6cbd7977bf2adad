"""How far in time an event can reach other rows, under some plan."""

from collections.abc import Iterator

from shardmill.dataset.daily.spans import FOREVER
from shardmill.plan.node import Node
from shardmill.plan.plan import Plan
from shardmill.recipe.time_rules import LookBack

# A second log's name, or None for the main log.
LogName = str | None


def reach_of(plan: Plan) -> dict[LogName, int]:
    """By log, how far back a row sees its events, in nanoseconds, if it sees them at all."""
    reach: dict[LogName, int] = {None: FOREVER} if plan.recipe.sessions else {}
    for log, span in (each for node in plan.look_backs for each in _reaches(node)):
        reach[log] = min(max(reach.get(log, 0), span), FOREVER)
    return reach


def _reaches(node: Node) -> Iterator[tuple[LogName, int]]:
    """A history of a window sees as far as both together."""
    span = (node.look_back.span if isinstance(node.look_back, LookBack) else 0) or FOREVER
    yield node.log, span
    for inner in node.inputs[0].lineage:
        if inner.look_back:
            yield from ((log, span + own) for log, own in _reaches(inner))


def rows_depend_on_joins(plan: Plan) -> bool:
    """Whether a side table can decide which rows are events, or their times."""
    recipe = plan.recipe
    names = [name for rule in recipe.filter for name in rule.columns]
    names += [name for label in plan.targets for name in label.columns]
    return not plan.added_columns.isdisjoint([*names, recipe.time.column if recipe.time else ""])


def events_depend_on_joins(plan: Plan) -> bool:
    """Whether a side table can change what other rows see of a row."""
    names = [name for node in plan.own_look_backs for name in node.inputs[0].columns_as()]
    names += [name for rule in plan.conditions for name in rule.columns]
    names += [name for label in plan.recipe.labels_from_logs for name in label.columns]
    names += plan.keys_over_time
    return bool(plan.recipe.join) and (
        rows_depend_on_joins(plan) or not plan.added_columns.isdisjoint(names)
    )
