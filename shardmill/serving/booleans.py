"""Booleans that were fitted as text, such as the `True` of pandas or the `true` of JSON."""

from dataclasses import replace

from shardmill.core.manifest import require_intact
from shardmill.core.table import StoredType
from shardmill.engine.state import Fitted
from shardmill.plan.plan import Plan

SPELLINGS: tuple[StoredType, ...] = ("true/false", "True/False", "TRUE/FALSE")
# A table of two words is smaller than this, and no larger one is read to find out.
MOST_BYTES = 4096


def with_boolean_words(fitted: Fitted) -> Fitted:
    """The state for requests: a column whose only tokens are true and false takes any case."""
    schema, joined = fitted.plan.schema, fitted.plan.added_columns
    made = joined | {*fitted.plan.columns.made, *schema.types}
    found: dict[str, StoredType] = {}
    for name, step in fitted.plan.steps.items() if schema.plain_values else ():
        columns = {node.inputs[0].column for node in step.nodes} - made
        file = fitted.files.get(fitted.steps[name].table or "")
        # A vocabulary with a bound may have left out a third spelling, which is then unseen.
        is_bounded = getattr(step.op, "min_count", 1) > 1 or getattr(step.op, "max_size", None)
        if not any(columns) or not file or file.bytes > MOST_BYTES or is_bounded:
            continue
        require_intact([file], fitted.root)
        table = fitted.table(file.name)
        tokens = set(table["token"].to_pylist()) - {""} if "token" in table.column_names else set()
        for spelling in SPELLINGS:
            if tokens and tokens <= set(spelling.split("/")):
                found |= {column: spelling for column in columns if column}
    if not found:
        return fitted
    schema = schema.model_copy(update={"types": schema.types | found})
    return replace(fitted, plan=Plan(fitted.recipe, schema))
