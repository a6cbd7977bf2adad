"""TFRecord files of tf.train.Example, written and read without TensorFlow."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.engine.format import Features, Writer, row_count
from shardmill.kernels import buffers, example
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.thrift import varint

READ_BYTES = 4 << 20


class TFRecord(Writer):
    """The writer of TFRecord. It has no doubles, so a float64 is the int64 with the same bits."""

    bytes_per_value = 4.5
    compression: str | None = None

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tfrecord"]

    def encode(self, features: Features) -> Any:
        rows, keys = row_count(features), bytearray()
        table: list[tuple[int, ...]] = []
        parts: list[_Column] = []
        for name, columns in features.items():
            parts += map(_column_of, columns)
            key = _key_field(name)
            keys += bytes(8) + key
            first = len(parts) - len(columns)
            table.append((parts[first].kind, first, len(parts), len(keys), len(key)))
        most = rows * (32 + len(keys) + 16 * len(table)) + sum(part.most_bytes for part in parts)
        out = buffers.allocate(most + 16, np.uint8)
        start = example.encode_examples(
            rows,
            np.array(table, np.int64),
            np.array([part.description for part in parts], np.int64),
            np.frombuffer(keys, np.uint8),
            out,
        )
        return out[start:]

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for data, bounds in framed_records(uris[0], self.compression):
            yield _decode(data, bounds, schema)


class GzipTFRecord(TFRecord):
    """TFRecord with each batch as a gzip member, so that batches are compressed in parallel."""

    bytes_per_value = 2.5
    compression = "gzip"

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tfrecord.gz"]

    def encode(self, features: Features) -> Any:
        return pa.Codec("gzip", compression_level=1).compress(super().encode(features))


def framed_records(uri: str, compression: str | None) -> Iterator[tuple[Array, Array]]:
    """Runs of a file's bytes, each with the start and end of the checked records in it."""
    offset, waiting = 0, b""
    with pa.input_stream(store.open_read(uri), compression=compression) as stream:
        while chunk := stream.read(max(READ_BYTES, len(waiting))):
            data = np.frombuffer(waiting + chunk, np.uint8)
            bounds = np.empty((len(data) // 16 + 1, 2), np.int64)
            count, used, is_damaged = example.find_records(data, bounds)
            if is_damaged:
                raise BadInput(f"{uri}, byte {offset + used}: a record fails its checksum.")
            if count:
                yield data, bounds[:count]
            offset, waiting = offset + used, data[used:].tobytes()
    if waiting:
        raise BadInput(f"{uri}, byte {offset}: the file ends inside a record.")


class _Column(NamedTuple):
    """One column, in the arrays that the kernel reads by their addresses."""

    kind: int
    width: int
    values: Array
    row_offsets: Array
    blob: Array = buffers.NO_BYTES

    @property
    def description(self) -> list[int]:
        arrays = self.values, self.row_offsets, self.blob
        return [*(fact for each in arrays for fact in (each.ctypes.data, len(each))), self.width]

    @property
    def most_bytes(self) -> int:
        return 10 * len(self.values) + len(self.blob)


def _column_of(column: pa.Array) -> _Column:
    width, row_offsets = 1, buffers.NO_BYTES
    if isinstance(column, pa.FixedSizeListArray):
        width, column = column.type.list_size, column.flatten()
    elif buffers.is_list(column):
        width, (row_offsets, column) = example.RAGGED, buffers.items_of(column)
    if column.type == pa.float64():
        column = column.view(pa.int64())
    if pa.types.is_integer(column.type):
        kind, dtype = example.INTEGERS, "int64"
    elif pa.types.is_floating(column.type):
        kind, dtype = example.FLOATS, "float32"
    else:
        offsets, blob = buffers.strings_of(column)
        own = blob[offsets[0] : offsets[-1]]
        return _Column(example.BYTES, width, offsets - offsets[0], row_offsets, own)
    return _Column(kind, width, np.ascontiguousarray(buffers.values_of(column), dtype), row_offsets)


def _key_field(name: str) -> bytes:
    key = name.encode()
    if len(key) >= 1 << 14:
        raise BadInput(f"The feature name {name[:40]!r}... is over 16,383 bytes long.")
    return bytes([example.FIELD_1]) + varint(len(key)) + key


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
        elif getattr(field.type, "value_type", field.type) == pa.float64():
            items = buffers.column_of(values.copy().view(np.float64))
        else:
            items = buffers.column_of(values.copy())
        is_list = pa.types.is_nested(field.type)
        columns.append((buffers.list_column(offsets, items) if is_list else items).cast(field.type))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
