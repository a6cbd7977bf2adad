"""Counting each key's rows in a partition: for `core`, and for the items that negatives draw."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.event_names import CORE, KEY, ROW
from shardmill.engine.events.annotations import AnnotationFile, save_annotations
from shardmill.engine.exchange import ByteRange, Partition, Span, write_tables
from shardmill.engine.item_columns import Agreement, FirstValues
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.token_table import NO_IDS, TokenTable, add_counts, grown

TABLE = "table.arrows"


class TableResult(TaskResult):
    """A task's one table, which has `rows` rows."""

    span: Span

    @property
    def table(self) -> ByteRange:
        return ByteRange(self.file(TABLE), *self.span)


class KeysResult(TableResult):
    """A partition's keys, and how well each of some columns goes with them."""

    agreements: list[Agreement]


class CoreResult(TaskResult):
    """The rows outside the core, on their way to their blocks."""

    annotations: AnnotationFile


def count_keys(task: TaskContext, partition: Partition, columns: int) -> KeysResult:
    """List each `token` of a partition with its `count`, and its first value in some columns."""
    keys, counts = TokenTable(), np.zeros(0, np.int64)
    firsts = [FirstValues() for _ in range(columns)]
    for each in partition.ranges:
        task.pool.check()
        table = each.read(task.root)
        codes = keys.add(text_of(table[KEY].combine_chunks()))
        counts = grown(counts, len(keys))
        add_counts(counts, codes, NO_IDS)
        for at, first in enumerate(firsts):
            first.add(codes, table[f"0.{at}"].combine_chunks())
    values = {str(at): first.values() for at, first in enumerate(firsts)}
    saved = _saved(task, {"token": keys.tokens(), "count": column_of(counts[: len(keys)])} | values)
    return KeysResult(rows=saved.rows, span=saved.span, agreements=[f.agreement for f in firsts])


def find_rare(
    task: TaskContext, partition: Partition, place: int, least: int, dropped: ByteRange | None
) -> TableResult:
    """List the rows whose key has fewer than `least`, once those `dropped` so far are gone."""
    keys = TokenTable()
    counts = _count(_remaining(task, partition, dropped, keys), keys)
    rare = [
        rows[counts[codes] < least] for codes, rows in _remaining(task, partition, dropped, keys)
    ]
    rows = np.concatenate([np.zeros(0, np.int64), *rare])
    return _saved(
        task, {ROW: column_of(rows), CORE: column_of(np.full(len(rows), place, np.int32))}
    )


def merge_dropped(task: TaskContext, tables: Sequence[ByteRange]) -> TableResult:
    """Join lists of dropped rows in the order of the rows. A row keeps its first reason."""
    table = pa.concat_tables(each.read(task.root) for each in tables).combine_chunks()
    _, firsts = np.unique(values_of(table[ROW].combine_chunks()), return_index=True)
    return _saved(task, {name: table[name].take(column_of(firsts)) for name in (ROW, CORE)})


def send_dropped(task: TaskContext, dropped: ByteRange, block_starts: Sequence[int]) -> CoreResult:
    """Tell each block which of its rows are outside the core."""
    table = dropped.read(task.root)
    rows, reasons = values_of(table[ROW].combine_chunks()), {CORE: table[CORE].combine_chunks()}
    saved = save_annotations(task, "annotations", rows, reasons, block_starts, np.arange(len(rows)))
    return CoreResult(annotations=saved)


def _remaining(
    task: TaskContext, partition: Partition, dropped: ByteRange | None, keys: TokenTable
) -> Iterator[tuple[Array, Array]]:
    """The codes of the keys, and the numbers, of the rows that are not among those dropped."""
    gone = np.array([-1])
    if dropped:
        gone = np.r_[gone, values_of(dropped.read(task.root)[ROW].combine_chunks())]
    for each in partition.ranges:
        task.pool.check()
        table = each.read(task.root)
        rows = values_of(table[ROW].combine_chunks())
        is_left = gone[np.searchsorted(gone, rows, side="right") - 1] != rows
        yield keys.add(text_of(table[KEY].combine_chunks()))[is_left], rows[is_left]


def _count(parts: Iterator[tuple[Array, Array]], keys: TokenTable) -> Array:
    counts = np.zeros(0, np.int64)
    for codes, _ in parts:
        counts = grown(counts, len(keys))
        add_counts(counts, codes, NO_IDS)
    return counts


def _saved(task: TaskContext, columns: dict[str, pa.Array]) -> TableResult:
    table = pa.Table.from_arrays(list(columns.values()), list(columns))
    return TableResult(rows=len(table), span=write_tables(task, TABLE, [table])[0])
