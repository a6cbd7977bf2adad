"""Counting one shard's rows and queries, which tells later shards where their draws start."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.source import map_rows
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats import letor
from shardmill.plugins.jobs.bag.adjacency import QUERIES, save_queries
from shardmill.plugins.jobs.bag.published import DatasetShard, Part

SIZES_FILE = "query-sizes"
SKIPPED_FILE = "skipped-rows"
COUNT_TYPE = "<i8"
_INDEX_COLUMNS = (letor.LOWEST_INDEX, letor.HIGHEST_INDEX)


class _Block(NamedTuple):
    """`queries` has the id and line of each run of good rows, and `sizes` its length."""

    is_good: Array
    rejects: list[Reject]
    queries: pa.RecordBatch | None
    sizes: Array
    indices: list[int]


def count_shard(
    task: TaskContext, part: Part, table: TableInput, group: str | None, max_bad_rows: int
) -> Receipt:
    if isinstance(part, DatasetShard) and not group:
        task.write(SKIPPED_FILE, "work", b"")
        return task.receipt(part.rows, queries=0, ends=None, indices=[])
    rejects = Rejects(max_bad_rows)
    rows_read = 0
    skipped, sizes, indices = [np.empty(0, np.int64)], [np.empty(0, np.int64)], []
    queries: list[pa.RecordBatch] = []
    for block in _blocks(task, part, table, group):
        rejects.add(block.rejects)
        skipped.append(rows_read + np.flatnonzero(~block.is_good))
        rows_read += len(block.is_good)
        indices += block.indices
        if block.queries is None:
            continue
        goes_on = int(bool(queries) and queries[-1]["id"][-1] == block.queries["id"][0])
        if goes_on:
            sizes[-1][-1] += block.sizes[0]
        if len(block.sizes) > goes_on:
            queries.append(block.queries[goes_on:])
            sizes.append(block.sizes[goes_on:])
    if queries:
        save_queries(task, pa.Table.from_batches(queries))
        task.write(SIZES_FILE, "work", np.concatenate(sizes).astype(COUNT_TYPE).tobytes())
    task.write(SKIPPED_FILE, "work", np.concatenate(skipped).astype(COUNT_TYPE).tobytes())
    rejects.save(task, part.name)
    return task.receipt(
        rows_read - len(rejects),
        {BAD_ROWS: len(rejects), "comment": part.rows - rows_read},
        queries=sum(map(len, queries)),
        ends=[xxhash.xxh3_128_hexdigest(queries[at]["id"][at].as_py()) for at in (0, -1)]
        if queries
        else None,
        indices=[min(indices), max(indices)] if indices else [],
    )


def _blocks(
    task: TaskContext, part: Part, table: TableInput, group: str | None
) -> Iterator[_Block]:
    wanted = [group] if group else []
    if isinstance(part, DatasetShard):
        return task.map(lambda rows: _count(rows, group, False), part.read_rows(wanted))
    is_letor = part.layout.format == letor.FORMAT
    if is_letor and not group and letor.QUERY in part.layout.columns:
        raise BadInput(
            f"{part.file.uri} has qids, and an input before it has none. Bag them apart."
        )
    wanted += _INDEX_COLUMNS if is_letor else ()
    return map_rows(task, part, table, wanted, lambda rows: _count(rows, group, is_letor))


def _count(rows: Rows, group: str | None, is_letor: bool) -> _Block:
    ids = _query_ids(rows, group) if group else None
    is_good, rejects = rows.checked()
    is_good = np.ones(len(rows), np.bool_) if is_good is None else is_good
    indices = []
    for name in _INDEX_COLUMNS if is_letor else ():
        found = buffers.values_of(rows.columns[name])
        if len(found := found[is_good & (found >= 0)]):
            indices += [int(found.min()), int(found.max())]
    if ids is None or not is_good.any():
        return _Block(is_good, rejects, None, np.empty(0, np.int64), indices)
    good = np.flatnonzero(is_good)
    ids = ids if is_good.all() else ids.take(good)
    starts = np.flatnonzero(np.r_[True, pc.not_equal(ids[1:], ids[:-1])])
    raw, firsts = rows.raw, good[starts]
    lines = raw.block.first_row + firsts + 1 if raw.lines is None else raw.lines[firsts]
    queries = pa.record_batch([ids.take(starts), buffers.column_of(lines)], schema=QUERIES)
    return _Block(is_good, rejects, queries, np.diff(starts, append=len(ids)), indices)


def _query_ids(rows: Rows, group: str) -> pa.Array:
    if pa.types.is_nested(rows.columns[group].type):
        raise BadInput(f"{rows.source}, column {group}: --group takes one value a row, not a list.")
    text = rows.text(group)
    is_missing = buffers.text_of(text).views[::2] == 0
    rows.refuse(is_missing, group, text, lambda _: "the row has no query id. Give it one")
    return text.cast(pa.large_binary())
