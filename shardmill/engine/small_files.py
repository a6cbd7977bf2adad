"""When a task may take the rows of its small files as one block."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import TypeVar

from shardmill.core.table import Shard
from shardmill.engine.day_shard import DayShard
from shardmill.engine.run_mode import RunMode
from shardmill.errors import BadInput
from shardmill.recipe.model import Recipe, looks_across_rows, most_block_rows
from shardmill.tables.joined import NotJoinable, joined

Result = TypeVar("Result")


def together_or_apart(
    shards: Sequence[Shard],
    recipe: Recipe,
    mode: RunMode,
    work: Callable[[Sequence[Shard]], Result],
) -> Result:
    """Do some work on the shards joined, where no result can tell, and otherwise as they are.

    Work on a joined shard must fail before it makes a file. It is then done again file by file,
    so that its error names the right one.
    """
    if _may_join(shards, recipe, mode) and (whole := joined(shards)):
        with suppress(BadInput, NotJoinable):
            return work([whole])
    return work(shards)


def _may_join(shards: Sequence[Shard], recipe: Recipe, mode: RunMode) -> bool:
    # Joins, and the checks of later data, judge each file on its own.
    goes_by_file = recipe.join or not mode.in_fit or (recipe.split and recipe.split.files)
    if any(isinstance(shard, DayShard) for shard in shards):
        return False
    if goes_by_file or recipe.explode or looks_across_rows(recipe) or most_block_rows(recipe):
        return False
    starts = ((shard.rows_before + shard.blocks[0].first_row, shard.rows) for shard in shards)
    return not recipe.draws_by_row or all(a + rows == b for (a, rows), (b, _) in pairwise(starts))
