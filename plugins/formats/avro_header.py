"""The header of an Avro file, rewritten so that fastavro reads every valid file."""

import io
import json
from typing import Any, BinaryIO

from shardmill.core.extras import import_extra

# Where a type's `logicalType` is moved to, out of fastavro's sight.
LOGICAL_TYPE = "storedLogicalType"
# As the specification gives it, under "Object Container Files".
_HEADER = {
    "type": "record",
    "name": "org.apache.avro.file.Header",
    "fields": [
        {"name": "magic", "type": {"type": "fixed", "name": "Magic", "size": 4}},
        {"name": "meta", "type": {"type": "map", "values": "bytes"}},
        {"name": "sync", "type": {"type": "fixed", "name": "Sync", "size": 16}},
    ],
}


class WithPlainHeader:
    """An Avro file whose header holds only what reading needs.

    fastavro takes all metadata for text, checks defaults that no reader uses, and fails on a date
    or a UUID that Python cannot hold, even in a field that is never asked for.
    """

    def __init__(self, file: BinaryIO, size: int) -> None:
        fastavro = import_extra("fastavro", "avro")
        self._file, self._size, self._header = file, size, io.BytesIO()
        header = fastavro.schemaless_reader(self, _HEADER)
        header["meta"] = {
            "avro.schema": json.dumps(_plain(json.loads(header["meta"]["avro.schema"]))).encode(),
            "avro.codec": header["meta"].get("avro.codec", b"null"),
        }
        fastavro.schemaless_writer(self._header, _HEADER, header)
        self._header.seek(0)

    def read(self, count: int) -> bytes:
        # A damaged length must not set aside more memory than the file's size.
        return self._header.read(count) or self._file.read(min(count, self._size))

    def tell(self) -> int:
        return self._file.tell()


def _plain(schema: Any) -> Any:
    """A type without defaults, and with no logical types for fastavro but valid decimals."""
    if isinstance(schema, list):
        return list(map(_plain, schema))
    if not isinstance(schema, dict):
        return schema
    plain = {
        key: _plain(value) if key in ("type", "fields", "items", "values") else value
        for key, value in schema.items()
        if key != "default"
    }
    if "logicalType" in plain and not _is_decimal(plain):
        plain[LOGICAL_TYPE] = plain.pop("logicalType")
    return plain


def _is_decimal(schema: dict[str, Any]) -> bool:
    """Whether a type is a valid decimal. The specification has readers ignore an invalid one."""
    precision, scale = schema.get("precision"), schema.get("scale", 0)
    if schema["logicalType"] != "decimal" or schema["type"] not in ("bytes", "fixed"):
        return False
    return type(precision) is type(scale) is int and precision > 0 and 0 <= scale <= precision
