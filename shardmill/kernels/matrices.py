"""Numeric columns side by side, as the rows of a matrix."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, allocate, fixed_list_column, is_list, values_of
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import array_at, prefetch

U = np.uint64
# Rows are filled a few at a time, which stay in the nearest cache while each column crosses them.
TILE_ROWS = 16


@kernel
def _interleave(parts: Array, first_row: int, rows: int, width: int, out: Array) -> None:
    """Fill some rows of a matrix. A row of `parts` has a column's address and values a row."""
    for tile in range(0, rows, TILE_ROWS):
        count, place = min(TILE_ROWS, rows - tile), tile * width
        for part in range(len(parts)):
            address, own = parts[part, 0], parts[part, 1]
            start = address + (first_row + tile) * own * out.itemsize
            values = array_at(start, count * own, out.dtype)
            if own == 1:
                # The CPU does not follow so many columns by itself.
                prefetch(values, U(2 * TILE_ROWS))
                prefetch(values, U(2 * TILE_ROWS + 8))
                for row in range(count):
                    out[U(place + row * width)] = values[U(row)]
            else:
                for row in range(count):
                    for item in range(own):
                        out[U(place + row * width + item)] = values[U(row * own + item)]
            place += own


class SideBySide:
    """Numeric columns, each with a fixed number of values a row, as a matrix made on demand."""

    def __init__(self, columns: Sequence[pa.Array]) -> None:
        widths = [column.type.list_size if is_list(column) else 1 for column in columns]
        arrays = [values_of(column.flatten() if is_list(column) else column) for column in columns]
        self.rows, self.width = len(columns[0]), sum(widths)
        self.dtype = np.result_type(*{array.dtype for array in arrays})
        # These keep the memory behind the addresses alive.
        self._arrays = [array.astype(self.dtype, copy=False) for array in arrays]
        addresses = [array.ctypes.data for array in self._arrays]
        self._parts = np.array([*zip(addresses, widths, strict=True)], np.int64)

    def values(self, start: int, stop: int) -> Array:
        """The values of some rows, one row after another."""
        stop = min(stop, self.rows)
        if len(self._arrays) == 1:
            return self._arrays[0][start * self.width : stop * self.width]
        out = allocate((stop - start) * self.width, f"u{self.dtype.itemsize}")
        _interleave(self._parts, start, stop - start, self.width, out)
        return out.view(self.dtype)


def matrix_of(columns: Sequence[pa.Array]) -> Array:
    """Numeric columns, each with a fixed number of values a row, side by side."""
    matrix = SideBySide(columns)
    return matrix.values(0, matrix.rows).reshape(matrix.rows, matrix.width)


def packed(columns: Sequence[pa.Array]) -> pa.Array:
    """Several columns as one column of fixed-size lists. One column stays as it is."""
    return columns[0] if len(columns) == 1 else fixed_list_column(matrix_of(columns))
