"""The reader of Avro's object container files."""

import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from lzma import LZMAError
from typing import Any, BinaryIO, NamedTuple
from uuid import UUID

import cramjam
import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import explaining_damage
from shardmill.core.extras import import_extra
from shardmill.core.store import FileRef
from shardmill.core.table import Layout, TableInput
from shardmill.engine.format import Wanted
from shardmill.plugins.formats.columnar import BatchReader

MAGIC = b"Obj\x01"
BATCH_ROWS = 4096
_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
_LOGICAL = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    "timestamp-millis": pa.timestamp("ms", "UTC"),
    "timestamp-micros": pa.timestamp("us", "UTC"),
    "local-timestamp-millis": pa.timestamp("ms"),
    "local-timestamp-micros": pa.timestamp("us"),
}
# The unions that Spark, too, reads as the wider type.
_WIDER = {
    frozenset([pa.int32(), pa.int64()]): pa.int64(),
    frozenset([pa.float32(), pa.float64()]): pa.float64(),
}


class AvroReader(BatchReader):
    """The reader of Avro. A field that no one Arrow type can hold is left out, with a note."""

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return head.startswith(MAGIC)

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        layout = super().describe(file, wanted)
        if not file.size:
            return layout
        with _opened(file.uri) as records:
            notes = tuple(
                f"{file.uri}: the field {name!r} is recursive or of several types, and is not read."
                for name, kind in _columns(records).items()
                if kind is None
            )
        return layout.model_copy(update={"notes": notes})

    def schema(self, uri: str) -> pa.Schema:
        with _opened(uri) as records:
            return pa.schema({n: kind for n, kind in _columns(records).items() if kind is not None})

    def batches(self, uri: str) -> Iterator[pa.RecordBatch]:
        schema = self.schema(uri)
        with _opened(uri) as records:
            has_uuids = '"uuid"' in json.dumps(records.writer_schema)
            while rows := list(islice(records, BATCH_ROWS)):
                yield pa.RecordBatch.from_pylist(_plain(rows) if has_uuids else rows, schema)


class _Bounded(NamedTuple):
    """A file that never sets aside more memory than its size, whatever a damaged length asks."""

    file: BinaryIO
    size: int

    def read(self, count: int) -> bytes:
        return self.file.read(min(count, self.size))

    def tell(self) -> int:
        return self.file.tell()


@contextmanager
def _opened(uri: str) -> Iterator[Any]:
    fastavro = import_extra("fastavro", "avro")
    kinds = (EOFError, LookupError, ValueError, OverflowError, zlib.error, LZMAError)
    kinds_of_libraries = (cramjam.DecompressionError, fastavro.schema.SchemaParseException)
    # fastavro takes the parts of a schema to be of the right types.
    kinds_of_schemas = (TypeError, AttributeError)
    problem, advice = f"{uri} cannot be read as an Avro table", "Fetch or write it again"
    with (
        explaining_damage(problem, advice, *kinds, *kinds_of_libraries, *kinds_of_schemas),
        store.open_read(uri) as source,
    ):
        yield fastavro.reader(_Bounded(source, store.stat(uri).size))


def _columns(records: Any) -> dict[str, pa.DataType | None]:
    schema = records.writer_schema
    if not isinstance(schema, dict) or schema["type"] != "record":
        raise ValueError("its values are not records")
    named: dict[str, pa.DataType | None] = {}
    return {field["name"]: _arrow_type(field["type"], named) for field in schema["fields"]}


def _arrow_type(schema: Any, named: dict[str, pa.DataType | None]) -> pa.DataType | None:
    """The Arrow type of an Avro type, if it has one. `named` gathers the types defined so far."""
    if isinstance(schema, str):
        return _PRIMITIVES.get(schema, named.get(schema))
    if isinstance(schema, list):
        branches = frozenset(_arrow_type(each, named) for each in schema) - {pa.null()}
        return _WIDER.get(branches) if len(branches) > 1 else next(iter(branches), pa.null())
    kind, logical = schema["type"], schema.get("logicalType")
    if logical == "decimal":
        decimal = pa.decimal128 if schema["precision"] <= 38 else pa.decimal256
        found = decimal(schema["precision"], schema.get("scale", 0))
    elif logical in _LOGICAL:
        found = _LOGICAL[logical]
    elif kind == "record":
        fields = {field["name"]: _arrow_type(field["type"], named) for field in schema["fields"]}
        found = None if any(each is None for each in fields.values()) else pa.struct(fields)
    elif kind == "array":
        items = _arrow_type(schema["items"], named)
        found = None if items is None else pa.list_(items)
    elif kind == "map":
        values = _arrow_type(schema["values"], named)
        found = None if values is None else pa.map_(pa.string(), values)
    else:
        found = _arrow_type(kind, named)
    if "name" in schema:
        named[schema["name"]] = found
    return found


def _plain(value: Any) -> Any:
    """A value with its UUIDs as the text that was stored."""
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, UUID) else value
