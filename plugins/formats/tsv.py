"""Tab-separated numbers with no header. A feature of several values takes several fields."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.output_file import OutputFile
from shardmill.engine.format import Features, Writer, row_count
from shardmill.kernels import buffers
from shardmill.kernels.tsv import MAX_CELL_BYTES, format_rows


class Tsv(Writer):
    bytes_per_value = 6
    fixed_numbers_only = True

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tsv"]

    def encode(self, features: Features) -> Any:
        rows = row_count(features)
        fields = [
            field
            for columns in features.values()
            for column in columns
            for field in buffers.matrix_of([column]).T
        ]
        is_float = np.array([field.dtype.kind == "f" for field in fields])
        integers = np.array(
            [f for f in fields if f.dtype.kind != "f"] or np.empty((0, rows)), np.int64
        )
        floats = np.array(
            [f for f in fields if f.dtype.kind == "f"] or np.empty((0, rows)), np.float32
        )
        out = buffers.allocate(rows * len(fields) * MAX_CELL_BYTES + 8, np.uint8)
        return out[format_rows(is_float, integers, floats, out) :]

    @contextmanager
    def open(self, files: Sequence[OutputFile]) -> Iterator[Callable[[Any], object]]:
        yield files[0].write

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        from pyarrow import csv

        if not store.stat(uris[0]).size:
            return
        widths = [getattr(field.type, "list_size", 1) for field in schema]
        kinds = [getattr(field.type, "value_type", field.type) for field in schema]
        types = dict(enumerate(np.repeat(np.array(kinds, object), widths)))
        batches = csv.open_csv(
            store.open_read(uris[0]),
            csv.ReadOptions(column_names=list(map(str, types))),
            csv.ParseOptions(delimiter="\t"),
            csv.ConvertOptions(column_types={str(at): kind for at, kind in types.items()}),
        )
        for batch in batches:
            fields = iter(batch.columns)
            matrices = [buffers.matrix_of([next(fields) for _ in range(n)]) for n in widths]
            yield buffers.batch_of(matrices, schema)
