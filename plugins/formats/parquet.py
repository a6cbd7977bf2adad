"""The reader and the writer of Parquet."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache, partial
from typing import Any

import pyarrow as pa

from shardmill.core.blocks import BlockRecorder
from shardmill.core.output_file import OutputFile
from shardmill.core.table import Block, Shard, TableInput
from shardmill.errors import FastPathMiss
from shardmill.kernels.matrices import packed
from shardmill.plugins.formats.columnar import BLOCK_BYTES, BLOCK_ROWS, BatchReader, skipping
from shardmill.plugins.formats.parquet_columns import decodable_columns
from shardmill.plugins.formats.parquet_numbers import (
    MAGIC,
    Pages,
    PageWriter,
    encode_pages,
    holds_only_numbers,
)
from shardmill.storage.store import FileRef
from shardmill.tables.format import BlockWriter, Features, RawRows, StoredBlock, ViewReader
from shardmill.tables.parquet_files import open_parquet, parquet_writer

ROW_GROUP_BYTES = 32 << 20
# How much of a row group is decoded at a time for training.
DECODED_BYTES = 2 << 20


class ParquetReader(BatchReader, ViewReader):
    """The reader of Parquet, which skips the row groups and columns that are not needed."""

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return head.startswith(MAGIC)

    def batches(self, uri: str) -> Iterator[pa.RecordBatch]:
        return self.batches_from(uri, None, 0)

    def schema(self, uri: str) -> pa.Schema:
        return open_parquet(uri).schema_arrow

    def sizes(self, uri: str) -> Iterator[tuple[int, int]]:
        # Some writers leave the footer's own total of rows at 0. Arrow goes by the groups too.
        footer = open_parquet(uri).metadata
        for group in map(footer.row_group, range(footer.num_row_groups)):
            yield group.num_rows, _decoded_bytes(group)

    def batches_from(
        self, uri: str, columns: list[str] | None, row: int
    ) -> Iterator[pa.RecordBatch]:
        file = open_parquet(uri)
        for number in range(file.num_row_groups):
            group = file.metadata.row_group(number)
            if row < group.num_rows > 0:
                fitting = group.num_rows * BLOCK_BYTES // _decoded_bytes(group)
                size = max(1, min(BLOCK_ROWS, fitting))
                yield from skipping(row, file.iter_batches(size, [number], columns, False))
            row -= group.num_rows

    def read_views(
        self, shard: Shard, columns: Mapping[str, int]
    ) -> Iterator[Callable[[], RawRows]]:
        with self._explaining_damage(shard.file):
            decodable, skip = decodable_columns(shard, columns, self.options.trim)
        sizes, done = [block.rows for block in shard.blocks], 0
        reads = {name: column.reads(skip, sizes) for name, column in decodable.items()}
        rest = {name: at for name, at in columns.items() if name not in decodable}
        others = self.read(shard, rest)
        with suppress(FastPathMiss):
            for block in shard.blocks if decodable else ():
                calls = {name: next(each) for name, each in reads.items()}
                given = next(others)().columns if rest else {}
                yield partial(self._decoded, shard, block, columns, calls, given)
                done += 1
        if left := shard.blocks[done:]:
            yield from self.read(shard.model_copy(update={"blocks": left}), columns)

    def _block_scale(self, sizes: list[tuple[int, int]]) -> int:
        """Short rows come in as many at a time as those of text do, to spare Python's part."""
        rows, size = sum(rows for rows, _ in sizes), sum(size for _, size in sizes)
        return 2 if size * BLOCK_ROWS <= rows * BLOCK_BYTES else 1

    def _decoded(
        self,
        shard: Shard,
        block: Block,
        columns: Mapping[str, int],
        calls: Mapping[str, Callable[[], pa.Array]],
        given: Mapping[str, pa.Array],
    ) -> RawRows:
        """A block from the calls that decode some columns, and the others as Arrow has given."""

        @cache
        def as_stored() -> RawRows:
            return next(self.read(shard.model_copy(update={"blocks": (block,)}), columns))()

        def row_text(row: int) -> str:
            return repr({name: each[row].as_py() for name, each in as_stored().columns.items()})

        try:
            arrays = {name: calls[name]() if name in calls else given[name] for name in columns}
        except FastPathMiss:
            return as_stored()
        return RawRows(block, arrays, source_text=row_text, is_trimmed=True)


def _decoded_bytes(group: Any) -> int:
    """A row group's size in memory, where a value that was packed into a few bits takes a word."""
    chunks = map(group.column, range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 8 * chunk.num_values) for chunk in chunks) or 1


class Parquet(BlockWriter):
    """The writer of Parquet, with a column for each feature. Each row group is a block."""

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".parquet"]

    def encode(self, features: Features) -> Pages | pa.RecordBatch:
        if holds_only_numbers(features):
            return encode_pages(features)
        return pa.RecordBatch.from_arrays(list(map(packed, features.values())), list(features))

    @contextmanager
    def open(self, files: Sequence[OutputFile]) -> Iterator[Callable[[Any], None]]:
        waiting: list[Any] = []
        writer = None
        files[0].blocks = blocks = BlockRecorder()

        def flush() -> None:
            if waiting and writer:
                writer.write_group(waiting)
                blocks.end(sum(each.num_rows for each in waiting))
            waiting.clear()

        def store_batch(batch: Pages | pa.RecordBatch) -> None:
            nonlocal writer
            kind = PageWriter if isinstance(batch, Pages) else _ArrowWriter
            writer = writer or stack.enter_context(closing(kind(files[0], batch.schema)))
            waiting.append(batch)
            if sum(each.nbytes for each in waiting) >= ROW_GROUP_BYTES:
                flush()

        with ExitStack() as stack:
            yield store_batch
            flush()
        blocks.end(0)

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        return map(_with_image_bytes, ParquetReader(TableInput()).batches(uris[0]))

    def read_block(self, block: StoredBlock, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        # Many groups are open at once, so each holds only a small buffer for each column.
        with open_parquet(block.uris()[0], buffer_size=1 << 14) as file:
            group = file.metadata.row_group(block.number)
            size = max(1, group.num_rows * DECODED_BYTES // _decoded_bytes(group))
            batches = file.iter_batches(size, [block.number], use_threads=False)
            yield from map(_with_image_bytes, batches)


def _with_image_bytes(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Our only struct is an image that is stored for `datasets`, as its bytes and a path."""
    if not isinstance(image := batch.column(0), pa.StructArray):
        return batch
    return batch.set_column(0, batch.schema.names[0], image.field("bytes"))


class _ArrowWriter:
    """Arrow's own writer, with the methods of `PageWriter`."""

    def __init__(self, file: OutputFile, schema: pa.Schema) -> None:
        self._writer = parquet_writer(file, schema)
        self.close = self._writer.close

    def write_group(self, batches: list[pa.RecordBatch]) -> None:
        self._writer.write_table(pa.Table.from_batches(batches), row_group_size=1 << 26)
