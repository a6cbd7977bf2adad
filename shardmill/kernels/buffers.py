"""Arrow columns as the plain arrays that kernels take, and back.

Text is Arrow's `string_view`: two words a value. The low half of the first is the length. Up to 12
bytes follow in place, padded with zeros; a longer value keeps its first 4 bytes there, and its
offset in the heap in the high half of the second word.

Arrays for kernels are read-only, because Numba compiles again for each mix of writability.
"""

import mmap
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from shardmill.errors import BadInput

Array = NDArray[Any]

# A view holds its offset in 31 bits.
MAX_HEAP_BYTES = 2**31 - 1
_OWN_PAGES_BYTES = 4 << 20
_ARROW_TYPES = {
    np.dtype(name): pa.type_for_alias(name)
    for name in ("float64", "float32", "int64", "int32", "uint64", "uint32", "uint16", "uint8")
}
_NUMPY_TYPES = {arrow.id: dtype for dtype, arrow in _ARROW_TYPES.items()}
_STRING_VIEW = pa.string_view()
_LARGE_STRINGS = pa.large_string(), pa.large_binary()
_LISTS = pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray


class Text(NamedTuple):
    """A text column as kernels take it: two words a value, and the bytes of long values."""

    views: Array
    heap: Array


def frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


NO_BYTES = frozen(np.zeros(0, np.uint8))


def allocate(count: int, dtype: DTypeLike) -> Array:
    """Scratch space from Arrow's pool, which reuses pages where `malloc` faults in new ones."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def lasting_zeros(count: int, dtype: DTypeLike) -> Array:
    """Zeros for a table that will be replaced as it grows.

    Large ones have pages of their own, which go back to the system where `malloc` keeps holes.
    """
    if (size := count * np.dtype(dtype).itemsize) < _OWN_PAGES_BYTES:
        return np.zeros(count, dtype)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # not every system has huge pages
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, dtype)


def numpy_type(kind: pa.DataType) -> np.dtype[Any]:
    """The NumPy type of an Arrow type of numbers."""
    return _NUMPY_TYPES.get(kind.id) or np.dtype(kind.to_pandas_dtype())


def values_of(column: pa.Array) -> Array:
    """The values of a numeric column that has no nulls, without a copy."""
    dtype = _NUMPY_TYPES.get(column.type.id)
    if dtype is None or not len(column):
        return frozen(column.to_numpy(zero_copy_only=False))
    offset = column.offset * dtype.itemsize
    return frozen(np.frombuffer(column.buffers()[1], dtype, len(column), offset))


def unchunked(column: pa.ChunkedArray) -> pa.Array:
    """A table's column as one array. Unlike `combine_chunks`, this does not copy a lone chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def column_of(values: Array) -> pa.Array:
    """A numeric column over an array. Unlike `pa.array`, this never imports pandas."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(_ARROW_TYPES[values.dtype], len(values), [None, buffer], 0)


def text_of(column: pa.Array) -> Text:
    """The views and heap of any text column. A null becomes empty."""
    if column.type != _STRING_VIEW or column.null_count or len(column.buffers()) > 3:
        column = column.cast(pa.large_string())
        column = _as_views(column.fill_null("") if column.null_count else column)
    if not len(column):
        return Text(frozen(np.zeros(0, np.uint64)), NO_BYTES)
    _, views, *heaps = column.buffers()
    heap = frozen(np.frombuffer(heaps[0], np.uint8)) if heaps and heaps[0] else NO_BYTES
    return Text(frozen(np.frombuffer(views, np.uint64, 2 * len(column), 16 * column.offset)), heap)


def _as_views(strings: pa.Array) -> pa.Array:
    if strings.get_total_buffer_size() > MAX_HEAP_BYTES:
        # A slice of a long column has offsets that no view can hold, however short it is.
        offsets, data = strings_of(strings)
        if offsets[-1] - offsets[0] > MAX_HEAP_BYTES:
            raise BadInput(
                "A column has over 2 GiB of text in rows that are worked on together. "
                "Lower `rows_per_shard`, or shorten its values."
            )
        strings = string_column(offsets - offsets[0], data[offsets[0] : offsets[-1]])
    return strings.cast(_STRING_VIEW)


def text_column(views: Array, heap: Array = NO_BYTES) -> pa.Array:
    buffers = [None, pa.py_buffer(views), pa.py_buffer(heap)]
    return pa.Array.from_buffers(_STRING_VIEW, len(views) // 2, buffers, 0)


def strings_of(column: pa.Array) -> tuple[Array, Array]:
    """The int64 offsets and the bytes of a text or binary column that has no nulls."""
    if column.type not in _LARGE_STRINGS:  # even a cast that changes nothing takes its time
        column = column.cast(pa.large_binary())
    if not len(column):
        return frozen(np.zeros(1, np.int64)), NO_BYTES
    _, offsets, data = column.buffers()
    return (
        frozen(np.frombuffer(offsets, np.int64, len(column) + 1, 8 * column.offset)),
        frozen(np.frombuffer(data, np.uint8)) if data else NO_BYTES,
    )


def string_column(offsets: Array, data: Array) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers, 0)


def is_list(column: pa.Array) -> bool:
    return isinstance(column, _LISTS)


def items_of(column: pa.Array) -> tuple[Array, pa.Array]:
    """A list column as int64 offsets from zero, and its items. A null list is an empty one."""
    if isinstance(column, pa.ListArray) and len(column) and not column.null_count:
        own = values_of(column.offsets)
        return np.subtract(own, own[0], dtype=np.int64), column.values[own[0] : own[-1]]
    lengths = column.value_lengths()
    offsets = np.zeros(len(column) + 1, np.int64)
    np.cumsum(values_of(lengths.fill_null(0) if lengths.null_count else lengths), out=offsets[1:])
    return offsets, column.flatten()


def list_column(offsets: Array, items: pa.Array) -> pa.Array:
    # Few of Arrow's list functions take views.
    items = items.cast(pa.string()) if items.type == _STRING_VIEW else items
    return pa.ListArray.from_arrays(column_of(offsets.astype(np.int32)), items)


def take(column: pa.Array, rows: Array) -> pa.Array:
    if column.type == _STRING_VIEW:
        views, heap = text_of(column)
        return text_column(views.reshape(-1, 2).take(rows, axis=0).ravel(), heap)
    if column.type.id in _NUMPY_TYPES and not column.null_count:
        return column_of(values_of(column).take(rows))
    return column.take(column_of(rows))


def fixed_list_column(matrix: Array) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(column_of(matrix.ravel()), matrix.shape[1])


def batch_of(matrices: Sequence[Array], schema: pa.Schema) -> pa.RecordBatch:
    """A batch from one matrix per field, whether that field is a number or a fixed-size list."""
    columns = [
        fixed_list_column(matrix) if pa.types.is_nested(field.type) else column_of(matrix.ravel())
        for matrix, field in zip(matrices, schema, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=schema)
