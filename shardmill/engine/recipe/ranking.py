"""From the sorted runs of a vocabulary's partitions to its file, a few rows at a time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.task_context import TaskContext
from shardmill.engine.parquet_files import parquet_writer
from shardmill.engine.recipe import state
from shardmill.engine.recipe.pieces import Piece
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.token_table import MAX_TOKENS
from shardmill.plugins.ops.categorify import Categorify

# Where a token was first seen: its shard's number, and below it, its row in that shard's counts.
FIRST = "first"
# About how many rows of all runs together are in hand.
POOL_ROWS = 1 << 19
SCHEMA = pa.schema({"token": pa.large_string(), "id": pa.int64(), "count": pa.int64()})


def id_order(op: Categorify, table: pa.Table, rows: Array) -> Array:
    """Rows that are given as first seen, in the order in which the op hands out ids or keeps."""
    if op.order == "first_seen" and not op.max_size:
        return rows
    counts = values_of(table["count"].combine_chunks())
    return op.commonest_first(table["token"].combine_chunks(), counts, rows)


def write_vocabulary(
    task: TaskContext,
    step: str,
    op: Categorify,
    runs: Sequence[Sequence[Piece]],
    missing: int,
    values: int,
) -> dict[str, Any]:
    """The same file and facts as `Categorify.fit` gives."""
    ranked = _first_rows(_interleaved(task, op, runs), op.room)
    if op.order == "first_seen" and op.max_size and (kept := list(ranked)):
        table = pa.concat_tables(kept)
        ranked = iter([table.take(column_of(_as_first_seen(table)))])
    name, first_id = state.table_name(step), op.first_token_id
    tokens = counted = 0
    with task.create(name, "state") as file, parquet_writer(file, SCHEMA, "none") as writer:
        for group in _regrouped(ranked, state.GROUP_ROWS):
            ids = np.arange(len(group)) + (first_id + tokens)
            columns = [group["token"], column_of(ids), group["count"]]
            writer.write_table(pa.Table.from_arrays(columns, schema=SCHEMA), state.GROUP_ROWS)
            tokens += len(group)
            counted += int(values_of(group["count"].combine_chunks()).sum())
            if tokens > MAX_TOKENS:
                raise BadInput(f"Column {step} has over {MAX_TOKENS:,} tokens. Use the hash op.")
        if not tokens:
            writer.write_table(SCHEMA.empty_table(), state.GROUP_ROWS)
    return state.stored_step(op.state_of(tokens, counted, missing, values), name)


def _as_first_seen(table: pa.Table) -> Array:
    return np.argsort(values_of(table[FIRST].combine_chunks()), kind="stable")


def _interleaved(
    task: TaskContext, op: Categorify, runs: Sequence[Sequence[Piece]]
) -> Iterator[pa.Table]:
    unread = [deque(run) for run in runs]
    held: list[pa.Table] = []
    run_of = np.zeros(0, np.int64)
    while any(unread):
        task.pool.check()
        in_hand, owners = np.bincount(run_of, minlength=len(runs)), [run_of]
        for number, run in enumerate(unread):
            if run and in_hand[number] <= POOL_ROWS // len(runs) // 2:
                held.append(run.popleft().read(task.root))
                owners.append(np.full(len(held[-1]), number))
        pool = pa.concat_tables(held).combine_chunks()
        order = id_order(op, pool, _as_first_seen(pool))
        pool, run_of = pool.take(column_of(order)), np.concatenate(owners)[order]
        # Nothing unread can come before the last row in hand of its own run.
        ends = np.zeros(len(runs), np.int64)
        np.maximum.at(ends, run_of, np.arange(1, len(pool) + 1))
        safe = min((int(ends[at]) for at, run in enumerate(unread) if run), default=len(pool))
        yield pool.slice(0, safe)
        held, run_of = [pool.slice(safe)], run_of[safe:]


def _first_rows(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    for table in tables:
        yield table.slice(0, min(rows, len(table)))
        if (rows := rows - len(table)) <= 0:
            return


def _regrouped(tables: Iterable[pa.Table], rows: int) -> Iterator[pa.Table]:
    """In one chunk each, since Parquet's pages would follow the chunks."""
    waiting: list[pa.Table] = []
    for table in tables:
        waiting.append(table)
        while sum(map(len, waiting)) >= rows:
            whole = pa.concat_tables(waiting)
            yield whole.slice(0, rows).combine_chunks()
            waiting = [whole.slice(rows)]
    if sum(map(len, waiting)):
        yield pa.concat_tables(waiting).combine_chunks()
