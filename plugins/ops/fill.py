"""Replacing missing values."""

from typing import ClassVar

import numpy as np
import pyarrow as pa
from pydantic import StrictStr

from shardmill.engine.op import Context, Op
from shardmill.engine.table.values import as_text
from shardmill.engine.types import ColumnType, Kind
from shardmill.kernels.buffers import column_of, text_column, text_of, values_of
from shardmill.kernels.missing import fill_views

LONGEST_INLINE = 12


class Fill(Op):
    """Replace missing values. Text in quotes makes this an op on text: `fill: "0"`."""

    shorthand: ClassVar[str] = "value"
    takes_views: ClassVar[bool] = True
    keeps_order: ClassVar[bool] = True
    value: StrictStr | float = 0

    @property
    def takes(self) -> Kind:
        return Kind.TEXT if isinstance(self.value, str) else Kind.NUMBER

    def output_type(self, given: ColumnType) -> ColumnType:
        return given.of_kind(self.takes)

    def on_numerals(self) -> "Fill | None":
        if isinstance(self.value, str):
            return None
        return Fill(value=as_text(column_of(np.array([self.value], np.float64)))[0].as_py())

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        if not isinstance(self.value, str):
            values = values_of(column)
            return column_of(np.where(np.isnan(values), self.value, values))
        views, heap = text_of(column)
        filler = self.value.encode()
        if len(filler) > LONGEST_INLINE:
            place = len(filler), int.from_bytes(filler[:4], "little"), 0, len(heap)
            view = np.array(place, np.uint32).tobytes()
            heap = np.concatenate([heap, np.frombuffer(filler, np.uint8)])
        else:
            view = len(filler).to_bytes(4, "little") + filler.ljust(LONGEST_INLINE, b"\0")
        filled = np.empty_like(views)
        fill_views(views, np.frombuffer(view, np.uint64), filled)
        return text_column(filled, heap)
