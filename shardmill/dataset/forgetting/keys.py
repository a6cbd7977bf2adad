"""The keys that a user asks to have forgotten."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core.table import Block, Layout, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.dataset.forgetting.uses import name_in
from shardmill.engine.batch import derive
from shardmill.engine.side_table import key_of
from shardmill.errors import BadInput
from shardmill.plan.plan import Plan
from shardmill.storage.store import FileRef
from shardmill.tables import scanning, sharding
from shardmill.tables.format import RawRows, Wanted
from shardmill.tables.rows import Rows
from shardmill.tables.values import PLAIN, as_text

# Distinct texts, none of them empty.
Keys: TypeAlias = pa.Array
MAX_KEYS = 10_000_000
_ONE_LIST = "Give one key on each line, or a table with a column named {}."


def read_keys(
    task: TaskContext, file: FileRef, columns: Sequence[str], encoding: str
) -> dict[str, Keys]:
    """Each column's keys: those in a table's column of that name, or else the file's one list."""
    reading, found = TableInput(encoding=encoding), {}
    for column in columns:
        with suppress(BadInput):
            found[column] = scanning.describe(file, reading, Wanted([column]))
    if len(found) > 1:
        if lacking := [column for column in columns if column not in found]:
            raise BadInput(f"{file.uri} has no column {lacking[0]!r}. Add it, or give one list.")
        keys = {name: _keys_in(task, file, name, reading, own) for name, own in found.items()}
    else:
        column = next(iter(found or columns))
        keys = dict.fromkeys(
            columns, _keys_in(task, file, column, *_described(file, column, encoding))
        )
    if not any(map(len, keys.values())):
        raise BadInput(f"{file.uri} has no keys. {_ONE_LIST.format(columns[0])}")
    return keys


def _keys_in(
    task: TaskContext, file: FileRef, column: str, reading: TableInput, layout: Layout
) -> Keys:
    found = scanning.scan(file, layout, reading, MAX_KEYS, task.pool)
    if found.rows > MAX_KEYS:
        raise BadInput(f"{file.uri} has over {MAX_KEYS:,} keys. Forget them in several runs.")
    parts = [pa.array([], pa.string())]
    for shard in sharding.cut_into_shards("keys", file, layout, found, MAX_KEYS, 0):
        for rows in scanning.map_rows(task, shard, reading, [column], lambda rows: rows):
            parts.append(key_of(rows, [column]).cast(pa.string()))
            if rejects := rows.checked()[1]:
                raise BadInput(f"{rejects[0]} {_ONE_LIST.format(column)}")
    keys = pc.unique(pa.concat_arrays(parts).fill_null(""))
    if pc.any(pc.match_substring(keys, "\t")).as_py():
        raise BadInput(f"{file.uri} has several columns. {_ONE_LIST.format(column)}")
    return keys.filter(pc.not_equal(keys, ""))


def _described(file: FileRef, column: str, encoding: str) -> tuple[TableInput, Layout]:
    table = TableInput(encoding=encoding)
    try:
        return table, scanning.describe(file, table, Wanted([column]))
    except BadInput:
        if scanning.detect_format(file, table) != "delimited":
            raise
    listing = TableInput(
        format="delimited", header=False, columns=(column,), delimiter=",", encoding=encoding
    )
    try:
        return listing, scanning.describe(file, listing, Wanted([column]))
    except BadInput as error:
        raise BadInput(f"{error} {_ONE_LIST.format(column)}") from None


def as_derived(keys: Mapping[str, Keys], plan: Plan) -> dict[str, Keys]:
    """The keys under the recipe's names for their columns, and as it rewrites those columns."""
    found: dict[str, list[Keys]] = {}
    for given, own in keys.items():
        name, block = name_in(plan, given), Block(0, len(own), 0, len(own), 0)
        column = plan.columns[name]
        rows = Rows("The keys", RawRows(block, {column.source.name: own}), PLAIN)
        derive(plan, rows, plan.columns.derivations_of(column))
        derived = as_text(rows.text(name)).cast(pa.string())
        # One that is in that form already stays.
        found.setdefault(name, []).append(pc.if_else(pc.equal(derived, ""), own, derived))
    return {name: pc.unique(pa.concat_arrays(parts)) for name, parts in found.items()}
