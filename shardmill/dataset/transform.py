"""Raw rows to features at serving time, by the very engine that wrote the shards."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.dataset.batches import array_of
from shardmill.engine.format import RawRows
from shardmill.engine.recipe.batch import Batch, Engine, Mode
from shardmill.engine.recipe.encoding import encode
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.source import notation_of
from shardmill.kernels.buffers import Array, packed

SOURCE = "The rows to transform"
EVERY_ROW = Mode(filters=False, samples=False, in_fit=False)


class Transformer:
    """Gives a row for each row, in order, and no label. Threads may share one."""

    def __init__(self, fitted: Fitted) -> None:
        self._engine = Engine(fitted, WorkerPool())
        self._columns = fitted.plan.served_columns
        self._notation = notation_of(fitted.recipe.input)

    def __call__(self, given: Any) -> dict[str, Array]:
        columns = self._wanted(_by_column(given))
        count, *others = {len(column) for column in columns.values()}
        if others:
            raise BadInput(f"{SOURCE} have columns of different lengths.")
        raw = RawRows(Block(0, count, 0, count, 0), columns)
        batch = Batch(self._engine, Rows(SOURCE, raw, self._notation), EVERY_ROW)
        if batch.rejects:
            raise BadInput(str(batch.rejects[0]))
        features = encode(batch, self._engine.fitted, EVERY_ROW)[0]
        return {name: array_of(packed(parts)) for name, parts in features.items()}

    def _wanted(self, table: Mapping[Any, Any]) -> dict[str, pa.Array]:
        if all(name in table for name in self._columns):
            return {name: _column(name, table[name]) for name in self._columns}
        keys, columns = list(table), {}
        for name, found in positions(self._columns, map(str, keys)).items():
            if not found:
                hint = nearest_name(name, map(str, keys))
                raise BadInput(f"{SOURCE} have no column {name!r}. {hint}")
            columns[name] = _column(name, table[keys[found[0]]])
        return columns


def _by_column(given: Any) -> Mapping[Any, Any]:
    if isinstance(given, pa.Table | pa.RecordBatch):
        return dict(zip(given.column_names, given.columns, strict=True))
    if isinstance(given, Mapping):
        is_one_row = any(isinstance(v, str) or not hasattr(v, "__len__") for v in given.values())
        return {name: [value] for name, value in given.items()} if is_one_row else given
    if isinstance(given, Sequence) and all(isinstance(row, Mapping) for row in given):
        names = {name: None for row in given for name in row}
        return {name: [row.get(name) for row in given] for name in names}
    if hasattr(given, "columns") and hasattr(given, "items"):
        return dict(given.items())
    raise BadInput(
        f"Give a DataFrame, an Arrow table, a dict or a list of dicts, not {type(given)}."
    )


def _column(name: str, values: Any) -> pa.Array:
    try:
        if not isinstance(values, pa.Array | pa.ChunkedArray):
            values = pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # numbers among text, or too long for 64 bits
        values = pa.array([_text(name, value) for value in values], pa.string())
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def _text(name: str, value: Any) -> str | None:
    if isinstance(value, float | np.floating):
        return None if value != value else str(int(value) if value.is_integer() else value)
    if value is not None and not isinstance(value, str | int | np.integer):
        raise BadInput(f"{SOURCE}, column {name}: {value!r} is not text or a number.")
    return None if value is None else str(value)
