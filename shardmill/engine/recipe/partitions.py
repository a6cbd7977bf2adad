"""A vocabulary in hash partitions, for one that does not fit in memory.

To build it, each shard's counts are scattered by hash, with the place where each token was first
seen. Each partition is merged into a run in the order of ids, and `ranking` interleaves the runs.
To apply it, the vocabulary is scattered alike, and each partition answers every shard's tokens.

Each function here writes the work file `name`, and gives the places of its pieces.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.parquet_files import open_parquet
from shardmill.engine.recipe.pieces import Piece, write_pieces
from shardmill.engine.recipe.ranking import FIRST, id_order
from shardmill.engine.statistics.tokens import index_of, pieces
from shardmill.kernels.buffers import column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.token_table import TokenTable, add_counts, grown
from shardmill.plugins.ops.categorify import Categorify, token_columns

Facts = dict[str, Any]


def scatter_counts(
    task: TaskContext, name: str, shard: int, counts: Sequence[tuple[Piece, int]]
) -> Facts:
    """`counts` has, for each vocabulary, this shard's statistic and the number of partitions."""

    def scattered() -> Iterator[pa.Table]:
        for piece, partitions in counts:
            table = piece.read(task.root)
            for rows in _rows_by_hash(table, partitions):
                yield table.take(column_of(rows)).append_column(
                    FIRST, column_of(rows + (shard << 32))
                )

    return {"places": write_pieces(task, name, scattered())}


def merge_partition(
    task: TaskContext, name: str, op: Categorify, shards: Sequence[Piece], piece_rows: int
) -> Facts:
    """The tokens that may get ids, in the order of those, with tallies of all of them."""
    table = _summed(task, shards)
    _, counts, is_missing = token_columns(table)
    rows = id_order(op, table, np.flatnonzero(~is_missing & (counts >= op.min_count)))
    rows = rows[: op.room]
    run = (
        table.take(column_of(rows[at : at + piece_rows])) for at in range(0, len(rows), piece_rows)
    )
    return {
        "places": write_pieces(task, name, run),
        "missing": int(counts[is_missing].sum()),
        "values": int(counts.sum()),
    }


def scatter_vocabulary(
    task: TaskContext, name: str, file: StoredFile, share: int, partitions: int
) -> Facts:
    """One share of the file's row groups, which has as many shares as partitions."""
    parquet = open_parquet(file.uri(task.root))
    groups = list(range(share, parquet.num_row_groups, partitions))
    table = parquet.read_row_groups(groups, ["token", "id"], use_threads=False).combine_chunks()
    scattered = (table.take(column_of(rows)) for rows in _rows_by_hash(table, partitions))
    return {"places": write_pieces(task, name, scattered)}


def look_up(
    task: TaskContext, name: str, vocabulary: Sequence[Piece], shards: Sequence[Piece]
) -> Facts:
    """For each shard, the ids of its tokens in this partition."""
    index = index_of(pa.concat_tables(piece.read(task.root) for piece in vocabulary), "id")

    def answer(piece: Piece) -> pa.Table:
        tokens = piece.read(task.root)["token"].combine_chunks()
        ids = index.find(text_of(tokens))
        known = np.flatnonzero(ids >= 0)
        columns = [tokens.take(column_of(known)), column_of(ids[known])]
        return pa.Table.from_arrays(columns, ["token", "id"])

    return {"places": write_pieces(task, name, map(answer, shards))}


def _rows_by_hash(table: pa.Table, partitions: int) -> list[Any]:
    """Each partition's rows, in their order."""
    narrow = np.min_scalar_type(partitions)  # NumPy sorts these by radix
    parts = [
        (fingerprints(text) % np.uint64(partitions)).astype(narrow) for text, _ in pieces(table)
    ]
    partition_of = np.concatenate([np.zeros(0, narrow), *parts])
    ends = np.cumsum(np.bincount(partition_of, minlength=partitions))
    return np.split(np.argsort(partition_of, kind="stable"), ends[:-1])


def _summed(task: TaskContext, shards: Sequence[Piece]) -> pa.Table:
    index, counts, firsts = TokenTable(), np.zeros(0, np.int64), []
    for piece in shards:
        task.pool.check()
        table, before = piece.read(task.root), len(index)
        ids = index.add(text_of(table["token"].combine_chunks()))
        counts = grown(counts, len(index))
        add_counts(counts, ids, values_of(table["count"].combine_chunks()))
        firsts.append(table.drop_columns("count").take(column_of(np.flatnonzero(ids >= before))))
    counts = counts[: len(index)]
    del index
    return pa.concat_tables(firsts).combine_chunks().append_column("count", column_of(counts))
