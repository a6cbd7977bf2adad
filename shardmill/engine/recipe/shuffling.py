"""A global shuffle in bounded memory.

Each row gets a seeded key from its number, and the output is the rows in key order, so it does
not depend on shards. Each input shard scatters its rows into buckets by key range. Each output
shard then gathers its buckets, and sorts one at a time.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.manifest import Receipt
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import Features, features_of
from shardmill.engine.recipe.writing import TransformTask, split_names, transform_shard
from shardmill.engine.schema import Schema, arrow_schema, schema_of
from shardmill.engine.shard_files import Encoded, one_schema, shard_files
from shardmill.kernels.buffers import Array, column_of, packed, values_of
from shardmill.kernels.fingerprint import scrambled
from shardmill.plugins.formats.columnar import BLOCK_ROWS

BUCKET_ROWS = 200_000
RUN_BYTES = 64 << 20
SPILL, INDEX = "spill.bin", "spill.index"
KEY = "\0key"


class Portion(NamedTuple):
    """One output shard: some buckets of a split, less `skip` rows at the front."""

    name: str
    split: str
    buckets: tuple[int, int]
    skip: int
    rows: int


def bucket_count(rows: int) -> int:
    return math.ceil(rows / BUCKET_ROWS)


def scatter(task: TaskContext, job: TransformTask, buckets: int) -> Receipt:
    assert job.fitted.recipe.shuffle is not None
    seed, names = job.fitted.recipe.shuffle.seed, split_names(job.fitted, job.mode)
    waiting: dict[str, list[pa.RecordBatch]] = {name: [] for name in names}
    counts = {name: [0] * buckets for name in names}
    schemas: list[Schema | None] = [None]
    index: list[tuple[int, int, int, int]] = []

    def keyed(features: Features, row_numbers: Array) -> tuple[pa.RecordBatch, Schema]:
        columns = [
            *map(packed, features.values()),
            column_of(scrambled(row_numbers, seed, "shuffle")),
        ]
        return pa.RecordBatch.from_arrays(columns, [*features, KEY]), schema_of(features)

    def spill(split: str) -> None:
        if not waiting[split]:
            return
        run = pa.concat_batches(waiting[split])
        waiting[split].clear()
        bucket_of = (values_of(run[KEY]) >> np.uint64(32)) * np.uint64(buckets) >> np.uint64(32)
        order = np.argsort(bucket_of.astype(np.min_scalar_type(buckets)), kind="stable")
        sizes = np.bincount(bucket_of.astype(np.int64)).tolist()
        for bucket, rows in enumerate(np.split(order, np.cumsum(sizes)[:-1])):
            if len(rows):
                content = run.take(column_of(rows)).serialize()
                index.append((names.index(split), bucket, file.tell(), file.write(content)))
                counts[split][bucket] += len(rows)

    def hold(split: str, prepared: tuple[pa.RecordBatch, Schema]) -> None:
        batch, schema = prepared
        if len(batch):
            schemas[0] = one_schema([schemas[0], schema])
            waiting[split].append(batch)
        if sum(batch.nbytes for batch in waiting[split]) >= RUN_BYTES:
            spill(split)

    with task.create(SPILL, "work") as file:
        rows, dropped = transform_shard(task, job, keyed, hold)
        for name in names:
            spill(name)
    task.write(INDEX, "work", np.array(index, np.int64).tobytes())
    return task.receipt(rows, dropped, schema=schemas[0], counts=counts)


def portions(scattered: Sequence[Receipt], split: str, rows_per_shard: int) -> list[Portion]:
    """Unnamed output shards that cover a split's rows, in key order."""
    ends = np.cumsum(np.sum([receipt.facts["counts"][split] for receipt in scattered], axis=0))
    found = []
    for start in range(0, ends[-1], rows_per_shard):
        stop = min(start + rows_per_shard, int(ends[-1]))
        first, last = np.searchsorted(ends, [start, stop - 1], side="right").tolist()
        skip = start - (int(ends[first - 1]) if first else 0)
        found.append(Portion("", split, (first, last + 1), skip, stop - start))
    return found


def write_portion(
    task: TaskContext, portion: Portion, scattered: Sequence[Receipt], format_name: str
) -> Receipt:
    schema = arrow_schema(one_schema([receipt.facts["schema"] for receipt in scattered]))
    spilt_schema = schema.append(pa.field(KEY, pa.uint64()))
    place = list(scattered[0].facts["counts"]).index(portion.split)
    pieces: dict[int, list[tuple[str, int, int]]] = {
        bucket: [] for bucket in range(*portion.buckets)
    }
    for receipt in scattered:
        index = np.frombuffer(task.read(receipt.file(INDEX)), np.int64).reshape(-1, 4)
        is_mine = (index[:, 0] == place) & np.isin(index[:, 1], list(pieces))
        for _, bucket, offset, size in index[is_mine].tolist():
            pieces[bucket].append((receipt.file(SPILL).uri(task.root), offset, size))

    def read(uri: str, offset: int, size: int) -> pa.RecordBatch:
        content = pa.allocate_buffer(size)
        store.read_into(uri, offset, memoryview(content))
        return pa.ipc.read_record_batch(content, spilt_schema)

    def sort(bucket: int) -> list[Encoded]:
        if not pieces[bucket]:
            return []
        rows = pa.concat_batches([read(*piece) for piece in pieces[bucket]])
        start = max(-before[bucket], 0)
        order = np.argsort(values_of(rows[KEY]))[start : portion.rows - before[bucket]]
        rows = rows.drop_columns(KEY)
        parts = (order[at : at + BLOCK_ROWS] for at in range(0, len(order), BLOCK_ROWS))
        return [files.encode(features_of(rows.take(column_of(part)))) for part in parts]

    # How many of this portion's rows come before each bucket; less than none for the first.
    before, passed = {}, -portion.skip
    for bucket in pieces:
        before[bucket] = passed
        passed += sum(receipt.facts["counts"][portion.split][bucket] for receipt in scattered)
    with shard_files(task, format_name) as files:
        for parts in task.map(sort, pieces):
            for encoded in parts:
                files.write(portion.name, encoded, portion.split or None)
            task.advance(1 / len(pieces))
    return task.receipt(**files.facts)
