"""A group's Arrow columns as the NumPy arrays of each of its steps."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.dataset.loading.reading import Group
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.tables.numpy_arrays import array_of

VALUES, OFFSETS, LENGTHS = "__values", "__offsets", "__lengths"
Batch = dict[str, Array]
# Gives one feature's arrays for rows `start` to `stop` - 1 of a group.
Cut = Callable[[int, int], Batch]
ArrayForm = Callable[[str, pa.Array], Cut]


def batches_of(group: Group, form: ArrayForm) -> Iterator[Batch]:
    """The batch of each step in a group."""
    cuts = list(map(form, group.rows.schema.names, group.rows.columns))
    for start, stop in pairwise(group.edges):
        batch: Batch = {}
        for cut in cuts:
            batch |= cut(start, stop)
        yield batch


def jagged(name: str, column: pa.Array) -> Cut:
    """Lists of varying length as their values, and the offsets at which rows start."""
    if not (lists := _lists_in(column)):
        return whole(name, _array(column))
    return values_and_offsets(name, *lists)


def padded(paddings: Mapping[str, int], name: str, column: pa.Array) -> Cut:
    """Lists of varying length as a matrix as wide as the batch's longest, and their lengths."""
    if not (lists := _lists_in(column)):
        return whole(name, _array(column))
    offsets, values = lists
    padding = "" if values.dtype.kind == "T" else paddings.get(name, 0)

    def cut(start: int, stop: int) -> Batch:
        lengths = np.diff(offsets[start : stop + 1])
        is_real = np.arange(lengths.max(initial=0)) < lengths[:, None]
        matrix = np.full(is_real.shape, padding, values.dtype)
        matrix[is_real] = values[offsets[start] : offsets[stop]]
        return {name: matrix, name + LENGTHS: lengths}

    return cut


def one_array(name: str, column: pa.Array) -> Cut:
    """Any feature as a single array, which is how `Dataset.batches` gives it."""
    return whole(name, array_of(column))


def whole(name: str, values: Array) -> Cut:
    """A feature that is one array."""
    return lambda start, stop: {name: values[start:stop]}


def values_and_offsets(name: str, offsets: Array, values: Array) -> Cut:
    """A feature that is two arrays."""
    return lambda start, stop: {
        name + VALUES: values[offsets[start] : offsets[stop]],
        name + OFFSETS: offsets[start : stop + 1] - offsets[start],
    }


def varies(feature: Mapping[str, Any]) -> bool:
    """Whether a feature comes as lists of varying length. Bytes are a list of uint8."""
    return None in feature["shape"] or feature["type"] == "binary"


def _lists_in(column: pa.Array) -> tuple[Array, Array] | None:
    if column.type == pa.binary():
        offsets, data = buffers.strings_of(column)
        return offsets, data.copy()
    if pa.types.is_list(column.type):
        offsets, items = buffers.items_of(column)
        return offsets, _array(items)
    return None


def _array(column: pa.Array) -> Array:
    """A writable array over a column that nothing else uses."""
    if isinstance(column, pa.FixedSizeListArray):
        return _array(column.flatten()).reshape(len(column), column.type.list_size)
    if column.type == pa.string():
        return np.array(column.to_pylist(), np.dtypes.StringDType())
    if column.type == pa.bool_():  # Arrow packs these into bits
        return np.array(buffers.values_of(column))
    dtype = buffers.numpy_type(column.type)
    if not len(column) or not (content := column.buffers()[1]).is_mutable:
        return np.array(buffers.values_of(column), dtype)
    return np.frombuffer(content, dtype, len(column), column.offset * dtype.itemsize)
