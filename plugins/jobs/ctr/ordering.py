"""Whether a recipe that looks at earlier rows knows which rows are earlier."""

from shardmill.core.errors import BadInput
from shardmill.core.store import FileRef
from shardmill.engine.recipe.model import Recipe
from shardmill.plugins.jobs.ctr.guessing_times import holds_times
from shardmill.plugins.jobs.ctr.sampling import sample_of

SAMPLED_ROWS = 300


def require_known_order(recipe: Recipe, file: FileRef) -> None:
    """Refuse to take the rows of a table with times in the order in which they happen to lie."""
    looks_back = any(feature.history or feature.window for feature in recipe.features)
    needs_order = looks_back or recipe.group or (recipe.split and recipe.split.last)
    if recipe.time or recipe.order or not needs_order:
        return
    columns = [name for feature in recipe.features for name in feature.columns]
    sample = sample_of([file], recipe.input, columns[:1], SAMPLED_ROWS)
    for name, values in sample.columns.items():
        if holds_times(name, values):
            raise BadInput(
                f"{file.shown} has times in its column {name}, but the recipe does not say what "
                f"orders the rows, so a row might see later ones. Add `time: {name}`, or "
                "`order: input` if the rows come oldest first."
            )
