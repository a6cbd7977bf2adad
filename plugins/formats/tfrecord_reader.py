"""The reader of TFRecord files of tf.train.Example, which needs no TensorFlow."""

import zlib
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.core.manifest import MANIFEST, checksum_of, read_manifest
from shardmill.core.table import TableInput, require_width
from shardmill.errors import BadInput
from shardmill.kernels import example
from shardmill.plugins.formats.columnar import BatchReader
from shardmill.plugins.formats.tfrecord import GzipTFRecord, TFRecord, framed_records
from shardmill.storage import store
from shardmill.storage.remote import Refused
from shardmill.storage.store import FileRef
from shardmill.tables.schema import arrow_schema

GZIP = b"\x1f\x8b"
# A record's length, and the checksum of that.
HEADER_BYTES = 12
_TYPES = {"bytes_list": pa.string(), "float_list": pa.float32(), "int64_list": pa.int64()}

# A record's features that have a kind: that kind and the values, by name.
Example = dict[str, tuple[str, Any]]


class TFRecordReader(BatchReader):
    """The reader of TFRecord, plain or gzip.

    Our own shards have the types that their manifest gives. In any other file, a feature is a
    list if some record has several values of it.
    """

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        if _is_header(head):
            return True
        with suppress(zlib.error):
            return _is_header(zlib.decompressobj(wbits=31).decompress(head, HEADER_BYTES))
        return False

    def schema(self, uri: str) -> pa.Schema:
        file = store.stat(uri)
        return _published_schema(file) or _found_schema(file)

    def batches(self, uri: str) -> Iterator[pa.RecordBatch]:
        file = store.stat(uri)
        if schema := _published_schema(file):
            yield from _codec(uri).read([uri], schema)
            return
        schema = _found_schema(file)
        for examples in _examples(uri):
            yield pa.RecordBatch.from_arrays([_column(examples, f) for f in schema], schema=schema)


def _is_header(head: bytes) -> bool:
    # No record has 4 GiB. Testing that first spares other formats the loading of a kernel.
    if len(head) < HEADER_BYTES or head[4:8] != bytes(4):
        return False
    header = np.frombuffer(head[:HEADER_BYTES], np.uint8)
    return not example.find_records(header, np.empty((1, 2), np.int64))[2]


def _codec(uri: str) -> TFRecord:
    head = bytearray(HEADER_BYTES)
    store.read_into(uri, 0, memoryview(head))
    return GzipTFRecord() if head.startswith(GZIP) and not _is_header(bytes(head)) else TFRecord()


@lru_cache(maxsize=64)
def _published_schema(file: FileRef) -> pa.Schema | None:
    """The features of one of our shards. Only its manifest tells a float64 from an int64."""
    root = store.parent(file.uri)
    try:
        manifest = read_manifest(root) if store.exists(store.join(root, MANIFEST)) else None
    except (BadInput, Refused):  # another program's manifest, or one that is closed to us
        return None
    if not manifest or not manifest.details.get("schema"):
        return None
    if not (shard := next((s for s in manifest.shards if s.name == store.name(file.uri)), None)):
        return None
    if shard.checksum != checksum_of(file.uri):
        raise BadInput(f"{file.uri} does not match its manifest's checksum. Fetch it again.")
    return arrow_schema(manifest.details["schema"])


@lru_cache(maxsize=64)
def _found_schema(file: FileRef) -> pa.Schema:
    """The features of all records, since any record may lack some."""
    kinds: dict[str, str] = {}
    names: set[str] = set()
    lists: set[str] = set()
    binary: set[str] = set()
    records = (record for examples in _examples(file.uri) for record in examples)
    for number, record in enumerate(records, 1):
        names.update(record)
        require_width(file.uri, len(names))
        for name, (kind, values) in record.items():
            if values and kinds.setdefault(name, kind) != kind:
                raise BadInput(
                    f"{file.uri}, record {number}: {name!r} has the kind {kind}, but had "
                    f"{kinds[name]} before. Write each feature with one kind."
                )
            if len(values) > 1:
                lists.add(name)
            if kind == "bytes_list" and not all(map(_is_text, values)):
                binary.add(name)
    types = {name: _TYPES.get(kinds.get(name, ""), pa.null()) for name in sorted(names)}
    types |= dict.fromkeys(binary, pa.binary())
    return pa.schema(types | {name: pa.list_(types[name]) for name in lists})


def _is_text(value: bytes) -> bool:
    return value.isascii() or value.decode(errors="ignore").encode() == value


def _column(examples: list[Example], field: pa.Field) -> pa.Array:
    values = [record[field.name][1] if field.name in record else () for record in examples]
    if pa.types.is_list(field.type):
        return pa.array(list(map(list, values)), field.type)
    return pa.array([each[0] if each else None for each in values], field.type)


def _examples(uri: str) -> Iterator[list[Example]]:
    """A file's records, some at a time."""
    damage = import_extra("google.protobuf.message", "tfrecord").DecodeError
    parse, number = _example_class().FromString, 0
    for data, bounds in framed_records(uri, _codec(uri).compression):
        examples = []
        for start, end in bounds.tolist():
            number += 1
            try:
                message = parse(data[start:end].tobytes())
                size = message.ByteSize()
                message.DiscardUnknownFields()
                is_example = message.ByteSize() == size
            except damage:
                is_example = False
            if not is_example:
                raise BadInput(
                    f"{uri}, record {number} is not a tf.train.Example. SequenceExample and other "
                    "messages are not read: convert them first."
                )
            examples.append({each.key: _values(each.value) for each in message.features.feature})
        yield examples


def _values(feature: Any) -> tuple[str, Any]:
    kind = feature.WhichOneof("kind")
    return (kind, getattr(feature, kind).value) if kind else ("", ())


@cache
def _example_class() -> Any:
    """The message tf.train.Example, in a pool of its own so that TensorFlow's may be loaded too."""
    descriptors, pools, factory = (
        import_extra(f"google.protobuf.{name}", "tfrecord")
        for name in ("descriptor_pb2", "descriptor_pool", "message_factory")
    )
    file = descriptors.FileDescriptorProto(name="example.proto", syntax="proto3")
    many = {"label": "LABEL_REPEATED"}
    lists = {"bytes_list": "TYPE_BYTES", "float_list": "TYPE_FLOAT", "int64_list": "TYPE_INT64"}
    feature = file.message_type.add(name="Feature", oneof_decl=[{"name": "kind"}])
    for number, (name, kind) in enumerate(lists.items(), 1):
        file.message_type.add(name=name).field.add(name="value", number=1, type=kind, **many)
        feature.field.add(name=name, number=number, type_name=f".{name}", oneof_index=0)
    entry = file.message_type.add(name="Entry")
    entry.field.add(name="key", number=1, type="TYPE_STRING")
    entry.field.add(name="value", number=2, type_name=".Feature")
    features = file.message_type.add(name="Features")
    features.field.add(name="feature", number=1, type_name=".Entry", **many)
    record = file.message_type.add(name="Example")
    record.field.add(name="features", number=1, type_name=".Features")
    pool = pools.DescriptorPool()
    pool.Add(file)
    return factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
