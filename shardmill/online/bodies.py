"""What requests and answers hold, as JSON or as an Arrow stream."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from shardmill.core.base import explain
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array

ARROW = "application/vnd.apache.arrow.stream"
MOST_BYTES, MOST_ROWS = 16 << 20, 100_000
Row = dict[str, Any]


class TooLarge(BadInput):
    """A request is past a limit."""


class Events(BaseModel):
    """Raw rows of a log, in any order."""

    model_config = ConfigDict(extra="forbid")

    events: list[Row] = Field(fail_fast=True)
    log: str | None = Field(None, description="The second log that they belong to, if any.")


class Rows(BaseModel):
    """The raw rows of one request."""

    model_config = ConfigDict(extra="forbid")

    rows: list[Row] = Field(fail_fast=True)
    context: Row | None = Field(None, description="The values that all rows share.")


Body = TypeVar("Body", Events, Rows)


def parsed(kind: type[Body], content: bytes, *, is_arrow: bool) -> Body:
    """A request. An Arrow stream has the rows, and any other field as JSON in its metadata."""
    rows, other = kind.model_fields
    table = _table_in(content) if is_arrow else None
    if table is not None:
        given = (table.schema.metadata or {}).get(other.encode(), b"null")
        content = f'{{"{rows}": [], "{other}": '.encode() + given + b"}"
    try:
        body = kind.model_validate_json(content)
    except ValidationError as error:
        raise BadInput(f"Send a JSON object that has `{rows}`. {explain(error)}") from None
    _require_few(len(getattr(body, rows)))
    return body if table is None else body.model_copy(update={rows: table})


def _table_in(content: bytes) -> pa.Table:
    try:
        batches, rows = [], 0
        with pa.ipc.open_stream(content) as stream:
            for batch in stream:
                batches.append(batch)
                _require_few(rows := rows + len(batch))
            table = pa.Table.from_batches(batches, stream.schema)
        table.validate(full=True)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise BadInput(f"The body is no Arrow stream: {error}") from None
    return table


def _require_few(rows: int) -> None:
    if rows > MOST_ROWS:
        raise TooLarge(f"Send at most {MOST_ROWS:,} rows at once.")


def as_json(answer: object) -> bytes:
    """JSON has no NaN, so a missing number is null."""
    return to_json(answer, inf_nan_mode="null", fallback=lambda array: array.tolist())


def as_arrow(columns: Mapping[str, Array], publication: int) -> bytes:
    """A stream with the publication's number in its metadata."""
    table = pa.table(
        {name: _column(np.asarray(values)) for name, values in columns.items()},
        metadata={"publication": str(publication)},
    )
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), table.schema) as stream:
        stream.write(table)
    return bytes(sink.getvalue().to_pybytes())


def _column(values: Array) -> pa.Array:
    if values.ndim == 1:
        return pa.array(values)
    return pa.FixedSizeListArray.from_arrays(values.ravel(), int(np.prod(values.shape[1:])))
