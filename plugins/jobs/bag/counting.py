"""Counting one shard's rows and queries, which tells later shards where their draws start."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.manifest import TaskResult
from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import Scattered
from shardmill.engine.key_runs import BlockRuns, RunCounter, ShardRuns
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import Reject, Rows
from shardmill.engine.table.source import map_rows
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats import letor
from shardmill.plugins.jobs.bag.adjacency import QUERIES, scatter_queries
from shardmill.plugins.jobs.bag.published import DatasetShard, Part

SKIPPED_FILE = "skipped-rows"
COUNT_TYPE = "<i8"
_INDEX_COLUMNS = (letor.LOWEST_INDEX, letor.HIGHEST_INDEX)


class CountResult(TaskResult):
    """An input shard's good rows, its queries, and its lowest and highest LETOR index."""

    runs: ShardRuns | None = None
    queries: Scattered | None = None
    indices: list[int] = []


class _CountedBlock(NamedTuple):
    """One block's findings. `queries` has the id and line of each of the `runs` of good rows."""

    is_good: Array
    rejects: list[Reject]
    indices: list[int]
    queries: pa.RecordBatch | None = None
    runs: BlockRuns | None = None


def count_shard(
    task: TaskContext,
    part: Part,
    table: TableInput,
    group: str | None,
    max_bad_rows: int,
    partitions: int,
) -> CountResult:
    """Count an input shard, note its bad rows, and scatter its queries into `partitions`."""
    if isinstance(part, DatasetShard) and not group:
        task.write(SKIPPED_FILE, "work", b"")
        return CountResult(rows=part.rows)
    rejects, counter = Rejects(max_bad_rows), RunCounter()
    rows_read = 0
    skipped, indices, queries = [np.empty(0, np.int64)], [], []
    for block in _blocks(task, part, table, group):
        rejects.add(block.rejects)
        skipped.append(rows_read + np.flatnonzero(~block.is_good))
        rows_read += len(block.is_good)
        indices += block.indices
        if block.runs and block.queries:
            queries.append(block.queries[1:] if counter.add(block.runs) else block.queries)
    task.write(SKIPPED_FILE, "work", np.concatenate(skipped).astype(COUNT_TYPE).tobytes())
    rejects.save(task, part.name)
    found = pa.Table.from_batches(filter(len, queries), QUERIES)
    return CountResult(
        rows=rows_read - len(rejects),
        dropped={BAD_ROWS: len(rejects), "comment": part.rows - rows_read},
        runs=counter.save(task) if queries else None,
        queries=scatter_queries(task, found, partitions) if queries else None,
        indices=[min(indices), max(indices)] if indices else [],
    )


def _blocks(
    task: TaskContext, part: Part, table: TableInput, group: str | None
) -> Iterator[_CountedBlock]:
    wanted = [group] if group else []
    if isinstance(part, DatasetShard):
        return task.map(lambda rows: _count(rows, group, False), part.read_rows(wanted))
    is_letor = part.layout.format == letor.FORMAT
    if is_letor and not group and letor.QUERY in part.layout.columns:
        raise BadInput(
            f"{part.file.shown} has qids, and an input before it has none. Bag them apart."
        )
    if is_letor:
        wanted += _INDEX_COLUMNS
    return map_rows(task, part, table, wanted, lambda rows: _count(rows, group, is_letor))


def _count(rows: Rows, group: str | None, is_letor: bool) -> _CountedBlock:
    ids = _query_ids(rows, group) if group else None
    is_good, rejects = rows.checked()
    is_good = np.ones(len(rows), np.bool_) if is_good is None else is_good
    indices = []
    if is_letor:
        for name in _INDEX_COLUMNS:
            found = buffers.values_of(rows.columns[name])
            if len(found := found[is_good & (found >= 0)]):
                indices += [int(found.min()), int(found.max())]
    if ids is None or not is_good.any():
        return _CountedBlock(is_good, rejects, indices)
    good = np.flatnonzero(is_good)
    ids = ids if is_good.all() else ids.take(good)
    runs = BlockRuns.of(ids)
    starts = np.cumsum(runs.sizes) - runs.sizes
    raw, firsts = rows.raw, good[starts]
    lines = raw.block.first_row + firsts + 1 if raw.lines is None else raw.lines[firsts]
    queries = pa.record_batch([ids.take(starts), buffers.column_of(lines)], schema=QUERIES)
    return _CountedBlock(is_good, rejects, indices, queries, runs)


def _query_ids(rows: Rows, group: str) -> pa.Array:
    if pa.types.is_nested(rows.columns[group].type):
        raise BadInput(f"{rows.source}, column {group}: --group takes one value a row, not a list.")
    text = rows.text(group)
    is_missing = buffers.text_of(text).views[::2] == 0
    rows.refuse(is_missing, group, text, lambda _: "the row has no query id. Give it one")
    return text.cast(pa.large_binary())
