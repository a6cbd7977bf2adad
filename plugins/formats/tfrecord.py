"""TFRecord files of tf.train.Example, written and read without TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.work import OutputFile
from shardmill.plugins.formats.base import Features, Writer, row_count
from shardmill.plugins.kernels import buffers, example
from shardmill.plugins.kernels.buffers import Array

READ_BYTES = 4 << 20


class TFRecord(Writer):
    """Integer columns become int64 lists, floats float lists, and text or binary bytes lists."""

    bytes_per_value = 4.5
    compression: str | None = None

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tfrecord"]

    def encode(self, features: Features) -> Any:
        rows = row_count(features)
        integers, floats, offsets, blobs = (
            _Pool(t) for t in ("int64", "float32", "int64", "uint8")
        )
        keys = bytearray()
        table, parts = [], []
        for name, columns in features.items():
            for column in columns:
                width, row_offsets, items = 1, 0, column
                if isinstance(column, pa.FixedSizeListArray):
                    width, items = column.type.list_size, column.flatten()
                elif buffers.is_list(column):
                    starts, items = buffers.items_of(column)
                    width, row_offsets = example.RAGGED, offsets.add(starts)
                if pa.types.is_integer(items.type):
                    kind, base = example.INTEGERS, integers.add(buffers.values_of(items))
                elif pa.types.is_floating(items.type):
                    kind, base = example.FLOATS, floats.add(buffers.values_of(items))
                else:
                    starts, data = buffers.strings_of(items)
                    moved = starts - starts[0] + blobs.add(data[starts[0] : starts[-1]])
                    kind, base = example.BYTES, offsets.add(moved)
                parts.append((base, width, row_offsets))
            key = _key_field(name)
            keys += bytes(8) + key
            table.append((kind, len(parts) - len(columns), len(parts), len(keys), len(key)))
        most = rows * (32 + len(keys) + 16 * len(table)) + blobs.size + 16
        most += 10 * integers.size + 4 * floats.size + 6 * offsets.size
        out = buffers.allocate(most, np.uint8)
        start = example.encode_examples(
            rows,
            np.array(table, np.int64),
            np.array(parts, np.int64),
            np.frombuffer(keys, np.uint8),
            integers.joined(),
            floats.joined().view(np.uint32),
            offsets.joined(),
            blobs.joined(),
            out,
        )
        return out[start:]

    @contextmanager
    def open(self, files: Sequence[OutputFile]) -> Iterator[Callable[[Any], object]]:
        yield files[0].write

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        offset, waiting = 0, b""
        with pa.input_stream(store.open_read(uris[0]), compression=self.compression) as stream:
            while chunk := stream.read(max(READ_BYTES, len(waiting))):
                data = np.frombuffer(waiting + chunk, np.uint8)
                bounds = np.empty((len(data) // 16 + 1, 2), np.int64)
                count, used, is_damaged = example.find_records(data, bounds)
                if is_damaged:
                    raise BadInput(f"{uris[0]}, byte {offset + used}: a record fails its checksum.")
                if count:
                    yield _decode(data, bounds[:count], schema)
                offset, waiting = offset + used, data[used:].tobytes()
        if waiting:
            raise BadInput(f"{uris[0]}, byte {offset}: the file ends inside a record.")


class GzipTFRecord(TFRecord):
    """Each batch is a gzip member, so that batches are compressed in parallel."""

    bytes_per_value = 2.5
    compression = "gzip"

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tfrecord.gz"]

    def encode(self, features: Features) -> Any:
        return pa.Codec("gzip", compression_level=1).compress(super().encode(features))


class _Pool:
    """Arrays laid end to end, since a kernel takes a fixed number of them."""

    def __init__(self, dtype: str) -> None:
        self.size = 0
        self._dtype = dtype
        self._arrays: list[Array] = []

    def add(self, array: Array) -> int:
        self._arrays.append(array)
        self.size += len(array)
        return self.size - len(array)

    def joined(self) -> Array:
        joined = buffers.allocate(self.size, self._dtype)
        return (
            np.concatenate(self._arrays, out=joined, casting="unsafe") if self._arrays else joined
        )


def _key_field(name: str) -> bytes:
    key = name.encode()
    if len(key) >= 1 << 14:
        raise BadInput(f"The feature name {name[:40]!r}... is over 16,383 bytes long.")
    size = [len(key)] if len(key) < 128 else [len(key) & 0x7F | 0x80, len(key) >> 7]
    return bytes([example.FIELD_1, *size]) + key


def _decode(data: Array, bounds: Array, schema: pa.Schema) -> pa.RecordBatch:
    cursors, ends = np.empty(len(bounds), np.int64), bounds[:, 1].copy()
    example.enter_examples(data, bounds, cursors)
    scratch = buffers.allocate(2 * len(data), np.int64)
    columns = []
    for field in schema:
        offsets = np.zeros(len(bounds) + 1, np.int64)
        kind = example.decode_feature(data, cursors, ends, offsets, scratch)
        values = scratch[: offsets[-1]]
        if kind == example.BYTES:
            offsets //= 2
            items = pa.array([data[a:b].tobytes() for a, b in values.reshape(-1, 2)], pa.binary())
        elif kind == example.FLOATS:
            items = buffers.column_of(values.astype(np.uint32).view(np.float32))
        else:
            items = buffers.column_of(values.copy())
        is_list = pa.types.is_nested(field.type)
        columns.append((buffers.list_column(offsets, items) if is_list else items).cast(field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
