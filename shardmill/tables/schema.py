"""The features of a dataset, as the manifest lists them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, is_list, items_of, strings_of
from shardmill.tables.format import Features

# Each feature's name, type, and shape: [] for one value, [n] for n, and [null] for any number.
Schema = list[dict[str, Any]]
_TYPE_NAMES = {"float": "float32", "double": "float64"}


def schema_of(features: Features) -> Schema:
    """The schema of one batch of features."""
    schema = []
    for name, columns in features.items():
        first = columns[0]
        kind = str(first.type.value_type if is_list(first) else first.type)
        shape = [getattr(first.type, "list_size", None)] if is_list(first) else []
        if len(columns) > 1:
            shape = [sum(getattr(column.type, "list_size", 1) for column in columns)]
        schema.append({"name": name, "type": _TYPE_NAMES.get(kind, kind), "shape": shape})
    return schema


def arrow_schema(schema: Iterable[Mapping[str, Any]]) -> pa.Schema:
    """The Arrow schema in which features are read back."""
    fields = []
    for feature in schema:
        kind = pa.type_for_alias(feature["type"])
        for size in feature["shape"]:
            kind = pa.list_(kind, -1 if size is None else size)
        fields.append((feature["name"], kind))
    return pa.schema(fields)


def is_fixed_numbers(feature: Mapping[str, Any]) -> bool:
    """Whether a feature has the same count of numbers in every row."""
    return feature["type"] not in ("string", "binary") and None not in feature["shape"]


def variable_bytes(features: Features) -> Array | None:
    """What each row's text and varying lists take in memory, or None if rows have neither."""
    sizes = [_variable_bytes(column) for columns in features.values() for column in columns]
    found = [each for each in sizes if each is not None]
    return np.sum(found, axis=0) if found else None


def _variable_bytes(column: pa.Array) -> Array | None:
    if pa.types.is_primitive(column.type):
        return None
    if not is_list(column):
        return np.diff(strings_of(column)[0])
    if pa.types.is_fixed_size_list(column.type) and pa.types.is_primitive(column.type.value_type):
        return None
    offsets, items = items_of(column)
    if pa.types.is_primitive(items.type):
        ends: Array = offsets * items.type.byte_width
    else:  # an item of text also has an offset
        ends = strings_of(items)[0][offsets] + 4 * offsets
    return np.diff(ends)
