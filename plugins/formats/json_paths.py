"""Nested values of a JSON object, by dotted name."""

from collections.abc import Iterable, Iterator
from typing import Any

MAX_DEPTH = 32
# An object with more keys than this is a map from ids to values, rather than a set of columns.
MAX_NESTED_NAMES = 1000
ABSENT_VALUE = object()


def value_at(value: Any, name: str) -> Any:
    """The value with a dotted name, or `ABSENT_VALUE`. A key that has dots itself comes first.

    Through a list of objects it is a flat list, with None for each object that lacks it.
    """
    if isinstance(value, list):
        found = [value_at(item, name) if isinstance(item, dict) else None for item in value]
        lists = (each if isinstance(each, list) else [each] for each in found)
        items = [None if item is ABSENT_VALUE else item for each in lists for item in each]
        return ABSENT_VALUE if all(each is ABSENT_VALUE for each in found) else items
    if not isinstance(value, dict):
        return ABSENT_VALUE
    if name in value:
        return value[name]
    dot = -1
    while (dot := name.find(".", dot + 1)) >= 0:
        if (found := value_at(value.get(name[:dot]), name[dot + 1 :])) is not ABSENT_VALUE:
            return found
    return ABSENT_VALUE


def column_names(records: Iterable[dict[str, Any]]) -> list[str]:
    """The keys of some records, with dotted names in place of each that holds objects."""
    by_key: dict[str, dict[str, bool]] = {}
    for record in records:
        for key, value in record.items():
            leaves = by_key.setdefault(key, {})
            for name, has_value in _leaves(key, value, MAX_DEPTH):
                leaves[name] = has_value or leaves.get(name, False)
    names = []
    for key, leaves in by_key.items():
        if len(leaves) > MAX_NESTED_NAMES:
            names.append(key)
            continue
        # A null or an empty list may stand where other rows have an object.
        names += [
            name
            for name, has_value in leaves.items()
            if has_value or not any(other.startswith(f"{name}.") for other in leaves)
        ]
    return list(dict.fromkeys(names))


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, bool]]:
    if depth and value and isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(f"{name}.{key}", inner, depth - 1)
    elif depth and isinstance(value, list) and dict in map(type, value):
        for item in value:
            yield from _leaves(name, item, depth - 1)
    else:
        yield name, value not in (None, [], {})
