"""Raw rows to features at serving time, by the very engine that wrote the shards."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.manifest import Manifest
from shardmill.core.names import positions
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block
from shardmill.dataset.batches import array_of
from shardmill.dataset.recent_past import RecentPast
from shardmill.engine.format import RawRows
from shardmill.engine.recipe.batch import Batch, Engine, Mode
from shardmill.engine.recipe.encoding import encode
from shardmill.engine.recipe.model import looks_across_rows
from shardmill.engine.recipe.plan import Plan
from shardmill.engine.recipe.state import Fitted, load_fitted
from shardmill.engine.table.rows import Rows
from shardmill.engine.table.source import notation_of
from shardmill.engine.table.values import Notation, as_text
from shardmill.kernels.buffers import Array, packed

SOURCE = "The rows to transform"
_EXACT = Notation(trim=False, plain_times=True)
EVERY_ROW = Mode(filters=False, samples=False, in_fit=False)
EVENTS = Mode(samples=False, in_fit=False, events=True)


class Transformer:
    """Turns raw rows into features: one for each, in order, and no label. Threads may share it."""

    def __init__(self, fitted: Fitted) -> None:
        self._engine = Engine(fitted, WorkerPool())
        self._columns = fitted.plan.served_columns
        self._notation = serving_notation(fitted.plan)
        self._lists = fitted.plan.schema.shapes.keys()
        self._past = RecentPast(self._engine) if looks_across_rows(fitted.recipe) else None

    def __call__(self, rows: Any, events: Any = None) -> dict[str, Array]:
        plan = self._engine.fitted.plan
        # A request with no time is one for now.
        times = plan.sources_of([plan.recipe.time.column] if plan.recipe.time else [])
        batch = self._batch(SOURCE, rows, self._columns, times, EVERY_ROW)
        if events is not None and not self._past:
            raise BadInput("The recipe has no history, window or session that `events` could feed.")
        if self._past:
            recent = (
                None
                if events is None
                else self._batch("The events", events, plan.event_columns, [], EVENTS)
            )
            self._past.annotate(batch, recent)
        features = encode(batch, self._engine.fitted, EVERY_ROW)[0]
        return {name: array_of(packed(parts)) for name, parts in features.items()}

    def _batch(
        self, source: str, given: Any, needed: list[str], optional: list[str], mode: Mode
    ) -> Batch:
        table = self._by_column(given, needed)
        if all(name in table for name in needed + optional):
            columns = {name: _column(name, table[name]) for name in needed + optional}
        else:
            keys, columns = list(table), {}
            for name, found in positions(needed + optional, map(str, keys)).items():
                if found:
                    columns[name] = _column(name, table[keys[found[0]]])
                elif name in needed:
                    hint = nearest_name(name, map(str, keys))
                    raise BadInput(f"{source} have no column {name!r}. {hint}")
        count, *others = {len(column) for column in columns.values()}
        if others:
            raise BadInput(f"{source} have columns of different lengths.")
        raw = RawRows(Block(0, count, 0, count, 0), columns)
        batch = Batch(self._engine, Rows(source, raw, self._notation), mode)
        if batch.rejects:
            raise BadInput(str(batch.rejects[0]))
        return batch

    def _by_column(self, given: Any, needed: list[str]) -> Mapping[Any, Any]:
        if isinstance(given, pa.Table | pa.RecordBatch):
            return dict(zip(given.column_names, given.columns, strict=True))
        if isinstance(given, Mapping):
            return (
                {name: [value] for name, value in given.items()} if self._is_row(given) else given
            )
        if isinstance(given, Sequence) and all(isinstance(row, Mapping) for row in given):
            names = {name: None for row in given for name in row} if given else needed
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


def open_transformer(root: str, manifest: Manifest, on_bad: str) -> Transformer:
    """The transformer of a published dataset."""
    if on_bad != "error":
        raise BadInput(f"`on_bad` must be 'error', not {on_bad!r}.")
    return Transformer(load_fitted(root, manifest))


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
