"""TFRecord files of tf.train.Example, written and read without TensorFlow."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.blocks import BLOCK_BYTES, BlockRecorder
from shardmill.core.output_file import OutputFile
from shardmill.errors import BadInput
from shardmill.kernels import buffers, example
from shardmill.kernels.buffers import Array
from shardmill.kernels.spans import joined_spans
from shardmill.plugins.formats.row_blocks import in_blocks
from shardmill.plugins.formats.thrift import varint
from shardmill.storage import store
from shardmill.tables.format import BlockWriter, Features, StoredBlock, StoredRows, row_count

READ_BYTES = 4 << 20


class TFRecord(BlockWriter):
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

    def encode_runs(self, features: Features, ends: Sequence[int]) -> list[Any]:
        if self.compression:
            return super().encode_runs(features, ends)
        content = self.encode(features)
        return np.split(content, _record_ends(content)[np.array(ends[:-1], np.int64) - 1])

    def open(self, files: Sequence[OutputFile]) -> AbstractContextManager[Callable[[Any], object]]:
        return in_blocks(files[0], _record_ends)

    def read(self, uris: Sequence[str], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for data, bounds in framed_records(uris[0], self.compression):
            yield _decode(data, bounds, schema)

    def read_block(self, block: StoredBlock, schema: pa.Schema) -> Iterator[StoredRows]:
        [content] = block.contents()
        for data, bounds in _framed("The block", self._chunks(content)):
            yield _Records(data, bounds, schema)

    def _chunks(self, content: Array) -> Callable[[int], Any]:
        whole = iter([content])
        return lambda _: next(whole, b"")


class GzipTFRecord(TFRecord):
    """TFRecord with each batch as a gzip member, so that batches are compressed in parallel."""

    bytes_per_value = 2.5
    compression = "gzip"

    def suffixes(self, names: Sequence[str]) -> list[str]:
        return [".tfrecord.gz"]

    def encode(self, features: Features) -> Any:
        content = pa.Codec("gzip", compression_level=1).compress(super().encode(features))
        return content, row_count(features)

    def open(self, files: Sequence[OutputFile]) -> AbstractContextManager[Callable[[Any], object]]:
        files[0].blocks = blocks = BlockRecorder()

        def store_batch(member: tuple[pa.Buffer, int]) -> None:
            files[0].write(member[0])
            blocks.end(member[1])

        return nullcontext(store_batch)

    def _chunks(self, content: Array) -> Callable[[int], Any]:
        stream = pa.input_stream(pa.py_buffer(content), compression="gzip")
        return lambda least: stream.read_buffer(max(BLOCK_BYTES, least))


@dataclass
class _Records:
    """Records that have been found, of which a rank decodes only its own."""

    data: Array
    bounds: Array
    schema: pa.Schema

    def __len__(self) -> int:
        return len(self.bounds)

    def take(self, indices: Array) -> pa.RecordBatch:
        return _decode(self.data, self.bounds.take(indices, axis=0), self.schema)


def framed_records(uri: str, compression: str | None) -> Iterator[tuple[Array, Array]]:
    """Runs of a file's bytes, each with the start and end of the checked records in it."""
    with pa.input_stream(store.open_read(uri), compression=compression) as stream:
        yield from _framed(uri, lambda least: stream.read(max(READ_BYTES, least)))


def has_one_feature(uri: str, compression: str | None) -> bool:
    """Whether a file's first record, if any, has a single feature, so that no name is needed."""
    for data, bounds in framed_records(uri, compression):
        cursors, ends = np.empty(1, np.int64), bounds[:1, 1].copy()
        example.enter_examples(data, bounds[:1], cursors)
        scratch = buffers.allocate(2 * len(data), np.int64)
        example.decode_feature(data, cursors, ends, np.zeros(2, np.int64), scratch)
        return bool(cursors[0] >= ends[0])
    return True


def _framed(place: str, read: Callable[[int], Any]) -> Iterator[tuple[Array, Array]]:
    offset, waiting = 0, b""
    while len(chunk := read(len(waiting))):
        data = np.frombuffer(b"".join([waiting, chunk]) if waiting else chunk, np.uint8)
        bounds = buffers.allocate(len(data) // 16 * 2 + 2, np.int64).reshape(-1, 2)
        count, used, is_damaged = example.find_records(buffers.frozen(data), bounds)
        if is_damaged:
            raise BadInput(f"{place}, byte {offset + used}: a record fails its checksum.")
        if count:
            yield data, bounds[:count]
        offset, waiting = offset + used, data[used:].tobytes()
    if waiting:
        raise BadInput(f"{place}, byte {offset}: the file ends inside a record.")


def _record_ends(data: Array) -> Array:
    ends = buffers.allocate(len(data) // 16, np.int64)
    return ends[: example.record_ends(data, ends)]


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
        item_type = getattr(field.type, "value_type", field.type)
        items = _items(data, scratch[: offsets[-1]], kind, item_type).cast(item_type)
        if pa.types.is_fixed_size_list(field.type):
            items = pa.FixedSizeListArray.from_arrays(items, type=field.type)
        elif pa.types.is_nested(field.type):
            items = buffers.list_column(offsets // (2 if kind == example.BYTES else 1), items)
        columns.append(items)
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _items(data: Array, values: Array, kind: int, item_type: pa.DataType) -> pa.Array:
    """A column of what `decode_feature` gave, which does not share its memory."""
    if not len(values):
        return pa.nulls(0, item_type)
    if kind == example.BYTES:
        starts, ends = values[::2], values[1::2]
        if (
            len(starts) != len(ends)
            or not ((starts >= 0) & (starts <= ends) & (ends <= len(data))).all()
        ):
            raise BadInput("The records of a shard do not have the features in its manifest.")
        offsets = np.r_[0, np.cumsum(ends - starts)]
        text = buffers.string_column(offsets, joined_spans(data, starts, ends))
        return text.view(pa.large_binary())
    if kind == example.FLOATS:
        return buffers.column_of(values.astype(np.uint32).view(np.float32))
    own = buffers.allocate(len(values), np.int64)
    own[:] = values
    return buffers.column_of(own.view(np.float64) if item_type == pa.float64() else own)
