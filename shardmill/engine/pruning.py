"""Telling from a file's partition alone that a recipe's filter keeps none of its rows."""

from collections.abc import Sequence

import pyarrow as pa

from shardmill.core.names import positions
from shardmill.core.table import Block
from shardmill.engine.batch import without_rules
from shardmill.plan.plan import Plan
from shardmill.recipe.model import Recipe
from shardmill.recipe.row_rules import Filter
from shardmill.storage.store import FileRef
from shardmill.tables import scanning
from shardmill.tables.format import RawRows, Wanted
from shardmill.tables.rows import Rows


def filtered_out(files: Sequence[FileRef], recipe: Recipe, wanted: Wanted) -> list[FileRef]:
    """The files whose partition fails a filter. `wanted` tells the input's columns from others."""
    plan = Plan(recipe)
    changed = {*plan.columns.made, *(recipe.explode.columns if recipe.explode else ())}
    rules = [rule for rule in recipe.filter if {*wanted.required} - changed >= {*rule.columns}]
    failing = [f for f in files if any(_fails(dict(f.constants), r, plan) for r in rules)]
    if not failing:
        return []
    # A column that the files hold themselves wins over their folders' names. One file shows which.
    left_out = set(failing)
    by_preference = sorted(files, key=lambda file: (not file.size, file in left_out))
    layout = scanning.describe(by_preference[0], recipe.input, wanted)
    stored = [name for name in layout.columns if name not in layout.constants]
    rules = [rule for rule in rules if not any(positions(rule.columns, stored).values())]
    return [f for f in failing if any(_fails(dict(f.constants), r, plan) for r in rules)]


def _fails(constants: dict[str, str | None], rule: Filter, plan: Plan) -> bool:
    if not all((places := positions(rule.columns, constants)).values()):
        return False
    values = list(constants.values())
    columns = {name: pa.array([values[at[0]]], pa.string()) for name, at in places.items()}
    rows = Rows("", RawRows(Block(0, 1, 0, 1, 0), columns), scanning.notation_of(plan.recipe.input))
    # A value that the filter cannot read is left for the run to report.
    return not without_rules(plan, rows).passes(rule)[0] and not rows.checked()[1]
