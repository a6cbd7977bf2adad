"""The columns of JSON objects, taken from their text without making a Python object of any."""

from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from shardmill.errors import FastPathMiss
from shardmill.kernels import json_values
from shardmill.kernels.buffers import Array, allocate, frozen
from shardmill.kernels.json_values import OPEN_LIST, OPEN_OBJECT, UNUSUAL


def columns_of(
    data: Array, objects: Array, names: Collection[str], lists: Collection[str]
) -> dict[str, pa.Array]:
    """By name, the values of some objects as text, or as lists of text.

    A fault, deep nesting or a name through a list raises `FastPathMiss`, for Python's parser.
    """
    found = _members(data, objects, names)
    return {name: (_lists if name in lists else _texts)(data, found[name]) for name in names}


def _members(data: Array, objects: Array, names: Collection[str]) -> dict[str, Array]:
    """The spans of the values with some dotted names, by the rules of `value_at`."""
    below: dict[str, list[str]] = {}
    for head, rest in (pair for name in names for pair in _cuts(name)):
        below.setdefault(head, []).append(rest)
    keys = list(dict.fromkeys([*names, *below]))
    members = np.zeros((len(keys), len(objects), 2), np.int32)
    if json_values.find_members(data, objects, *_joined(keys), members) == UNUSUAL:
        raise FastPathMiss
    found = dict(zip(keys, members, strict=True))
    inner = {}
    for head, rests in below.items():
        starts = np.where(found[head][:, 1], data[found[head][:, 0]], 0)
        if np.any(starts == OPEN_LIST):
            raise FastPathMiss
        if np.any(is_object := starts == OPEN_OBJECT):
            inner[head] = _members(data, found[head] * is_object[:, None], rests)
    for name in names:
        for head, rest in _cuts(name):
            if head in inner:
                found[name] = np.where(found[name][:, 1:], found[name], inner[head][rest])
    return found


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    """What stands before and after each dot of a name."""
    return ((name[:at], name[at + 1 :]) for at, letter in enumerate(name) if letter == ".")


def _joined(keys: Iterable[str]) -> tuple[Array, Array]:
    encoded = [key.encode(errors="surrogatepass") for key in keys]
    return np.cumsum([0, *map(len, encoded)]), frozen(np.frombuffer(b"".join(encoded), np.uint8))


def _texts(data: Array, spans: Array) -> pa.Array:
    offsets, is_null = np.empty(len(spans) + 1, np.int32), np.empty(len(spans), np.bool_)
    content = allocate(_size(spans) + 8, np.uint8)
    if json_values.copy_texts(data, spans, offsets, is_null, content) == UNUSUAL:
        raise FastPathMiss
    buffers = [_validity(is_null), pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.string(), len(spans), buffers)


def _lists(data: Array, spans: Array) -> pa.Array:
    offsets, is_null = np.empty(len(spans) + 1, np.int32), np.empty(len(spans), np.bool_)
    # An item takes a byte, and so does what follows it in a list.
    items = np.empty((_size(spans) // 2 + len(spans), 2), np.int32)
    json_values.find_items(data, spans, offsets, is_null, items)
    buffers = [_validity(is_null), pa.py_buffer(offsets)]
    texts = _texts(data, items[: offsets[-1]])
    return pa.Array.from_buffers(pa.list_(pa.string()), len(spans), buffers, children=[texts])


def _size(spans: Array) -> int:
    return int((spans[:, 1] - spans[:, 0]).sum())


def _validity(is_null: Array) -> pa.Buffer:
    return pa.py_buffer(np.packbits(~is_null, bitorder="little"))
