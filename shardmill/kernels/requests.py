"""Kernels that take all the like columns of a request in one call, one column after another."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel
from shardmill.kernels.machine import (
    load_word,
    match_bytes,
    select,
    store_short_view,
    trailing_zeros,
)

U = np.uint64
SPACE = ord(" ")
# Ends each field. Text that holds it is found out by the count of fields.
FIELD_END = "\0"
# Follows the last field, so that whole vectors can be read.
TAIL = FIELD_END + "." * 64


@kernel
def cut_fields(data: Array, columns: int, trim: bool, views: Array) -> bool:
    """Make views, by column, of fields that come by row. False if they are too many or few."""
    rows = len(views) // 2 // columns
    start = row = column = 0
    for block in range(0, len(data) - 64, 64):
        ends = match_bytes(data, block, np.uint8(0))
        while ends:
            if row == rows:
                return False
            end = block + trailing_zeros(ends)
            ends &= ends - U(1)
            following = end + 1
            while trim and start < end and data[U(start)] == SPACE:
                start += 1
            while trim and start < end and data[U(end - 1)] == SPACE:
                end -= 1
            at = U(2 * (column * rows + row))
            if end - start <= 12:
                store_short_view(views, at, data, start, end - start)
            else:
                views[at] = U(end - start) | load_word(data, start) << U(32)
                views[at + U(1)] = U(start) << U(32)
            start, column = following, column + 1
            if column == columns:
                row, column = row + 1, 0
    return row == rows


@kernel
def round_to_float32(values: Array, is_narrow: Array) -> None:
    """Round the marked columns to float32, but for numbers that are too large for it."""
    rows = len(values) // len(is_narrow)
    for column in range(len(is_narrow)):
        for at in range(column * rows, (column + 1) * rows if is_narrow[column] else 0):
            narrow = np.float64(np.float32(values[at]))
            values[at] = select(abs(narrow) == np.inf, values[at], narrow)


@kernel
def finite_floats(values: Array, largest: float, out: Array) -> None:
    """Write 0 for NaN, and keep the rest within `largest` either way."""
    for at in range(len(values)):
        out[at] = min(max(select(values[at] != values[at], 0.0, values[at]), -largest), largest)
