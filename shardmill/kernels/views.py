"""Arrow's strings and numbers, which may have nulls, as the views and floats that kernels take."""

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import (
    MAX_HEAP_BYTES,
    NO_BYTES,
    Array,
    frozen,
    text_column,
    values_of,
)
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import load_word, select, store_short_view

U = np.uint64
SPACE = ord(" ")
MAX_SHORT = 12


@inlined
def _is_valid(validity: Array, bit: int) -> bool:
    return not len(validity) or validity[U(bit >> 3)] >> (bit & 7) & 1 != 0


@kernel
def _view_strings(
    offsets: Array, data: Array, validity: Array, first: int, trim: bool, views: Array
) -> None:
    last_bytes = np.zeros(32, np.uint8)
    for row in range(len(views) // 2):
        start = np.int64(offsets[U(first + row)])
        end = select(_is_valid(validity, first + row), np.int64(offsets[U(first + row + 1)]), start)
        # Tested without regard to the length, since which values are empty cannot be predicted.
        is_inside = start + 16 <= len(data)
        if trim and (
            not is_inside or (data[U(start)] == SPACE) | (data[U(max(end - 1, 0))] == SPACE)
        ):
            while start < end and data[U(start)] == SPACE:
                start += 1
            while start < end and data[U(end - 1)] == SPACE:
                end -= 1
        if end - start > MAX_SHORT:
            views[U(2 * row)] = U(end - start) | load_word(data, start) << U(32)
            views[U(2 * row + 1)] = U(start) << U(32)
        elif start + 16 <= len(data):
            store_short_view(views, 2 * row, data, start, end - start)
        else:  # which would read past the end
            for at in range(start, end):
                last_bytes[at - start] = data[at]
            store_short_view(views, 2 * row, last_bytes, 0, end - start)


def can_view(column: pa.Array) -> bool:
    """Whether `viewed` takes a column."""
    return (
        column.type in (pa.string(), pa.large_string())
        and len(column) > 0
        and column.get_total_buffer_size() <= MAX_HEAP_BYTES
    )


def viewed(column: pa.Array, trim: bool) -> pa.Array:
    """Strings as views that are empty for a null, and with `trim`, have no spaces around them."""
    _, offsets, content = column.buffers()
    kind = np.int32 if column.type == pa.string() else np.int64
    ends = frozen(np.frombuffer(offsets, kind, column.offset + len(column) + 1))
    data, views = _bytes_of(content), np.empty(2 * len(column), U)
    _view_strings(ends, data, _validity(column), column.offset, trim, views)
    return text_column(views, data)


@kernel
def _widen(values: Array, validity: Array, first: int, floats: Array) -> None:
    # A byte of the bitmap at a time, where it lines up with the values.
    whole = 0 if first & 7 else len(floats) >> 3
    for byte in range(whole):
        bits = validity[U((first >> 3) + byte)]
        for bit in range(8):
            at = U(8 * byte + bit)
            floats[at] = select(bits >> bit & 1 != 0, np.float64(values[at]), np.nan)
    for row in range(8 * whole, len(floats)):
        floats[row] = select(_is_valid(validity, first + row), np.float64(values[row]), np.nan)


def floats_of(column: pa.Array) -> Array:
    """A column of int64 or float64 as floats, with NaN for a null."""
    if not column.null_count:
        return frozen(values_of(column).astype(np.float64, copy=False))
    _widen(values_of(column), _validity(column), column.offset, floats := np.empty(len(column)))
    return frozen(floats)


def _validity(column: pa.Array) -> Array:
    return _bytes_of(column.buffers()[0] if column.null_count else None)


def _bytes_of(buffer: pa.Buffer | None) -> Array:
    return frozen(np.frombuffer(buffer, np.uint8)) if buffer else NO_BYTES
