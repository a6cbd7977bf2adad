"""Reading one log's events as the rows of its inputs were read."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from shardmill.core.table import Block
from shardmill.engine.batch import Batch
from shardmill.engine.engine import Engine
from shardmill.engine.run_mode import RunMode
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.tokens import split_items
from shardmill.serving.reading import serving_notation
from shardmill.serving.request import EVENTS, Request
from shardmill.tables.format import RawRows
from shardmill.tables.rows import Rows

AS_EVENTS = RunMode(samples=False, in_fit=False, events=True)


class EventReader:
    """A store has the raw values as text, so that any later publication can read them again."""

    def __init__(self, engine: Engine) -> None:
        self._engine, plan = engine, engine.fitted.plan
        self._notation, self._explode = serving_notation(plan), plan.recipe.explode
        self.columns = plan.event_columns
        self._lists = {*plan.schema.shapes, *(self._explode.columns if self._explode else ())}

    def as_text(self, events: Request, required: Collection[str]) -> list[dict[str, Any]]:
        """Each event's values. Only the columns that the recipe needs are taken."""
        names = [name for name in self.columns if name in required or events.has(name)]
        events.measure(names)
        columns = [self._column(events, name).to_pylist() for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]

    def table(self, events: Sequence[Mapping[str, Any]]) -> pa.Table:
        """Events as columns. A value of another shape than the recipe's is missing."""
        columns = {}
        for name in self.columns:
            kind, empty = (pa.list_(pa.string()), []) if name in self._lists else (pa.string(), "")
            values = (event.get(name) for event in events)
            columns[name] = pa.array([v if type(v) is type(empty) else empty for v in values], kind)
        return pa.table(columns)

    def batch(self, table: pa.Table) -> Batch:
        """The events that pass the recipe's rules, with the others counted or among its rejects."""
        count = len(table)
        columns = {name: buffers.unchunked(table[name]) for name in self.columns}
        raw = RawRows(Block(0, count, 0, count, 0), columns, source_text=lambda row: "")
        return Batch(self._engine, Rows(EVENTS, raw, self._notation), AS_EVENTS)

    def _column(self, events: Request, name: str) -> pa.Array:
        notation = self._notation
        column = events.text(name, "." if notation.also_point else notation.decimal)
        if buffers.is_list(column) and name not in self._lists:
            raise BadInput(f"{EVENTS}, column {name}: expected one value, found a list.")
        if buffers.is_list(column) or name not in self._lists:
            return column
        if self._explode and name in self._explode.columns:
            return split_items(column, self._explode.separator)
        return pa.array([[text] if text else [] for text in column.to_pylist()])
