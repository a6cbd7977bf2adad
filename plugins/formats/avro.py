"""The reader of Avro's object container files."""

import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from itertools import islice, product
from lzma import LZMAError
from typing import Any
from uuid import UUID

import cramjam
import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.core.table import Layout, TableInput
from shardmill.errors import explaining_damage
from shardmill.plugins.formats.avro_header import LOGICAL_TYPE, WithPlainHeader
from shardmill.plugins.formats.columnar import BatchReader
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted

MAGIC = b"Obj\x01"
BATCH_ROWS = 4096
# fastavro imports one of these, by the version of Python.
_ZSTD = "compression.zstd", "backports.zstd"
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
# By the underlying type too: on any other, a logical type is ignored.
_LOGICAL = {
    ("int", "date"): pa.date32(),
    ("int", "time-millis"): pa.time32("ms"),
    ("long", "time-micros"): pa.time64("us"),
    ("long", "timestamp-millis"): pa.timestamp("ms", "UTC"),
    ("long", "timestamp-micros"): pa.timestamp("us", "UTC"),
    ("long", "local-timestamp-millis"): pa.timestamp("ms"),
    ("long", "local-timestamp-micros"): pa.timestamp("us"),
}
# The digits that Arrow's decimals hold. Any with more, such as BigQuery's BIGNUMERIC, is text.
_DECIMAL128_DIGITS, _DECIMAL256_DIGITS = 38, 76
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
            written = json.dumps(records.writer_schema)
            needs_spelling = '"uuid"' in written or '"decimal"' in written
            texts = [each for each in schema if needs_spelling and "string" in str(each.type)]
            while rows := list(islice(records, BATCH_ROWS)):
                for field, row in product(texts, rows):
                    row[field.name] = _spelt(row[field.name], field.type)
                yield pa.RecordBatch.from_pylist(rows, schema)


@contextmanager
def _opened(uri: str) -> Iterator[Any]:
    fastavro = import_extra("fastavro", "avro")
    kinds = (EOFError, LookupError, ValueError, OverflowError, zlib.error, LZMAError)
    kinds_of_libraries = [cramjam.DecompressionError, fastavro.schema.SchemaParseException]
    kinds_of_libraries += [sys.modules[name].ZstdError for name in _ZSTD if name in sys.modules]
    # fastavro takes the parts of a schema to be of the right types.
    kinds_of_schemas = (TypeError, AttributeError)
    problem, advice = f"{uri} cannot be read as an Avro table", "Fetch or write it again"
    with (
        explaining_damage(problem, advice, *kinds, *kinds_of_libraries, *kinds_of_schemas),
        store.open_read(uri) as source,
    ):
        yield fastavro.reader(WithPlainHeader(source, store.stat(uri).size))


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
    kind, logical = schema["type"], schema.get(LOGICAL_TYPE)
    if schema.get("logicalType") == "decimal":
        digits = schema["precision"]
        decimal = pa.decimal128 if digits <= _DECIMAL128_DIGITS else pa.decimal256
        is_held = digits <= _DECIMAL256_DIGITS
        found = decimal(digits, schema.get("scale", 0)) if is_held else pa.string()
    elif logical == "uuid" and schema.get("size") == 16:
        found = pa.string()
    elif logical and (kind, logical) in _LOGICAL:
        found = _LOGICAL[kind, logical]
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


def _spelt(value: Any, kind: pa.DataType) -> Any:
    """A value with text in place of each UUID and decimal that Arrow has no type for."""
    if isinstance(value, list):
        return [_spelt(each, kind.value_type) for each in value]
    if isinstance(value, dict) and pa.types.is_map(kind):
        return {key: _spelt(each, kind.item_type) for key, each in value.items()}
    if isinstance(value, dict):
        return {field.name: _spelt(value[field.name], field.type) for field in kind}
    if isinstance(value, Decimal | bytes) and kind == pa.string():
        return f"{value:f}" if isinstance(value, Decimal) else str(UUID(bytes=value))
    return value
