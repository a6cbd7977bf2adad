"""Finding a query whose rows are not adjacent, with only some of the ids in memory at a time.

Each input shard scatters its runs of one query by the hash of their id. Equal hashes in a partition
are only suspects: the ids decide.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.manifest import TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import Partition, Scattered, scatter
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints

QUERIES = pa.schema([("id", pa.large_binary()), ("line", pa.int64())])
HASHES_IN_MEMORY = 1 << 22


class ShardQueries(NamedTuple):
    """One input shard's queries in one partition. `continues` if its first began before it."""

    # What goes before a line's number in a message.
    source: str
    queries: Partition
    continues: bool


def partition_count(rows: int) -> int:
    """How many partitions hold the queries of so many rows, even if each row is a query."""
    return max(math.ceil(rows / HASHES_IN_MEMORY), 1)


def scatter_queries(task: TaskContext, queries: pa.Table, partitions: int) -> Scattered:
    """Scatter the id and line of each run of one query in an input shard."""
    hashes = _hashes(queries)
    is_first = (np.arange(len(queries)) == 0).view(np.uint8)
    table = queries.append_column("hash", column_of(hashes))
    table = table.append_column("is_first", column_of(is_first))
    return scatter(task, "queries.arrows", partitions, [(table, hashes % np.uint64(partitions))])


def require_adjacent(task: TaskContext, partitions: Sequence[Sequence[ShardQueries]]) -> TaskResult:
    """Refuse a query of these partitions that has two runs."""
    for shards in partitions:
        parts = [values_of(batch["hash"])[is_new] for _, batch, is_new in _read(task, shards)]
        hashes = np.sort(np.concatenate(parts))
        if len(suspects := hashes[1:][hashes[1:] == hashes[:-1]]):
            _refuse_repeats(task, shards, suspects)
        task.advance(1 / len(partitions))
    return TaskResult()


def _hashes(queries: pa.Table) -> Array:
    texts = (text_of(ids.view(pa.large_string())) for ids in queries["id"].chunks)
    return np.concatenate(list(map(fingerprints, texts)))


def _read(
    task: TaskContext, shards: Sequence[ShardQueries]
) -> Iterator[tuple[str, pa.RecordBatch, Array]]:
    """Batches of runs in input order, with their source and which runs begin in their shard."""
    for shard in shards:
        task.pool.check()
        for stored in shard.queries.ranges:
            for batch in stored.read(task.root).to_batches():
                is_continued = (values_of(batch["is_first"]) == 1) & shard.continues
                yield shard.source, batch, ~is_continued


def _refuse_repeats(task: TaskContext, shards: Sequence[ShardQueries], suspects: Array) -> None:
    began: dict[bytes, str] = {}
    for source, batch, is_new in _read(task, shards):
        for row in np.flatnonzero(is_new & np.isin(values_of(batch["hash"]), suspects)):
            query, place = batch["id"][row].as_py(), f"{source} {batch['line'][row]}"
            if query in began:
                name = query[:60].decode(errors="backslashreplace")
                raise BadInput(
                    f"{place}: the rows of query {name!r} are not adjacent; it began at "
                    f"{began[query]}. Sort the rows by query."
                )
            began[query] = place
