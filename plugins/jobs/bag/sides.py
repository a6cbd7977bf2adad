"""Joining the input shards' work files into one file for each side of a bag."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.output_file import OutputFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import Bags, Side, on_side, read_counts
from shardmill.errors import BadInput
from shardmill.plugins.formats import letor
from shardmill.plugins.formats.row_text import TEXT_SUFFIXES, header_of, suffix_of
from shardmill.plugins.jobs.bag.counting import COUNT_TYPE
from shardmill.plugins.jobs.bag.partitioning import side_name
from shardmill.plugins.jobs.bag.published import DatasetShard, InputShard
from shardmill.storage import store
from shardmill.tables.format import features_of
from shardmill.tables.rebatch import rebatch
from shardmill.tables.shard_files import shard_files

_COPY_BYTES = 4 << 20
_GROUP_ROWS = 1 << 16


def require_joinable(parts: Sequence[InputShard]) -> None:
    """Refuse, before any work, inputs whose rows cannot share one file."""
    first, *others = parts
    if isinstance(first, DatasetShard):
        return
    names = first.layout.columns
    if first.layout.format not in TEXT_SUFFIXES and len(set(names)) < len(names):
        raise BadInput(
            f"--write-files cannot write {first.file.shown}: a column's name is repeated. "
            "Rename it, or use the membership alone."
        )
    for other in others:
        if isinstance(other, Shard) and _shape(other) != _shape(first):
            raise BadInput(
                f"{other.file.shown} differs from {first.file.shown} in its format, columns, "
                "separator or line ends, so --write-files cannot join their rows. Save them alike."
            )


def join_bag(
    task: TaskContext,
    bag: int,
    partitions: Mapping[Side, Sequence[StoredFile]],
    like: InputShard,
    encoding: str,
    bags: Bags,
    membership: StoredFile,
    query_sizes: StoredFile | None,
) -> TaskResult:
    """Write one bag's two sides, in the format and with the header of the input shard `like`."""
    for side, files in partitions.items():
        stem = side_name(bag, side)
        if isinstance(like, DatasetShard):
            with shard_files(task, like.format) as out:
                for batch in _batches(task, files):
                    out.write(stem, out.encode(features_of(batch)), stem)
            name = stem
        else:
            is_text = like.layout.format in TEXT_SUFFIXES
            name = stem + suffix_of(like.layout)
            with task.create(name, "shard", stem) as file:
                file.rows = sum(each.rows or 0 for each in files)
                if is_text:
                    file.write(header_of(like, encoding))
                    _join_text(task, files, file, bags, like.layout.dialect["newline"].encode())
                else:
                    _join_columns(task, files, file, like.layout.format)
        if query_sizes:
            with task.create(f"{name}.query", "state") as file:
                _write_query_sizes(task, file, side, membership, query_sizes)
        task.advance(1 / len(partitions))
    return TaskResult()


def _shape(shard: Shard) -> tuple[object, ...]:
    layout = shard.layout
    syntax = [
        layout.dialect.get(key) for key in ("delimiter", "runs", "escape", "newline", "quoted")
    ]
    # Every line of JSON names its own columns.
    return layout.format, () if layout.format == "jsonl" else layout.columns, *syntax


def _join_text(
    task: TaskContext, partitions: Sequence[StoredFile], out: OutputFile, bags: Bags, newline: bytes
) -> None:
    for number, each in enumerate(each for each in partitions if each.rows):
        with store.open_read(each.uri(task.root)) as source:
            if not number and bags.index_base is not None and bags.features:
                # Loaders guess the index base and the width from the one file that they are given.
                highest = bags.index_base + bags.features - 1
                row, rest = _first_row(source, newline)
                out.write(letor.with_indices(row, bags.index_base, highest) + newline + rest)
            while chunk := source.read(_COPY_BYTES):
                task.pool.check()
                out.write(chunk)


def _first_row(source: BinaryIO, newline: bytes) -> tuple[bytes, bytes]:
    text = b""
    while newline not in text and (more := source.read(_COPY_BYTES)):
        text += more
    row, _, rest = text.partition(newline)
    return row, rest


def _join_columns(
    task: TaskContext, partitions: Sequence[StoredFile], out: OutputFile, format_name: str
) -> None:
    batches = _batches(task, partitions)
    first = next(batches)
    open_writer = pa.ipc.new_stream if format_name == "arrow" else pq.ParquetWriter

    def alike(batch: pa.RecordBatch) -> pa.RecordBatch:
        if batch.schema != first.schema:
            raise BadInput(
                "The inputs' columns differ in type, so --write-files cannot join their rows. "
                "Write them with one schema."
            )
        return batch

    with open_writer(out, first.schema) as writer:
        # Groups of a fixed size, each copied afresh, give the same file for any size of shard.
        for group in rebatch(map(alike, chain([first], batches)), _GROUP_ROWS):
            writer.write_batch(pa.concat_batches([group]))


def _batches(task: TaskContext, partitions: Sequence[StoredFile]) -> Iterator[pa.RecordBatch]:
    for each in partitions:
        task.pool.check()
        with store.open_read(each.uri(task.root)) as source:
            yield from pa.ipc.open_stream(source)


def _write_query_sizes(
    task: TaskContext, out: OutputFile, side: Side, membership: StoredFile, query_sizes: StoredFile
) -> None:
    """LightGBM's query file: the number of rows in each query, one on each line."""
    start = 0
    with store.open_read(query_sizes.uri(task.root)) as source:
        while len(sizes := np.frombuffer(source.read(8 * _GROUP_ROWS), COUNT_TYPE)):
            ends = np.cumsum(sizes)
            counts = read_counts(membership.uri(task.root), start, start + int(ends[-1]))
            written = sizes * on_side(counts[ends - 1], side)
            out.write("".join(f"{size}\n" for size in written[written > 0].tolist()).encode())
            start += int(ends[-1])
