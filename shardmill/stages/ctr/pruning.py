"""Leaving out the partitions that a recipe's filter keeps no row of."""

from shardmill.engine.pruning import filtered_out
from shardmill.errors import BadInput
from shardmill.recipe.model import Recipe
from shardmill.stages.inputs import NAMED_FILES
from shardmill.stages.run import Run
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted


def prune_partitions(
    run: Run, files: list[FileRef], recipe: Recipe, wanted: Wanted, *, may_be_none: bool
) -> list[FileRef]:
    """The files without those whose partition fails the recipe's filter, which are noted."""
    if not (pruned := filtered_out(files, recipe, wanted)):
        return files
    rest = len(pruned) - NAMED_FILES
    named = ", ".join(file.shown for file in pruned[:NAMED_FILES])
    named += f" and {rest:,} more" if rest > 0 else ""
    if len(pruned) == len(files) and not may_be_none:
        raise BadInput(f"No rows: the recipe's filter leaves out every partition: {named}.")
    run.note(f"Not read, as the recipe's filter leaves out their partitions: {named}.")
    left_out = set(pruned)
    return [file for file in files if file not in left_out]
