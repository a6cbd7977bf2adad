"""The fields of structs as columns with dotted names, also through lists of structs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


class Leaf(NamedTuple):
    """A column that holds no struct: the field names that lead to it, and its type."""

    path: tuple[str, ...]
    type: pa.DataType

    @property
    def name(self) -> str:
        return ".".join(self.path)


def leaves(fields: Iterable[pa.Field]) -> Iterator[Leaf]:
    """The columns of a schema, with each struct replaced by its fields."""
    for field in fields:
        for leaf in _leaves_below(field.type):
            yield Leaf((field.name, *leaf.path), leaf.type)


def values_at(column: pa.Array, path: Sequence[str]) -> pa.Array:
    """A field of a column of structs. Of lists of structs, it is a list with an item for each."""
    if not path:
        return column
    if pa.types.is_struct(column.type):
        # Unlike `field`, `flatten` passes the struct's own nulls down.
        return values_at(column.flatten()[column.type.get_field_index(path[0])], path[1:])
    lengths = column.value_lengths().fill_null(0).to_numpy()
    offsets = pa.array(np.r_[0, np.cumsum(lengths)], pa.int32())
    items = values_at(column.flatten(), path)
    return pa.ListArray.from_arrays(offsets, items, mask=column.is_null())


def _leaves_below(kind: pa.DataType) -> list[Leaf]:
    if pa.types.is_struct(kind) and kind.num_fields:
        return list(leaves(kind))
    if isinstance(kind, _LISTS) and (inner := _leaves_below(kind.value_type))[0].path:
        return [Leaf(leaf.path, pa.list_(leaf.type)) for leaf in inner]
    return [Leaf((), kind)]
