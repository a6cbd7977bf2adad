"""The tasks for a vocabulary that does not fit in memory, which goes through the exchange.

To build it, each shard's counts are scattered by hash, with the place where each token was first
seen. Each partition is merged into a sorted run, and the runs into the vocabulary's file. To apply
it, the vocabulary is scattered alike, and each partition answers every shard's tokens.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.engine import exchange, state
from shardmill.engine.exchange import ByteRange, Partition, Scattered, Span
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.token_table import MAX_TOKENS, TokenTable, add_counts, grown
from shardmill.kernels.tokens import index_of, token_batches
from shardmill.recipe.vocabulary import VOCABULARY, VocabularyOp, token_columns
from shardmill.tables.parquet_files import open_parquet, parquet_writer
from shardmill.tables.rebatch import rebatch

# About how many rows of all runs together are in hand while they are merged.
MERGE_ROWS = 1 << 19
# Where a token was first seen: its shard's number, and below it, its row in that shard's counts.
_FIRST = "first"
_TABLES = "tables.arrows"
_TOKENS = pa.schema([VOCABULARY.field("token")])
_IDS = _TOKENS.append(VOCABULARY.field("id"))


class ScatteredTokens(TaskResult):
    """Tokens in hash partitions, by step."""

    steps: dict[str, Scattered]


class TokenTables(TaskResult):
    """Tables of tokens in one work file."""

    spans: list[Span]

    def table(self, at: int) -> ByteRange:
        """Where one of the tables lies."""
        return ByteRange(self.file(_TABLES), *self.spans[at])


class SortedRun(TokenTables):
    """A partition's tokens that may get ids, in order, and how many values all its tokens had."""

    missing: int
    values: int


def scatter_counts(
    task: TaskContext, shard: int, counts: Mapping[str, tuple[ByteRange, int]]
) -> ScatteredTokens:
    """Scatter one shard's counts. By step, `counts` has them and the number of partitions."""
    steps = {}
    for at, (step, (stored, partitions)) in enumerate(counts.items()):
        table = stored.read(task.root)
        table = table.append_column(_FIRST, column_of(np.arange(len(table)) + (shard << 32)))
        steps[step] = _scatter(task, f"{at}.arrows", table, partitions)
    return ScatteredTokens(steps=steps)


def merge_partition(task: TaskContext, op: VocabularyOp, counts: Partition, runs: int) -> SortedRun:
    """Sum a partition's counts, and sort its tokens into one of so many `runs`."""
    table = _summed(task, counts.ranges)
    _, sums, is_missing = token_columns(table)
    rows = _ranked(op, table, np.flatnonzero(~is_missing & op.admits(sums)))[: op.room]
    step = max(MERGE_ROWS // runs, 1)
    blocks = (table.take(column_of(rows[at : at + step])) for at in range(0, len(rows), step))
    spans = exchange.write_tables(task, _TABLES, blocks)
    return SortedRun(spans=spans, missing=int(sums[is_missing].sum()), values=int(sums.sum()))


def write_vocabulary(
    task: TaskContext, step: str, op: VocabularyOp, runs: Sequence[SortedRun]
) -> state.StateResult:
    """Merge the runs into the same file and state as the op's own `fit` gives."""

    def read(run: SortedRun) -> Iterator[pa.Table]:
        return (run.table(at).read(task.root) for at in range(len(run.spans)))

    def order(table: pa.Table) -> Array:
        return _ranked(op, table, _as_first_seen(table))

    ranked = exchange.merge_sorted(task, list(map(read, runs)), order, slice(op.room))
    if not op.ids_follow_rank and op.room is not None and (kept := list(ranked)):
        table = pa.concat_tables(kept)
        ranked = iter([table.take(column_of(_as_first_seen(table)))])
    name, tokens, counted = state.table_name(step), 0, 0
    with task.create(name, "state") as file, parquet_writer(file, VOCABULARY, "none") as writer:
        for group in rebatch((b for table in ranked for b in table.to_batches()), state.GROUP_ROWS):
            ids = np.arange(len(group)) + (op.first_token_id + tokens)
            columns = [group["token"], column_of(ids), group["count"]]
            writer.write_table(pa.Table.from_arrays(columns, schema=VOCABULARY), state.GROUP_ROWS)
            tokens += len(group)
            counted += int(values_of(group["count"]).sum())
            if tokens > MAX_TOKENS:
                raise BadInput(f"Column {step} has over {MAX_TOKENS:,} tokens. Use the hash op.")
        file.rows = tokens
        if not tokens:
            writer.write_table(VOCABULARY.empty_table(), state.GROUP_ROWS)
    missing, values = sum(run.missing for run in runs), sum(run.values for run in runs)
    fitted = op.state_of(tokens, counted, missing, values)
    return state.StateResult(steps={step: state.stored_step(fitted, name)})


def scatter_vocabulary(
    task: TaskContext, step: str, file: StoredFile, share: int, partitions: int
) -> ScatteredTokens:
    """Scatter one share of a vocabulary's row groups. There are as many shares as partitions."""
    parquet = open_parquet(file.uri(task.root))
    groups = list(range(share, parquet.num_row_groups, partitions))
    table = parquet.read_row_groups(groups, _IDS.names, use_threads=False).combine_chunks()
    return ScatteredTokens(steps={step: _scatter(task, _TABLES, table, partitions)})


def look_up(task: TaskContext, vocabulary: Partition, shards: Sequence[Partition]) -> TokenTables:
    """Write a table for each shard, with the ids of its tokens in one partition."""
    index = index_of(vocabulary.read(task.root, _IDS), "id")

    def answer(asked: Partition) -> pa.Table:
        tokens = asked.read(task.root, _TOKENS)["token"].combine_chunks()
        ids = index.find(text_of(tokens))
        known = np.flatnonzero(ids >= 0)
        columns = [tokens.take(column_of(known)), column_of(ids[known])]
        return pa.Table.from_arrays(columns, _IDS.names)

    return TokenTables(spans=exchange.write_tables(task, _TABLES, map(answer, shards)))


def _scatter(task: TaskContext, name: str, table: pa.Table, partitions: int) -> Scattered:
    numbers = [np.zeros(0, np.uint32)]
    for text, _ in token_batches(table):
        numbers.append((fingerprints(text) % np.uint64(partitions)).astype(np.uint32))
    return exchange.scatter(task, name, partitions, [(table, np.concatenate(numbers))])


def _ranked(op: VocabularyOp, table: pa.Table, rows: Array) -> Array:
    """Rows that come as first seen, in the order in which the op keeps them or gives ids."""
    if not op.ids_follow_rank and op.room is None:
        return rows
    counts = values_of(table["count"].combine_chunks())
    return op.rank(table["token"].combine_chunks(), counts, rows)


def _as_first_seen(table: pa.Table) -> Array:
    return np.argsort(values_of(table[_FIRST].combine_chunks()), kind="stable")


def _summed(task: TaskContext, shards: Sequence[ByteRange]) -> pa.Table:
    index, counts, firsts = TokenTable(), np.zeros(0, np.int64), []
    for shard in shards:
        task.pool.check()
        table, before = shard.read(task.root), len(index)
        ids = index.add(text_of(table["token"].combine_chunks()))
        counts = grown(counts, len(index))
        add_counts(counts, ids, values_of(table["count"].combine_chunks()))
        firsts.append(table.drop_columns("count").take(column_of(np.flatnonzero(ids >= before))))
    counts = counts[: len(index)]
    del index
    return pa.concat_tables(firsts).combine_chunks().append_column("count", column_of(counts))
