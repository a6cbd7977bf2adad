"""Raw rows to features at serving time, by the very engine that wrote the shards."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.dataset.batches import array_of
from shardmill.engine.format import RawRows
from shardmill.engine.recipe.batch import Batch, Engine, Mode
from shardmill.engine.recipe.encoding import encode
from shardmill.engine.recipe.plan import Plan
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.source import notation_of
from shardmill.engine.table.values import Notation, as_text
from shardmill.kernels.buffers import Array, packed

SOURCE = "The rows to transform"
_EXACT = Notation(trim=False, plain_times=True)
EVERY_ROW = Mode(filters=False, samples=False, in_fit=False)


class Transformer:
    """Turns raw rows into features: one for each, in order, and no label. Threads may share it."""

    def __init__(self, fitted: Fitted) -> None:
        self._engine = Engine(fitted, WorkerPool())
        self._columns = fitted.plan.served_columns
        self._notation = serving_notation(fitted.plan)
        self._lists = fitted.plan.schema.shapes.keys()

    def __call__(self, given: Any) -> dict[str, Array]:
        columns = self._wanted(self._by_column(given))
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

    def _by_column(self, given: Any) -> Mapping[Any, Any]:
        if isinstance(given, pa.Table | pa.RecordBatch):
            return dict(zip(given.column_names, given.columns, strict=True))
        if isinstance(given, Mapping):
            return (
                {name: [value] for name, value in given.items()} if self._is_row(given) else given
            )
        if isinstance(given, Sequence) and all(isinstance(row, Mapping) for row in given):
            names = {name: None for row in given for name in row} if given else self._columns
            return {name: [row.get(name) for row in given] for name in names}
        if hasattr(given, "columns") and hasattr(given, "items"):
            return dict(given.items())
        raise BadInput(
            f"Give a DataFrame, an Arrow table, a dict or a list of dicts, not {type(given)}."
        )

    def _is_row(self, given: Mapping[Any, Any]) -> bool:
        """Whether a dict is one row, and not whole columns."""
        if not all(map(_is_sequence, given.values())):
            return True
        if not self._lists >= set(self._columns):
            return False
        # Every column holds lists, so whole columns would be lists of lists.
        lists = (values for values in given.values() if isinstance(values, list | tuple))
        items = [item for values in lists for item in values if item is not None]
        return bool(items) and not any(map(_is_sequence, items))


def serving_notation(plan: Plan) -> Notation:
    """How a request spells its values: as the fitted files did."""
    notation = notation_of(plan.recipe.input)
    if plan.schema.decimal == "," and notation.decimal == "." and not plan.recipe.input.decimal:
        return notation._replace(decimal=",", also_point=True)
    return notation


def _is_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _column(name: str, values: Any) -> pa.Array:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        column = values
    elif isinstance(values, list) and bool in set(map(type, values)):
        column = _as_text(name, values)  # beside a float, Arrow would make True 1.0
    else:
        try:
            column = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):  # numbers among text, or too long for 64 bits
            column = _as_text(name, values)
    return column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column


def _as_text(name: str, values: Any) -> pa.Array:
    """Values of mixed types, each spelt as it would be alone."""

    def spelt(value: Any) -> str | None:
        if value is None or type(value) in (str, int):
            return value if value is None else str(value)
        try:
            return str(as_text(pa.array([value], from_pandas=True), _EXACT)[0].as_py()) or None
        except pa.ArrowException:
            raise BadInput(f"{SOURCE}, column {name}: {value!r} is not text or a number.") from None

    if not any(map(_is_sequence, values)):
        return pa.array(map(spelt, values), pa.string(), size=len(values))
    lists = (value if _is_sequence(value) else filter(spelt, [value]) for value in values)
    return pa.array([list(map(spelt, items)) for items in lists], pa.list_(pa.string()))
