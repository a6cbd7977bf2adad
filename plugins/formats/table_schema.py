"""A data file's columns under the names and types that its Delta or Iceberg table gives them."""

from base64 import b64decode, b64encode
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
import pyarrow as pa

# The keys in a field's metadata by which a table finds that field in a file.
FIELD_ID = b"PARQUET:field_id"
DELTA_ID, DELTA_NAME = b"delta.columnMapping.id", b"delta.columnMapping.physicalName"
_KEY = b"key"


def packed_schema(schema: pa.Schema, key: bytes = b"") -> str:
    """A table's schema as text for `FileRef`. With no key, fields are found by their names."""
    return b64encode(schema.with_metadata({_KEY: key}).serialize()).decode()


@lru_cache(maxsize=8)
def unpacked_schema(text: str) -> "TableSchema":
    """The schema that `packed_schema` was given."""
    return TableSchema(pa.ipc.read_schema(pa.py_buffer(b64decode(text))))


class TableSchema:
    """A table's schema, which renames, widens or leaves out the fields of a file."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._key = schema, schema.metadata[_KEY]

    @property
    def has_column_mapping(self) -> bool:
        """Whether this is a Delta table whose columns can be renamed and dropped in place."""
        return self._key in (DELTA_ID, DELTA_NAME)

    def stored_names(self, stored: pa.Schema) -> dict[str, str]:
        """The file's name for each of the table's columns that it has."""
        return {field.name: stored[at].name for at, field in self._matches(stored, self._schema)}

    def conform(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """A batch of a file, as the table has it."""
        columns = {
            field.name: self._conformed(batch.column(at), field.type)
            for at, field in self._matches(batch.schema, self._schema)
        }
        return pa.record_batch(columns) if columns else batch.select([])

    def _matches(
        self, stored: Iterable[pa.Field], fields: Iterable[pa.Field]
    ) -> list[tuple[int, pa.Field]]:
        """The place of each stored field that the table has, with the table's field."""
        by_key = {self._key_of(field): field for field in fields}
        keys = (
            (each.metadata or {}).get(FIELD_ID)
            if self._key in (FIELD_ID, DELTA_ID)
            else each.name.encode().lower()
            for each in stored
        )
        return [(at, by_key[key]) for at, key in enumerate(keys) if key in by_key]

    def _key_of(self, field: pa.Field) -> bytes:
        # Delta's names are the same in any case.
        return bytes((field.metadata or {}).get(self._key, field.name.encode()).lower())

    def _conformed(self, column: pa.Array, kind: pa.DataType) -> pa.Array:
        stored = column.type
        if pa.types.is_struct(stored) and pa.types.is_struct(kind):
            if not (matches := self._matches(stored, kind)):
                return pa.nulls(len(column), pa.struct([]))
            fields = [self._conformed(column.field(at), field.type) for at, field in matches]
            names = [field.name for _, field in matches]
            return pa.StructArray.from_arrays(fields, names, mask=column.is_null())
        if pa.types.is_map(stored) and pa.types.is_map(kind):
            keys = self._conformed(column.keys, kind.key_type)
            items = self._conformed(column.items, kind.item_type)
            return pa.MapArray.from_arrays(_offsets(column), keys, items, mask=column.is_null())
        if _is_list(stored) and _is_list(kind):
            items = self._conformed(column.values, kind.value_type)
            if items.type == stored.value_type:
                return column
            return type(column).from_arrays(_offsets(column), items, mask=column.is_null())
        if pa.types.is_timestamp(stored) and pa.types.is_timestamp(kind):
            # Spark's INT96 has no zone, though the table says that it is an instant.
            return column.cast(pa.timestamp(stored.unit, kind.tz))
        # Only these promotions change how a value is spelt as a token.
        is_widened = pa.types.is_float32(stored) and pa.types.is_float64(kind)
        is_now_a_time = pa.types.is_date(stored) and pa.types.is_timestamp(kind)
        return column.cast(kind) if is_widened or is_now_a_time else column


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _offsets(column: pa.Array) -> pa.Array:
    """A copy, since Arrow takes no mask with offsets that are a slice."""
    return pa.array(np.array(column.offsets))
