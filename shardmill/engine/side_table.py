"""A table whose columns are joined to each row by a key."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.names import positions
from shardmill.core.table import Layout
from shardmill.core.task_context import TaskContext
from shardmill.engine.clock import read_times, time_text
from shardmill.engine.forgotten import ForgottenKeys
from shardmill.engine.state import table_name
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.kernels.grouping import by_key_and_time
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.times import second_of
from shardmill.kernels.token_table import TokenIndex, TokenTable
from shardmill.recipe.durations import nanoseconds_in
from shardmill.recipe.row_rules import Join, for_each_row, single
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables import scanning, sharding
from shardmill.tables.format import Wanted
from shardmill.tables.numerals import TRIED_TOKENS, other_spellings
from shardmill.tables.rows import Rows
from shardmill.tables.values import each_item

MAX_SIDE_ROWS = 50_000_000
# Between the parts of a key of several columns: ASCII's own unit separator.
KEY_SEPARATOR = "\x1f"
YEAR = nanoseconds_in("365d")


def side_table_name(index: int) -> str:
    return table_name(f"join.{index}")


def layout_of(join: Join) -> Layout:
    """What a side table says of the joined columns' shapes, and of nothing else."""
    try:
        layout = scanning.describe(
            store.stat(join.path), join.input, Wanted([*join.side_keys, *join.columns])
        )
    except BadInput as error:
        is_about_key = any(f"no column {key!r}" in str(error) for key in join.keys)
        advice = (
            " If the key has another name there, give it as `right_on`." if is_about_key else ""
        )
        raise BadInput(f"{error}{advice}") from None
    joined = [
        layout.columns[at[0]] for at in positions(join.columns, layout.columns).values() if at
    ]
    return Layout(format=layout.format, columns=tuple(joined), shapes=layout.shapes)


def read_side_table(
    task: TaskContext,
    join: Join,
    file: FileRef,
    numeric: set[str],
    time_format: str,
    *,
    plain_values: bool,
) -> pa.Table:
    """Read the key and the joined columns. Without `as_of`, each key may occur only once."""
    names = [*join.side_keys, *join.columns, *filter(None, [join.as_of])]
    layout = scanning.describe(file, join.input, Wanted(names, numeric=numeric))
    found = scanning.scan(file, layout, join.input, MAX_SIDE_ROWS, task.pool)
    if not 0 < found.rows <= MAX_SIDE_ROWS:
        raise BadInput(
            f"{file.uri} has {found.rows:,} rows; a side table needs 1 to {MAX_SIDE_ROWS:,}."
        )
    [shard] = sharding.cut_into_shards("side", file, layout, found, MAX_SIDE_ROWS, 0)
    keys, batches, own_format = TokenTable(), [], join.time_format
    for rows in scanning.map_rows(task, shard, join.input, names, lambda rows: rows):
        rows.notation = rows.notation._replace(plain_values=plain_values)
        key, first_new = key_of(rows, join.side_keys), len(keys)
        is_repeat = keys.add(buffers.text_of(key)) != first_new + np.arange(len(rows))
        why = "the key {!r} occurs twice. Keep one".format
        rows.refuse(is_repeat & (not join.as_of), ", ".join(join.side_keys), key, why)
        columns = [_storable(key)]
        columns += [
            rows.numbers(name) if name in numeric else _storable(rows.text(name))
            for name in join.columns
        ]
        stored = [KEY_SEPARATOR.join(join.keys), *join.columns]
        if join.as_of:
            own_format = own_format or _format_of(rows.text(join.as_of), time_format)
            columns.append(buffers.column_of(read_times(rows, join.as_of, own_format)))
            stored.append(f"{join.as_of} in nanoseconds")
        if rejects := rows.checked()[1]:
            is_about_time = join.as_of and rejects[0].column == join.as_of
            advice = " For a side table, that is the join's `time_format`." if is_about_time else ""
            raise BadInput(f"{rejects[0]}{advice}")
        batches.append(pa.RecordBatch.from_arrays(columns, stored))
    return pa.Table.from_batches(batches)


def _format_of(times: pa.Array, log_format: str) -> str:
    """The log's format, unless a table's first time can only be ISO 8601."""
    first = "".join(map(str, times[:1].to_pylist()))
    is_iso = np.isinf(second_of(first, log_format)) and np.isfinite(second_of(first, "iso"))
    return "iso" if is_iso else log_format


def without_keys(table: pa.Table, join: Join, forgotten: ForgottenKeys) -> pa.Table:
    """A stored side table without the rows of forgotten keys."""
    keys = table.column(0).combine_chunks()
    return table.filter(pa.array(~forgotten.holds_part(join.keys, keys, KEY_SEPARATOR)))


class Differences(NamedTuple):
    """How a stored side table has changed, in its keys and some of its columns."""

    changed: int
    added: int
    removed: int
    # With `as_of`: the earliest time of a row that differs. Rows cut off at the start do not count.
    since: int | None


def differences(join: Join, compared: Collection[str], old: pa.Table, new: pa.Table) -> Differences:
    """Compare two versions of a stored side table."""
    import pyarrow.compute as pc

    keys = ["key", "time"] if join.as_of else ["key"]

    def plain(table: pa.Table) -> pa.Table:
        own = {
            str(at): table.column(at) for at, name in enumerate(join.columns, 1) if name in compared
        }
        columns = {
            name: _comparable(each) for name, each in {"key": table.column(0), **own}.items()
        }
        return pa.table(columns | ({"time": table.columns[-1]} if join.as_of else {}))

    old, new = plain(old), plain(new)
    differing = new.join(old, old.column_names, join_type="left anti")
    added = differing.join(old, keys, join_type="left anti")
    removed, since = old.join(new, keys, join_type="left anti"), None
    if join.as_of:
        inside = removed["time"].filter(pc.greater_equal(removed["time"], pc.min(new["time"])))
        since = pc.min(
            pa.chunked_array([*differing["time"].chunks, *inside.chunks], pa.int64())
        ).as_py()
    return Differences(len(differing) - len(added), len(added), len(removed), since)


def _comparable(column: pa.ChunkedArray) -> pa.Array:
    import pyarrow.compute as pc

    text = each_item(column.combine_chunks(), lambda items: items.cast(pa.string()).fill_null(""))
    return (pc.binary_join(text, KEY_SEPARATOR) if buffers.is_list(text) else text).fill_null("")


def key_of(rows: Rows, names: Sequence[str], *, whole_only: bool = False) -> pa.Array:
    """Each row's key as one text. With `whole_only`, it is empty if any of its parts is."""
    parts = [single(rows, name, rows.text(name)) for name in names]
    if len(parts) == 1:
        return parts[0]
    import pyarrow.compute as pc

    key = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), KEY_SEPARATOR)
    return (
        pc.if_else(np.all(list(map(is_present_in, parts)), axis=0), key, "") if whole_only else key
    )


def _storable(text: pa.Array) -> pa.Array:
    return each_item(text, lambda items: items.cast(pa.large_string()))


def indexed(join: Join, table: pa.Table) -> dict[str, pa.Array]:
    """A stored side table as arrays: its columns, and an index of its keys and `as_of` times."""
    index = TokenTable(len(table), spells=False)
    keys = [index.add(buffers.text_of(chunk)) for chunk in table.column(0).chunks]
    arrays = index.arrays()
    if join.as_of:
        codes = np.concatenate([np.zeros(0, np.int64), *keys])
        times = buffers.values_of(table.column(table.num_columns - 1).combine_chunks())
        order, distinct = by_key_and_time(codes, times), np.unique(times)
        table = table.take(buffers.column_of(order))
        # Each row's key and the rank of its time, as one number that ascends.
        versions = codes[order] << 32 | np.searchsorted(distinct, times[order], "right")
        arrays |= {"times": buffers.column_of(distinct), "versions": buffers.column_of(versions)}
    columns = range(len(join.columns))
    return arrays | {str(at): table.column(at + 1).combine_chunks() for at in columns}


class SideTable:
    """A side table that can be joined to rows, from the arrays that `indexed` gives."""

    def __init__(self, join: Join, arrays: dict[str, pa.Array]) -> None:
        self.join = join
        self._index = TokenIndex(arrays)
        self._columns = {name: arrays[str(at)] for at, name in enumerate(join.columns)}
        if join.as_of:
            self._times = buffers.values_of(arrays["times"])
            self._versions = buffers.values_of(arrays["versions"])

    def attach(self, rows: Rows, times: Array | None, *, checks: bool = False) -> int:
        """Add the joined columns to the rows. Gives the number of rows that found a side row.

        With `checks`, rows that spell their keys or times otherwise than the table are refused.
        """
        first, *others = self.join.keys
        if others:
            found = self._find(key_of(rows, self.join.keys))
        else:
            found = for_each_row(rows, first, self, self._find)
        if checks:
            self._require_same_clock(rows, times)
            self._require_same_spelling(rows, np.flatnonzero(found < 0)[:TRIED_TOKENS])
        if self.join.as_of and times is not None and len(self._times):
            wanted = found << 32 | np.searchsorted(self._times, times, "right")
            latest = np.searchsorted(self._versions, wanted, "right") - 1
            found = np.where((latest >= 0) & (self._versions[latest] >> 32 == found), latest, -1)
            if self.join.within:
                since = self._times[(self._versions[latest] & 0xFFFFFFFF) - 1]
                found[since < times - nanoseconds_in(self.join.within)] = -1
        places = pa.array(found, mask=found < 0)
        for name, column in self._columns.items():
            rows.put(name, column.take(places))
            rows.forget_type(name)
        return len(places) - int(places.null_count)

    def _find(self, keys: pa.Array) -> Array:
        return self._index.find(buffers.text_of(keys))

    def _require_same_clock(self, rows: Rows, times: Array | None) -> None:
        """Refuse times in a coarser unit than the log's. They would all seem long past."""
        if not self.join.as_of or times is None or not len(times) or not len(self._times):
            return
        if 0 < self._times[-1] < 2 * YEAR and times.max() > 10 * YEAR:
            raise BadInput(
                f"The times of {self.join.path} end at {time_text(int(self._times[-1]))}, and "
                f"those of {rows.source} reach {time_text(int(times.max()))}, so they are not on "
                "one clock. Give the join a `time_format`, such as unix or unix_ms."
            )

    def _require_same_spelling(self, rows: Rows, unmatched: Array) -> None:
        """Refuse a key that the table lacks only because one of them writes 17 as 17.0."""
        if not len(unmatched):
            return
        others: dict[str, str] = {}
        for key in buffers.take(key_of(rows, self.join.keys), unmatched).to_pylist():
            parts = key.split(KEY_SEPARATOR)
            for at, part in enumerate(parts):
                for other in other_spellings([part]):
                    others[KEY_SEPARATOR.join([*parts[:at], other, *parts[at + 1 :]])] = key
        if others and (found := self._index.find(buffers.text_of(pa.array([*others])))).max() >= 0:
            stored, given = (
                k.replace(KEY_SEPARATOR, ", ") for k in [*others.items()][found.argmax()]
            )
            raise BadInput(
                f"{rows.source} has the key {given} where {self.join.path} has {stored}, so the "
                "join would miss it. Spell them alike. For the log, the op `whole_number` under "
                "`derive` reads 17.0 as 17."
            )
