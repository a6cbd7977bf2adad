"""Parquet, in and out."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import pyarrow as pa

from shardmill.core.output_file import OutputFile
from shardmill.engine.format import Features, Writer
from shardmill.engine.parquet_files import open_parquet, parquet_writer
from shardmill.kernels.buffers import packed
from shardmill.plugins.formats.columnar import BLOCK_ROWS, ColumnarReader, skipping
from shardmill.plugins.formats.parquet_numbers import (
    Pages,
    PageWriter,
    encode_pages,
    holds_only_numbers,
)

ROW_GROUP_BYTES = 32 << 20


class ParquetReader(ColumnarReader):
    format = "parquet"

    def names(self, uri: str) -> list[str]:
        return list(open_parquet(uri).schema_arrow.names)

    def count(self, uri: str) -> int:
        # Some writers leave the footer's own total at 0. Arrow goes by the row groups too.
        footer = open_parquet(uri).metadata
        return sum(footer.row_group(group).num_rows for group in range(footer.num_row_groups))

    def batches(self, uri: str, columns: list[str], first_row: int) -> Iterator[pa.RecordBatch]:
        file = open_parquet(uri)
        for group in range(file.num_row_groups):
            rows = file.metadata.row_group(group).num_rows
            if first_row < rows:
                batches = file.iter_batches(BLOCK_ROWS, [group], columns, use_threads=False)
                yield from skipping(first_row, batches)
            first_row -= rows


class Parquet(Writer):
    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".parquet"]

    def encode(self, features: Features) -> Pages | pa.RecordBatch:
        batch = pa.RecordBatch.from_arrays(list(map(packed, features.values())), list(features))
        return encode_pages(batch) if holds_only_numbers(batch.schema) else batch

    @contextmanager
    def open(self, files: Sequence[OutputFile]) -> Iterator[Callable[[Any], None]]:
        waiting: list[Any] = []
        writer = None

        def flush() -> None:
            if waiting and writer:
                writer.write_group(waiting)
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

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        yield from open_parquet(uris[0]).iter_batches(BLOCK_ROWS)


class _ArrowWriter:
    def __init__(self, file: OutputFile, schema: pa.Schema) -> None:
        self._writer = parquet_writer(file, schema)
        self.close = self._writer.close

    def write_group(self, batches: list[pa.RecordBatch]) -> None:
        self._writer.write_table(pa.Table.from_batches(batches), row_group_size=1 << 26)
