"""Whether a recipe that looks at earlier rows knows which rows are earlier."""

from shardmill.core.table import Shard
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr.guessing_times import holds_times
from shardmill.plugins.jobs.ctr.sampling import first_values
from shardmill.recipe.model import Recipe

SAMPLED_ROWS = 300


def require_known_order(recipe: Recipe, shard: Shard) -> None:
    """Refuse to take the rows of a table with times in the order in which they happen to lie."""
    looks_back = any(feature.history or feature.window for feature in recipe.features)
    needs_order = looks_back or recipe.group or (recipe.split and recipe.split.last)
    if recipe.time or recipe.order or not needs_order:
        return
    for name, values in first_values(shard.file, shard.layout, recipe.input, SAMPLED_ROWS).items():
        if holds_times(name, values):
            raise BadInput(
                f"{shard.file.shown} has times in its column {name}, but the recipe does not say "
                f"what orders the rows, so a row might see later ones. Add `time: {name}`, or "
                "`order: input` if the rows come oldest first."
            )
