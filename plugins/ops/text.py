"""Ops from text to text."""

from typing import Annotated, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import Field

from shardmill.engine.op import Context, Op, TakesText
from shardmill.engine.types import ColumnType, Kind
from shardmill.kernels import buffers


class KeepText(TakesText, Op):
    """Keep a column as text, such as a row's id."""

    gives: ClassVar[Kind] = Kind.TEXT
    takes_views: ClassVar[bool] = True

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        return column


class Split(TakesText, Op):
    """Make a list of a field that holds several values. Items are trimmed; empty ones go."""

    shorthand: ClassVar[str] = "separator"
    separator: Annotated[str, Field(min_length=1)] = "|"

    def output_type(self, given: ColumnType) -> ColumnType:
        return ColumnType(kind=Kind.TEXT, shape="list")

    def apply(self, column: pa.Array, context: Context) -> pa.Array:
        offsets, items = buffers.items_of(pc.split_pattern(column, self.separator))
        items = pc.ascii_trim(items, " ")
        is_kept = buffers.values_of(pc.binary_length(items)) > 0
        kept_before = np.concatenate([[0], np.cumsum(is_kept)])
        return buffers.list_column(
            kept_before[offsets], buffers.take(items, np.flatnonzero(is_kept))
        )
