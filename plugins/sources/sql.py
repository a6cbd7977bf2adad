"""The result of a PostgreSQL query, fetched through ADBC into a copy."""

import re
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import quote, urlencode

import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.errors import BadInput
from shardmill.storage.remote import options_for
from shardmill.storage.store import FileRef
from shardmill.tables.copies import write_parquet
from shardmill.tables.source import Source

# The driver gives `money` in the currency's smallest unit, and an `oid` as a signed number.
_CASTS = {"money": "numeric", "oid": "int8", "regproc": "int8"}
# It gives these in forms that no op reads.
_READ_AS_TEXT = {"uuid", "interval"}


class PostgresSource(Source):
    """A query's result. It is one input, which is new only if its content is."""

    takes = ("query",)

    def detects(self, location: str) -> bool:
        return location.startswith(("postgresql://", "postgres://"))

    def files(self, location: str) -> list[FileRef]:
        if not (query := self.selection.query):
            raise BadInput(f"{location} is a database. Say which rows to read with --query.")
        if not re.search(r"\border\s+by\b", query, re.IGNORECASE):
            self.note("The query has no ORDER BY, so another run may get another order.")
        origin = f"{location.partition('?')[0]}/query-{digest(query)[:8]}"
        return [
            self.context.copies.make(origin, None, ".parquet", partial(_fetch, location, query))
        ]


def _fetch(location: str, query: str, out: BinaryIO) -> None:
    """Write a query's result as Parquet."""
    driver = import_extra("adbc_driver_postgresql.dbapi", "sql")
    secrets = options_for("postgresql://")
    address = location
    if secrets:
        address += ("&" if "?" in location else "?") + urlencode(secrets, quote_via=quote)
    try:
        with driver.connect(address) as connection, connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION READ ONLY")
            # The driver puts the query in brackets, and a last comment would hide the closing one.
            query = query.rstrip("; \t\r\n") + "\n/**/"
            cursor.execute(_with_casts(location, query, cursor.adbc_execute_schema(query)))
            batches = cursor.fetch_record_batch()
            schema = pa.schema([(field.name, _storage(field.type)) for field in batches.schema])
            if not schema:
                raise BadInput(f"{location}: the query gives no columns. Give a SELECT.")
            write_parquet(out, schema, (batch.cast(schema) for batch in batches))
    except (driver.Error, pa.ArrowException, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            raise
        reason = str(error)
        if password := str(secrets.get("password", "")):
            reason = reason.replace(password, "***").replace(quote(password, safe=""), "***")
        raise BadInput(
            f"{location}: {' '.join(reason.split()).rstrip('.')}. Check the query, the address, "
            "and the password in PGPASSWORD or the `credentials` block."
        ) from None


def _with_casts(location: str, query: str, schema: pa.Schema) -> str:
    """The query, with the server converting each column that the driver would get wrong."""
    aliases = [f"c{at}" for at in range(len(schema))]
    values = [_value(location, *pair) for pair in zip(schema, aliases, strict=True)]
    if values == aliases:
        return query
    names = ['"{}"'.format(name.replace('"', '""')) for name in schema.names]
    columns = ", ".join(f"{value} AS {name}" for value, name in zip(values, names, strict=True))
    return f"SELECT {columns} FROM ({query}) AS result({', '.join(aliases)})"


def _value(location: str, field: pa.Field, column: str) -> str:
    """The SQL for a column's value in a type that arrives as it is meant."""
    is_array = pa.types.is_list(field.type)
    item = field.type.value_field if is_array else field
    if pa.types.is_struct(item.type):
        if _is_misread(item):
            raise BadInput(
                f"{location}: the column {field.name!r} has fields that arrive as raw bytes. "
                f"Select them one by one, as in ({field.name}).{item.type[0].name}."
            )
    elif cast := _CASTS.get(_type_name(item)):
        return f"{column}::{cast}{'[]' if is_array else ''}"
    elif _is_misread(item):
        # Unlike a cast to text, `concat` spells a value as psql shows it: no /32 after an address.
        each = f"ARRAY(SELECT concat(item) FROM (SELECT unnest({column}) AS item) AS items)"
        return each if is_array else f"concat({column})"
    return column


def _is_misread(field: pa.Field) -> bool:
    """Whether the driver would give a field, or a part of it, in another form than is meant."""
    if parts := [field.type.field(at) for at in range(field.type.num_fields)]:
        return any(map(_is_misread, parts))
    is_raw = pa.types.is_binary(_storage(field.type)) and _type_name(field) != "bytea"
    return is_raw or _type_name(field) in {*_CASTS, *_READ_AS_TEXT}


def _type_name(field: pa.Field) -> str:
    return str((field.metadata or {}).get(b"POSTGRESQL:type", b"").decode())


def _storage(kind: Any) -> pa.DataType:
    """A standard type. The driver gives `numeric` and JSON as text in types of their own."""
    if pa.types.is_list(kind):
        return pa.list_(_storage(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storage(field.type)) for field in kind])
    return getattr(kind, "storage_type", kind)
