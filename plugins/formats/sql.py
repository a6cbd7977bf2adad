"""The result of a PostgreSQL query, fetched through ADBC into a copy."""

import re
from typing import BinaryIO
from urllib.parse import quote, urlencode

import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.core.inputs import Inputs
from shardmill.core.remote import options_for
from shardmill.plugins.formats.copies import Copies, write_parquet


def is_database(location: str) -> bool:
    """Whether a location is a database's address."""
    return location.startswith(("postgresql://", "postgres://"))


def query_result(location: str, query: str | None, copies: Copies) -> Inputs:
    """Run a query. Its result is one input, which is new only if its content is."""
    if not query:
        raise BadInput(f"{location} is a database. Say which rows to read with --query.")
    origin = f"{location.partition('?')[0]}/query-{digest(query)[:8]}"
    notes = []
    if not re.search(r"\border\s+by\b", query, re.IGNORECASE):
        notes.append("The query has no ORDER BY, so another run may get another order.")
    file = copies.make(origin, None, ".parquet", lambda out: _fetch(location, query, out, notes))
    return Inputs([file], notes)


def _fetch(location: str, query: str, out: BinaryIO, notes: list[str]) -> None:
    """Write a query's result as Parquet, and add to the notes what may surprise in it."""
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
            cursor.execute(query)
            batches = cursor.fetch_record_batch()
            schema = pa.schema([_plain(location, field) for field in batches.schema])
            if not schema:
                raise BadInput(f"{location}: the query gives no columns. Give a SELECT.")
            write_parquet(out, schema, (batch.cast(schema) for batch in batches))
            notes += [
                f"The column {field.name!r} is money, which arrives as a whole number of cents. "
                f"For its usual value, cast it in the query, as in {field.name}::numeric."
                for field in batches.schema
                if (field.metadata or {}).get(b"POSTGRESQL:type") == b"money"
            ]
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


def _plain(location: str, field: pa.Field) -> pa.Field:
    """A column with a standard type. The driver gives `numeric` as text in a type of its own."""
    kind = getattr(field.type, "storage_type", field.type)
    is_opaque = kind != field.type or b"ADBC:postgresql:typname" in (field.metadata or {})
    if is_opaque and pa.types.is_binary(kind):
        raise BadInput(
            f"{location}: the column {field.name!r} has a type that arrives as raw bytes. "
            f"Cast it in the query, as in {field.name}::text."
        )
    return pa.field(field.name, kind)
