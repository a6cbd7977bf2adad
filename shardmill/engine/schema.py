"""The features of a dataset, as the manifest lists them."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from shardmill.engine.format import Features
from shardmill.kernels.buffers import is_list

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
