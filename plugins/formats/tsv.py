"""Tab-separated numbers with no header. A feature of several values takes several fields."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from shardmill.core.output_file import OutputFile
from shardmill.kernels import buffers
from shardmill.kernels.matrices import matrix_of
from shardmill.kernels.tsv import MAX_CELL_BYTES, format_rows
from shardmill.plugins.formats.row_blocks import in_blocks
from shardmill.storage import store
from shardmill.tables.format import BlockWriter, Features, StoredBlock, row_count


class Tsv(BlockWriter):
    """The writer of tab-separated numbers, with enough digits to restore each exactly."""

    bytes_per_value = 6
    fixed_numbers_only = True

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tsv"]

    def encode(self, features: Features) -> Any:
        if not (rows := row_count(features)):
            return b""
        fields = [
            field
            for columns in features.values()
            for column in columns
            for field in matrix_of([column]).T
        ]
        if any(field.dtype == np.float64 or np.isnan(field.min()) for field in fields):
            return _with_doubles(fields)
        is_float = np.array([field.dtype.kind == "f" for field in fields])
        integers = np.array([f for f in fields if f.dtype.kind != "f"], np.int64).reshape(-1, rows)
        floats = np.array([f for f in fields if f.dtype.kind == "f"], np.float32).reshape(-1, rows)
        out = buffers.allocate(rows * len(fields) * MAX_CELL_BYTES + 8, np.uint8)
        return out[format_rows(is_float, integers, floats, out) :]

    def open(self, files: Sequence[OutputFile]) -> AbstractContextManager[Callable[[Any], object]]:
        return in_blocks(files[0], lambda data: np.flatnonzero(data == ord("\n")) + 1)

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        if store.stat(uris[0]).size:
            batches = csv.open_csv(store.open_read(uris[0]), *_options(schema))
            yield from (_features(batch, schema) for batch in batches)

    def read_block(self, block: StoredBlock, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        [content] = block.contents()
        read, *others = _options(schema)
        read.block_size, read.use_threads = len(content) + 1, False
        table = csv.read_csv(pa.BufferReader(pa.py_buffer(content)), read, *others)
        return (_features(batch, schema) for batch in table.to_batches())


def _widths(schema: pa.Schema) -> list[int]:
    return [getattr(field.type, "list_size", 1) for field in schema]


def _options(schema: pa.Schema) -> tuple[Any, ...]:
    kinds = [getattr(field.type, "value_type", field.type) for field in schema]
    types = {str(at): kind for at, kind in enumerate(np.repeat(np.array(kinds), _widths(schema)))}
    return (
        csv.ReadOptions(column_names=list(types)),
        csv.ParseOptions(delimiter="\t"),
        csv.ConvertOptions(null_values=[], column_types=types),
    )


def _features(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Regroup a column for each field into one for each feature."""
    fields = iter(batch.columns)
    matrices = [matrix_of([next(fields) for _ in range(n)]) for n in _widths(schema)]
    return buffers.batch_of(matrices, schema)


def _with_doubles(fields: list[buffers.Array]) -> pa.Buffer:
    """Rows as Arrow writes them, since our kernel has no NaN, and only the digits of a float32."""
    table, out = pa.table({str(at): f for at, f in enumerate(fields)}), pa.BufferOutputStream()
    csv.write_csv(table, out, csv.WriteOptions(include_header=False, delimiter="\t"))
    return out.getvalue()
