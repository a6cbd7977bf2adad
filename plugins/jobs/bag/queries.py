"""Numbering queries in the order in which they first occur, wherever their rows lie.

Each input shard lists its distinct ids, and the lists, laid end to end, number the *entries*. The
entries are scattered by the hash of their id. Those that repeat an earlier entry's id go back to
their shards, and the rest are the queries. So only some of the ids are ever in memory together.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine.exchange import Partition, Scattered, scatter
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints

IDS_IN_MEMORY = 1 << 22
_ENTRIES_FILE, _ENTRY_TYPE = "entries", "<i4"
_SENT = pa.schema({"id": pa.large_binary(), "hash": pa.uint64(), "entry": pa.int64()})
_REPEATS = pa.schema({"entry": pa.int64(), "first": pa.int64()})


class ShardEntries(Model):
    """One input shard's distinct ids. `of_runs` holds the entry of each run of rows, from 0."""

    count: int
    of_runs: StoredFile
    sent: Scattered


class Repeats(TaskResult):
    """The entries that are not the first with their id. Each input shard is a partition."""

    sent: Scattered


class ShardRepeats(NamedTuple):
    """What it takes to number one input shard's queries."""

    entries: int
    of_runs: StoredFile
    repeats: Partition


def partition_count(rows: int) -> int:
    """How many partitions hold the ids of so many rows, even if each row is a query."""
    return max(math.ceil(rows / IDS_IN_MEMORY), 1)


def scatter_entries(task: TaskContext, ids: pa.Array, partitions: int) -> ShardEntries:
    """List the distinct ids among those of an input shard's runs, and scatter them."""
    encoded = ids.dictionary_encode()
    task.write(_ENTRIES_FILE, "work", values_of(encoded.indices).astype(_ENTRY_TYPE).tobytes())
    hashes = fingerprints(text_of(encoded.dictionary.view(pa.large_string())))
    columns = [encoded.dictionary, column_of(hashes), column_of(np.arange(len(hashes)))]
    table = pa.Table.from_arrays(columns, schema=_SENT)
    sent = scatter(task, "entries.arrows", partitions, [(table, hashes % np.uint64(partitions))])
    return ShardEntries(count=len(hashes), of_runs=task.file(_ENTRIES_FILE), sent=sent)


def find_repeats(
    task: TaskContext, partitions: Sequence[Sequence[Partition]], starts: Sequence[int]
) -> Repeats:
    """Find the repeats in some partitions. Each has a share, and a first entry, for every shard."""

    def repeats_in(shares: Sequence[Partition]) -> tuple[pa.Table, Array]:
        tables = [share.read(task.root, _SENT) for share in shares]
        table = pa.concat_tables(tables).combine_chunks()
        shards = np.arange(len(tables)).repeat([len(each) for each in tables])
        entries = table["entry"].to_numpy() + np.array(starts)[shards]
        hashes = table["hash"].to_numpy()
        ordered = np.sort(hashes)
        # Equal hashes only make suspects: the ids decide.
        suspects = np.flatnonzero(np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]]))
        ids = table["id"].take(column_of(suspects)).combine_chunks().dictionary_encode()
        numbers = values_of(ids.indices)
        firsts = entries[suspects][np.unique(numbers, return_index=True)[1]][numbers]
        is_repeat = firsts != entries[suspects]
        columns = entries[suspects][is_repeat], firsts[is_repeat]
        task.advance(1 / len(partitions))
        found = pa.Table.from_arrays(list(map(column_of, columns)), schema=_REPEATS)
        return found, shards[suspects][is_repeat]

    sent = scatter(task, "repeats.arrows", len(starts), map(repeats_in, partitions))
    return Repeats(sent=sent)


def queries_of_runs(task: TaskContext, shards: Sequence[ShardRepeats]) -> Iterator[Array]:
    """For each input shard, the number of the query of each of its runs."""
    total = sum(shard.entries - shard.repeats.rows for shard in shards)
    # The first entry of each query. They ascend, so a query's number is its place here.
    firsts, found, start = np.empty(total, np.int64), 0, 0
    for shard in shards:
        task.pool.check()
        repeats = shard.repeats.read(task.root, _REPEATS)
        entries = np.arange(start, start + shard.entries)
        entries[repeats["entry"].to_numpy() - start] = repeats["first"].to_numpy()
        new = entries[entries >= start]
        firsts[found : found + len(new)] = new
        found, start = found + len(new), start + shard.entries
        queries = firsts[:found].searchsorted(entries).astype(np.min_scalar_type(total))
        yield queries[np.frombuffer(task.read(shard.of_runs), _ENTRY_TYPE)]
