"""Appending where labels come from a side table, which may have changed for published rows."""

from shardmill.engine.side_table import differences, side_table_name
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.recipe.row_rules import Join
from shardmill.report.outcome import counted
from shardmill.stages.ctr.append import is_named
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run


def require_same_labels(run: Run, setup: RunSetup, earlier: Fitted, now: Fitted) -> None:
    """Refuse a side table under which a published row might have another label."""
    columns = (now.plan.columns[name] for label in now.recipe.labels for name in label.columns)
    labels = {source.name for column in columns for source in column.sources}
    for index, join in enumerate(now.recipe.join):
        name = side_table_name(index)
        if (
            labels.isdisjoint(join.columns)
            or earlier.files[name].checksum == now.files[name].checksum
        ):
            continue
        changed, added = differences(join, labels, earlier.table(name), now.table(name))
        if not (count := changed + (added if _may_have_missed(setup, join) else 0)):
            continue
        problem = (
            f"{join.path} has {counted(count, 'new or changed label')}, and the rows that are "
            "published would keep their old ones."
        )
        if not is_named(join.path, setup.options.accept):
            raise BadInput(
                f"{problem} Run without append to label all rows again. If none of those labels "
                f"is a published row's, give --accept {join.path}."
            )
        run.note(problem)


def _may_have_missed(setup: RunSetup, join: Join) -> bool:
    """Whether an earlier row may have looked in vain for a key that the table has only now."""
    # A derivation or an expression may make a label of a missing value.
    takes_missing = any(
        label.expr
        or label.column in {rule.result for rule in setup.recipe.derive}
        or (label.column in join.columns and "" in (*label.positive, *label.negative))
        for label in setup.recipe.labels
    )
    was_dropped = not setup.journal.dropped.keys().isdisjoint(["bad", "filtered"])
    return bool(takes_missing or was_dropped or join.as_of)
