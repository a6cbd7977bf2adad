"""A global shuffle in bounded memory, through the exchange.

Each row gets a seeded key from its number, and the output is the rows in key order, so it does
not depend on input shards. A partition is one range of one split's keys. Each output shard reads
the few partitions that it overlaps, and sorts those of one bucket of keys at a time.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.task_context import TaskContext
from shardmill.engine import exchange
from shardmill.engine.exchange import Partition, Scattered
from shardmill.engine.state import Fitted
from shardmill.engine.write.writing import (
    RowPlaces,
    TransformPass,
    TransformResult,
    TransformTask,
    split_names,
)
from shardmill.kernels.buffers import Array, column_of, fixed_list_column, is_list, values_of
from shardmill.kernels.fingerprint import scrambled
from shardmill.kernels.matrices import matrix_of, packed
from shardmill.tables.format import Features, features_of
from shardmill.tables.schema import Schema, schema_of
from shardmill.tables.shard_files import Encoded, ShardContents, WriteResult, shard_files

# Writers get their blocks by bucket, so this is part of what decides a shard's bytes.
BUCKET_ROWS = 200_000
_KEY = "\0key"
_NARROWED = {b"written as": b"int64"}


class ScatterResult(TransformResult):
    """Features in partitions: the first split's ranges of keys, then the next split's."""

    scattered: Scattered


class RowRange(NamedTuple):
    """The rows from `start` to `stop` of a sorted partition."""

    partition: Partition
    start: int
    stop: int


def key_ranges(rows: int, rows_per_shard: int) -> tuple[int, int]:
    """The partitions of a split, and of a bucket. Each is no larger than an output shard."""
    buckets = math.ceil(rows / BUCKET_ROWS)
    per_bucket = math.ceil(rows / buckets / rows_per_shard)
    return buckets * per_bucket, per_bucket


def scatter_rows(task: TaskContext, jobs: Sequence[TransformTask], ranges: int) -> ScatterResult:
    """Transform input shards, and scatter their features into so many `ranges` for each split."""
    shuffle, splits = jobs[0].fitted.recipe.shuffle, split_names(jobs[0].fitted, jobs[0].mode)
    assert shuffle is not None
    transform_pass, contents = TransformPass(task), ShardContents()
    small = _small_id_features(jobs[0].fitted)

    def keyed(features: Features, places: RowPlaces) -> tuple[pa.Table, Array, Schema]:
        keys = scrambled(places.numbers, shuffle.seed, "shuffle")
        table = _sendable(features, small).append_column(_KEY, column_of(keys))
        range_of = (keys >> np.uint64(32)) * np.uint64(ranges) >> np.uint64(32)
        return table, range_of, schema_of(features)

    def parts() -> Iterator[tuple[pa.Table, Array]]:
        nonlocal contents
        for job, shard in [(each, own) for each in jobs for own in each.shards]:
            for split, (table, range_of, schema) in transform_pass.blocks(job, shard, keyed):
                if len(table):
                    contents = contents.merge(ShardContents(features=schema))
                    yield table, range_of + np.uint64(splits.index(split) * ranges)
            transform_pass.claim_files(shard)

    scattered = exchange.scatter(task, "shuffle.arrows", len(splits) * ranges, parts())
    return ScatterResult(**dict(transform_pass.result(contents)), scattered=scattered)


def output_shards(
    partitions: Sequence[Partition], per_bucket: int, rows_per_shard: int
) -> list[list[RowRange]]:
    """Cut one split's partitions into output shards, each with a stretch of every bucket it has."""
    shards: defaultdict[int, dict[int, RowRange]] = defaultdict(dict)
    passed = 0
    for number, partition in enumerate(partitions):
        start, bucket = 0, number // per_bucket
        while start < partition.rows:
            shard, filled = divmod(passed + start, rows_per_shard)
            stop = min(start + rows_per_shard - filled, partition.rows)
            stretch = RowRange(partition, start, stop)
            if before := shards[shard].get(bucket):
                ranges, rows = before.partition
                joined = Partition(ranges + partition.ranges, rows + partition.rows)
                stretch = RowRange(joined, before.start, rows + stop)
            shards[shard][bucket], start = stretch, stop
        passed += partition.rows
    return [list(stretches.values()) for stretches in shards.values()]


def write_shuffled(
    task: TaskContext, stem: str, split: str, stretches: Sequence[RowRange], format_name: str
) -> WriteResult:
    """Write one output shard of a shuffle."""

    def by_key(table: pa.Table) -> Array:
        return np.argsort(values_of(table[_KEY].combine_chunks()))

    def encode(stretch: RowRange) -> list[Encoded]:
        rows = slice(stretch.start, stretch.stop)
        tables = exchange.read_sorted(task, stretch.partition, by_key, rows)
        batches = (batch for table in tables for batch in table.drop_columns(_KEY).to_batches())
        return [files.encode(_received(batch)) for batch in batches]

    with shard_files(task, format_name) as files:
        for parts in task.map(encode, stretches):
            for encoded in parts:
                files.write(stem, encoded, split or None)
            task.advance(1 / len(stretches))
    return WriteResult(contents=files.contents)


def _small_id_features(fitted: Fitted) -> set[str]:
    """The features that hold nothing but ids that fit 32 bits."""
    fits: dict[str, bool] = {}
    for output in fitted.plan.outputs:
        name, slot = output.feature.pack or output.name, fitted.slots.get(output.name)
        fits[name] = fits.get(name, True) and slot is not None and slot.end <= 2**31
    return {name for name, is_small in fits.items() if is_small}


def _sendable(features: Features, small: set[str]) -> pa.Table:
    """Features as a table. Small ids travel as int32, which halves the cost of moving them."""
    fields, columns = [], []
    for name, own in features.items():
        narrows = name in small and all(each.type == pa.int64() for each in own)
        sent = [column_of(values_of(each).astype(np.int32)) for each in own] if narrows else own
        columns.append(packed(sent))
        fields.append(pa.field(name, columns[-1].type, metadata=_NARROWED if narrows else None))
    return pa.Table.from_arrays(columns, schema=pa.schema(fields))


def _received(batch: pa.RecordBatch) -> Features:
    """The features that `_sendable` was given."""
    features = dict(features_of(batch))
    for field, column in zip(batch.schema, batch.columns, strict=True):
        if field.metadata == _NARROWED:
            wide = matrix_of([column]).astype(np.int64)
            features[field.name] = [
                fixed_list_column(wide) if is_list(column) else column_of(wide[:, 0])
            ]
    return features
