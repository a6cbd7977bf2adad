"""Counting and filling missing values."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, frozen, is_list, text_of, values_of
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import select


@kernel
def fill_views(views: Array, filler: Array, out: Array) -> None:
    first, second = filler[0], filler[1]
    for row in range(len(views) // 2):
        at, after = np.uint64(2 * row), np.uint64(2 * row + 1)
        is_empty = np.uint64(views[at] == 0)
        out[at] = views[at] | first * is_empty
        out[after] = views[after] | second * is_empty


@kernel
def _fill_nan(values: Array, filler: float, out: Array) -> None:
    for row in range(len(values)):
        out[row] = select(values[row] != values[row], filler, values[row])


def fill_numbers(values: Array, filler: float) -> Array:
    """Floats with a filler for NaN. NumPy's `where` branches, and is several times slower."""
    out = np.empty(values.shape)
    _fill_nan(frozen(values.ravel()), float(filler), out.ravel())
    return out


@kernel
def _count_nan(values: Array) -> int:
    count = 0
    for row in range(len(values)):
        count += values[row] != values[row]
    return count


def count_missing(column: pa.Array) -> int:
    """Count a column's empty texts, NaNs, null integers or empty lists."""
    if column.type == pa.float64():
        return _count_nan(values_of(column))
    if pa.types.is_integer(column.type):
        return int(column.null_count)
    if is_list(column):
        return int(np.count_nonzero(values_of(column.value_lengths()) == 0))
    if pa.types.is_floating(column.type):
        return int(np.count_nonzero(np.isnan(values_of(column))))
    return len(column) - int(np.count_nonzero(text_of(column).views[::2]))


def is_present_in(column: pa.Array) -> Array:
    """A mask of the values that are not missing, in a column of text, floats or integers."""
    if pa.types.is_integer(column.type):
        return np.asarray(column.is_valid())
    if pa.types.is_floating(column.type):
        return np.asarray(~np.isnan(values_of(column)))
    return np.asarray(text_of(column).views[::2] != 0)
