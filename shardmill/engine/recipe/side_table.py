"""A table whose columns are joined to each row by a key."""

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.names import positions
from shardmill.core.store import FileRef
from shardmill.core.table import Layout
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import Wanted
from shardmill.engine.recipe.row_rules import Join, single
from shardmill.engine.recipe.state import table_name
from shardmill.engine.table import source
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.values import each_item
from shardmill.kernels import buffers
from shardmill.kernels.token_table import TokenTable

MAX_SIDE_ROWS = 50_000_000


def side_table_name(index: int) -> str:
    return table_name(f"join.{index}")


def layout_of(join: Join) -> Layout:
    """What a side table says of the joined columns' shapes, and of nothing else."""
    layout = source.describe(store.stat(join.path), join.input, Wanted([join.on, *join.columns]))
    joined = [
        layout.columns[at[0]] for at in positions(join.columns, layout.columns).values() if at
    ]
    return Layout(format=layout.format, columns=tuple(joined), shapes=layout.shapes)


def read_side_table(task: TaskContext, join: Join, file: FileRef, numeric: set[str]) -> pa.Table:
    """Read the key and the joined columns. Keys must be distinct, or rows would multiply."""
    names = [join.on, *join.columns]
    layout = source.describe(file, join.input, Wanted(names, numeric=numeric))
    found = source.scan(file, layout, join.input, MAX_SIDE_ROWS, task.pool)
    if not 0 < found.rows <= MAX_SIDE_ROWS:
        raise BadInput(
            f"{file.uri} has {found.rows:,} rows; a side table needs 1 to {MAX_SIDE_ROWS:,}."
        )
    [shard] = source.cut_into_shards("side", file, layout, found, MAX_SIDE_ROWS, 0)
    keys, batches = TokenTable(), []
    for rows in source.map_rows(task, shard, join.input, names, lambda rows: rows):
        key = single(rows, join.on, rows.text(join.on))
        first_new = len(keys)
        is_repeat = keys.add(buffers.text_of(key)) != first_new + np.arange(len(rows))
        rows.refuse(
            is_repeat, join.on, key, lambda value: f"the key {value!r} occurs twice. Keep one"
        )
        columns = [
            rows.numbers(name) if name in numeric and at else _storable(rows.text(name))
            for at, name in enumerate(names)
        ]
        if rejects := rows.checked()[1]:
            raise BadInput(str(rejects[0]))
        batches.append(pa.RecordBatch.from_arrays(columns, names))
    return pa.Table.from_batches(batches)


def _storable(text: pa.Array) -> pa.Array:
    return each_item(text, lambda items: items.cast(pa.large_string()))


class SideTable:
    """A stored side table, indexed by its key."""

    def __init__(self, table: pa.Table) -> None:
        self.key, *names = table.column_names
        self.columns = {name: table[name].combine_chunks() for name in names}
        self._index = TokenTable(len(table))
        for chunk in table[self.key].chunks:
            self._index.add(buffers.text_of(chunk))

    def attach(self, rows: Rows) -> None:
        found = self._index.find(buffers.text_of(single(rows, self.key, rows.text(self.key))))
        places = pa.array(found, mask=found < 0)
        rows.columns |= {name: column.take(places) for name, column in self.columns.items()}
