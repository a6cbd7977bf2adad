"""Tables of pandas, Polars, Arrow and NumPy as Arrow tables, and back."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, is_list


def is_frame(given: Any) -> bool:
    """Whether something is a table with named columns, rather than a plain array."""
    return _is_pandas(given) or (hasattr(given, "__arrow_c_stream__") and hasattr(given, "columns"))


def column_names(frame: Any) -> list[str] | None:
    """The names of a frame's columns. None if they are only numbered, or it is a plain array."""
    if not is_frame(frame):
        return None
    names = list(getattr(frame, "column_names", frame.columns))
    is_numbered = names == list(range(len(names)))
    return None if is_numbered else list(map(str, names))


def as_table(given: Any, names: Sequence[str]) -> pa.Table:
    """A frame or a matrix as an Arrow table with these names. A named pandas index is a column."""
    if _is_pandas(given):
        levels = [name for name in given.index.names if name is not None and name not in names]
        # Arrow takes a series' own values sooner, but those of times have lost their zone.
        columns = [each if each.dtype.kind == "M" else each.values for _, each in given.items()]
        columns += [given.index.get_level_values(name) for name in levels]
        return pa.Table.from_arrays(list(map(as_column, columns)), [*names, *map(str, levels)])
    if is_frame(given):
        return pa.table(given)
    return pa.Table.from_arrays(list(map(as_column, given.T)), list(names))


def as_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """A series or a vector as an Arrow column. One of mixed types is text, as in a CSV file."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        is_missing = import_extra("pandas", "pandas").isna(values)
        return pa.array([str(value) for value in values], mask=np.asarray(is_missing))


def like(given: Any, features: pa.Table, rows: Array | None) -> Any:
    """Features as the kind of table that was given. `rows` has the given row behind each one."""
    if _is_pandas(given):
        frame = features.to_pandas()
        frame.index = given.index if rows is None else given.index.take(rows)
        return frame
    if _is_polars(given):
        return sys.modules["polars"].from_arrow(features, rechunk=False)
    if is_frame(given):
        return features
    for name, column in zip(features.column_names, features.columns, strict=True):
        if is_list(column.chunk(0)):
            raise BadInput(f"The feature {name} is a list, so it needs a table. Give a DataFrame.")
    return np.column_stack([column.to_numpy() for column in features.columns])


def _is_pandas(given: Any) -> bool:
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def _is_polars(given: Any) -> bool:
    return type(given).__module__.partition(".")[0] == "polars"
