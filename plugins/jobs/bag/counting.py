"""Counting one shard's rows, and listing their queries and classes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import write_tables
from shardmill.engine.key_runs import BlockRuns, RunCounter, ShardRuns
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats import letor
from shardmill.plugins.jobs.bag.published import DatasetShard, InputShard
from shardmill.plugins.jobs.bag.queries import ShardEntries, scatter_entries
from shardmill.tables.rejects import BAD_ROWS, Rejects
from shardmill.tables.rows import Reject, Rows
from shardmill.tables.scanning import map_rows

SKIPPED_FILE = "skipped-rows"
CLASSES_FILE = "classes.arrows"
COUNT_TYPE = "<i8"
_INDEX_COLUMNS = (letor.LOWEST_INDEX, letor.HIGHEST_INDEX)


class CountResult(TaskResult):
    """An input shard's good rows, its queries, and its lowest and highest LETOR index."""

    runs: ShardRuns | None = None
    entries: ShardEntries | None = None
    indices: list[int] = []


class Keys(NamedTuple):
    """The columns that the draws depend on."""

    group: str | None
    stratify: str | None

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(filter(None, self)))


class _CountedBlock(NamedTuple):
    """One block's findings. `ids` has the query of each of the `runs` of good rows."""

    is_good: Array
    rejects: list[Reject]
    indices: list[int]
    classes: pa.Array | None = None
    ids: pa.Array | None = None
    runs: BlockRuns | None = None


def count_shard(
    task: TaskContext,
    part: InputShard,
    table: TableInput,
    keys: Keys,
    max_bad_rows: int,
    partitions: int,
) -> CountResult:
    """Count an input shard, note its bad rows, and scatter its query ids into `partitions`."""
    if isinstance(part, DatasetShard) and not keys.names:
        task.write(SKIPPED_FILE, "work", b"")
        return CountResult(rows=part.rows)
    rejects, counter = Rejects(max_bad_rows), RunCounter()
    rows_read = 0
    skipped, indices, ids, classes = [np.empty(0, np.int64)], [], [], []
    for block in _blocks(task, part, table, keys):
        rejects.add(block.rejects)
        skipped.append(rows_read + np.flatnonzero(~block.is_good))
        rows_read += len(block.is_good)
        indices += block.indices
        if block.classes is not None:
            classes.append(block.classes)
        if block.runs and block.ids is not None:
            ids.append(block.ids[1:] if counter.add(block.runs) else block.ids)
    task.write(SKIPPED_FILE, "work", np.concatenate(skipped).astype(COUNT_TYPE).tobytes())
    rejects.save(task, part.name)
    if classes:
        encoded = pa.table({"class": pa.concat_arrays(classes).dictionary_encode()})
        write_tables(task, CLASSES_FILE, [encoded])
    return CountResult(
        rows=rows_read - len(rejects),
        dropped={BAD_ROWS: len(rejects), "comment": part.rows - rows_read},
        runs=counter.save(task) if ids else None,
        entries=scatter_entries(task, pa.concat_arrays(ids), partitions) if ids else None,
        indices=[min(indices), max(indices)] if indices else [],
    )


def read_classes(task: TaskContext, files: Sequence[StoredFile]) -> Array:
    """The class of each row of all input shards, numbered in the order of first occurrence."""
    shards = pa.concat_tables(pa.ipc.open_stream(task.read(file)).read_all() for file in files)
    return buffers.values_of(shards["class"].unify_dictionaries().combine_chunks().indices)


def _blocks(
    task: TaskContext, part: InputShard, table: TableInput, keys: Keys
) -> Iterator[_CountedBlock]:
    if isinstance(part, DatasetShard):
        return task.map(lambda rows: _count(rows, keys, False), part.read_rows(keys.names))
    is_letor = part.layout.format == letor.FORMAT
    if is_letor and not keys.group and letor.QUERY in part.layout.columns:
        raise BadInput(
            f"{part.file.shown} has qids, and an input before it has none. Bag them apart."
        )
    wanted = [*keys.names, *(_INDEX_COLUMNS if is_letor else ())]
    return map_rows(task, part, table, wanted, lambda rows: _count(rows, keys, is_letor))


def _count(rows: Rows, keys: Keys, is_letor: bool) -> _CountedBlock:
    ids = _query_ids(rows, keys.group) if keys.group else None
    classes = _single_values(rows, keys.stratify, "--stratify") if keys.stratify else None
    is_good, rejects = rows.checked()
    is_good = np.ones(len(rows), np.bool_) if is_good is None else is_good
    indices = []
    if is_letor:
        for name in _INDEX_COLUMNS:
            found = buffers.values_of(rows.columns[name])
            if len(found := found[is_good & (found >= 0)]):
                indices += [int(found.min()), int(found.max())]
    if not is_good.any():
        return _CountedBlock(is_good, rejects, indices)

    def of_good_rows(column: pa.Array) -> pa.Array:
        column = column.cast(pa.large_binary())
        return column.filter(is_good) if rejects else column

    classes = None if classes is None else of_good_rows(classes)
    if ids is None:
        return _CountedBlock(is_good, rejects, indices, classes)
    runs = BlockRuns.of(ids := of_good_rows(ids))
    firsts = ids.take(np.cumsum(runs.sizes) - runs.sizes)
    return _CountedBlock(is_good, rejects, indices, classes, firsts, runs)


def _query_ids(rows: Rows, group: str) -> pa.Array:
    text = _single_values(rows, group, "--group")
    is_missing = buffers.text_of(text).views[::2] == 0
    rows.refuse(is_missing, group, text, lambda _: "the row has no query id. Give it one")
    return text


def _single_values(rows: Rows, name: str, flag: str) -> pa.Array:
    if pa.types.is_nested(rows.columns[name].type):
        raise BadInput(f"{rows.source}, column {name}: {flag} takes one value a row, not a list.")
    return rows.text(name)
