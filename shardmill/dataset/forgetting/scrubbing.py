"""Recognizing an input from which the rows of forgotten keys have been taken out."""

from collections.abc import Collection, Sequence
from functools import reduce

import numpy as np

from shardmill.core.manifest import InputFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.dataset.daily.journal import RowsDigest
from shardmill.engine.batch import derive
from shardmill.engine.forgotten import ForgottenKeys
from shardmill.engine.item_columns import as_one_text
from shardmill.engine.preparing import explode
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, is_list, text_of
from shardmill.kernels.fingerprint import fingerprints, scrambled
from shardmill.plan.plan import Plan
from shardmill.recipe.model import Recipe, most_block_rows
from shardmill.storage.store import FileRef
from shardmill.tables import scanning, sharding
from shardmill.tables.format import Wanted
from shardmill.tables.rows import Rows
from shardmill.tables.values import as_numbers

_BLOCK_ROWS = 1 << 20


class Digested(TaskResult):
    """A file's content, and its digest without each of some sets of keys. Empty if unreadable."""

    input: InputFile | None = None
    digests: list[RowsDigest] = []


def digest_rows(
    task: TaskContext,
    file: FileRef,
    recipe: Recipe,
    columns: Sequence[str],
    without: Sequence[ForgottenKeys],
) -> Digested:
    """Sum up some columns of a file's rows, whatever their order and the file's format."""
    plan, size = Plan(recipe), most_block_rows(recipe) or _BLOCK_ROWS
    try:
        layout = scanning.describe(file, recipe.input, Wanted([], optional=tuple(columns)))
        found = scanning.scan(file, layout, recipe.input, size, task.pool)
        blocks = [
            block
            for shard in sharding.cut_into_shards("rows", file, layout, found, size, 0)
            for block in scanning.map_rows(
                task,
                shard,
                recipe.input,
                columns,
                lambda rows: _digests(rows, plan, layout.constants, without),
            )
        ]
    except BadInput:  # whoever needs the file's rows will say what is wrong with it
        return Digested()
    return Digested(
        input=InputFile(uri=file.shown, bytes=file.size, rows=found.rows, checksum=found.checksum),
        digests=[
            reduce(RowsDigest.merge, (block[at] for block in blocks), RowsDigest())
            for at in range(len(without))
        ],
    )


def _digests(
    rows: Rows, plan: Plan, constants: Collection[str], without: Sequence[ForgottenKeys]
) -> list[RowsDigest]:
    if plan.recipe.explode and rows.columns.keys() >= set(plan.recipe.explode.columns):
        explode(rows, plan.recipe.explode)
    hashes, floats = np.zeros(len(rows), np.uint64), plan.float_columns
    # A partition's columns are in the file's path, which is compared apart.
    for name in sorted(rows.columns.keys() - set(constants)):
        hashes = scrambled(hashes ^ _words(rows, name, is_float=name in floats), 0, name)
    # A line that cannot be cut into fields was never published, and may be a key's.
    is_good = ~np.isin(np.arange(len(rows)), rows.refused)
    derive(plan, rows, plan.columns.stages)
    digests = []
    for forgotten in without:
        stays = is_good.copy()
        for name in forgotten.columns_among(rows.columns):
            stays &= ~forgotten.holds(name, as_one_text(rows, name))
        checksum = int(hashes[stays].sum()) % 2**63
        digests.append(RowsDigest(rows=int(stays.sum()), checksum=checksum))
    return digests


def _words(rows: Rows, name: str, *, is_float: bool) -> Array:
    """A hash of each value. A tool that writes the file again may spell 1.50 as 1.5."""
    words = fingerprints(text_of(as_one_text(rows, name).fill_null("")))
    if not is_float or is_list(rows.columns[name]):
        return words
    numbers = as_numbers(rows.columns[name], rows.notation)[0]
    return np.where(np.isfinite(numbers), numbers.view(np.uint64), words)
