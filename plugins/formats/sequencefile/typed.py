"""The keys or values of a batch as one Arrow column, of the type that their Java class has."""

import base64
import io
import json
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.buffers import Array, strings_of
from shardmill.plugins.formats.sequencefile.damage import Malformed
from shardmill.plugins.formats.sequencefile.writables import (
    BYTES,
    NULL,
    PACKAGE,
    TEXT,
    Writable,
    read_exactly,
    read_length,
)

# The classes of one width, by their `struct` formats.
_FIXED = {
    "BooleanWritable": ">?",
    "ByteWritable": ">b",
    "ShortWritable": ">h",
    "IntWritable": ">i",
    "LongWritable": ">q",
    "FloatWritable": ">f",
    "DoubleWritable": ">d",
}
_VARIABLE = ("VIntWritable", "VLongWritable")
_MAP = "MapWritable"
_HBASE_BYTES = "org.apache.hadoop.hbase.io.ImmutableBytesWritable"
# The ids that a MapWritable gives some classes without listing them.
_IDS_IN_MAPS = {
    -126: "BooleanWritable",
    -125: BYTES.name,
    -124: "FloatWritable",
    -123: "IntWritable",
    -122: "LongWritable",
    -121: _MAP,
    -119: NULL.name,
    -116: TEXT.name,
    -114: "VIntWritable",
    -113: "VLongWritable",
}


class Typed(NamedTuple):
    """A column, and by index why some payloads are not of its class. Those hold any value."""

    column: pa.Array
    bad: dict[int, str]


def has_type(kind: Writable) -> bool:
    """Whether a class has a type of its own. Any other comes as its serialised bytes."""
    return is_structured(kind) or kind in (TEXT, BYTES, NULL) or kind.java_class == _HBASE_BYTES


def is_structured(kind: Writable) -> bool:
    """Whether a class holds a number, a boolean or a map, whose bytes are of no use as they are."""
    return kind.name in (*_FIXED, *_VARIABLE, _MAP)


def typed_column(kind: Writable, payloads: pa.Array, *, as_text: bool = True) -> Typed:
    """Decode payloads. Text becomes strings, or without `as_text`, stays bytes."""
    payloads = payloads.cast(pa.large_binary())
    if kind.name in _FIXED:
        return _fixed(kind, payloads)
    if kind.name in _VARIABLE:
        return _variable(kind, payloads)
    if kind.name == _MAP:
        return _one_by_one(payloads, _map_as_json, pa.string())
    if kind.java_class == _HBASE_BYTES:
        return _one_by_one(payloads, _without_length, pa.binary())
    if kind != TEXT or not as_text:
        return Typed(payloads.cast(pa.binary()), {})
    try:
        return Typed(payloads.cast(pa.string()), {})
    except pa.ArrowInvalid:
        return _one_by_one(payloads, _text, pa.string())


def _fixed(kind: Writable, payloads: pa.Array) -> Typed:
    dtype = np.dtype(_FIXED[kind.name])
    offsets, data = strings_of(payloads)
    fits = np.diff(offsets) == dtype.itemsize
    if not fits.all():
        blank = pa.scalar(bytes(dtype.itemsize), payloads.type)
        offsets, data = strings_of(pc.if_else(fits, payloads, blank))
    numbers = data[offsets[0] : offsets[-1]].view(dtype)
    is_narrow = dtype.kind == "i" and dtype.itemsize < 4
    native = numbers.astype(np.int32 if is_narrow else dtype.newbyteorder("="))
    return Typed(pa.array(native), _misfits(kind, fits))


def _variable(kind: Writable, payloads: pa.Array) -> Typed:
    """Hadoop's vint: from -112 up the first byte is the value, else it gives a sign and a width."""
    offsets, data = strings_of(payloads)
    starts, padded = offsets[:-1], np.r_[data[: offsets[-1]], np.zeros(9, np.uint8)]
    first = padded[starts].view(np.int8).astype(np.int64)
    widths = np.where(first < -120, -120 - first, (-112 - first).clip(min=0))
    numbers = np.where(widths, 0, first)
    for place in range(1, widths.max(initial=0) + 1):
        numbers = np.where(place <= widths, numbers << 8 | padded[starts + place], numbers)
    numbers = np.where(first < -120, ~numbers, numbers)
    return Typed(pa.array(numbers), _misfits(kind, np.diff(offsets) == widths + 1))


def _misfits(kind: Writable, fits: Array) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(~fits).tolist(), f"has the wrong length for {kind.name}")


def _one_by_one(payloads: pa.Array, decode: Callable[[bytes], Any], kind: pa.DataType) -> Typed:
    items, bad = [], {}
    for index, payload in enumerate(payloads.to_pylist()):
        try:
            items.append(decode(payload))
        except Malformed as problem:
            items.append("")
            bad[index] = str(problem)
    return Typed(pa.array(items, kind), bad)


def _text(payload: bytes) -> str:
    try:
        return payload.decode()
    except UnicodeDecodeError:
        raise Malformed("is not UTF-8; --text-as bytes keeps Text as it is") from None


def _without_length(payload: bytes) -> bytes:
    if len(payload) != 4 + int.from_bytes(payload[:4], "big"):
        raise Malformed("has the wrong length for ImmutableBytesWritable")
    return payload[4:]


def _map_as_json(payload: bytes) -> str:
    file = io.BytesIO(payload)
    try:
        text = json.dumps(_read_map(file), ensure_ascii=False, sort_keys=True)
    except (EOFError, RecursionError, TypeError, UnicodeDecodeError):
        text = ""
    if not text or file.read(1):
        raise Malformed("is a damaged MapWritable, or has maps as keys")
    return text


def _read_map(file: BinaryIO) -> dict[str, Any]:
    """The classes that have no fixed id, a count, then each key and value after its class's id."""
    names = dict(_IDS_IN_MAPS)
    for _ in range(_number(file, ">b")):
        class_id = _number(file, ">b")
        names[class_id] = read_exactly(file, _number(file, ">H")).decode().removeprefix(PACKAGE)
    entries = {}
    for _ in range(_number(file, ">i")):
        key, value = (_read_item(file, names.get(_number(file, ">b"), "")) for _ in range(2))
        if isinstance(key, dict):
            raise TypeError
        entries[key if isinstance(key, str) else json.dumps(key)] = value
    return entries


def _read_item(file: BinaryIO, name: str) -> Any:
    if name in _FIXED:
        return _number(file, _FIXED[name])
    if name in _VARIABLE:
        first = _number(file, ">b")
        if first >= -112:
            return first
        size = int.from_bytes(read_exactly(file, (-113 - first) % 8 + 1), "big")
        return ~size if first < -120 else size
    if name == TEXT.name:
        return read_exactly(file, read_length(file)).decode()
    if name == BYTES.name:
        return base64.b64encode(read_exactly(file, _number(file, ">I"))).decode()
    if name == _MAP:
        return _read_map(file)
    if name != NULL.name:
        raise Malformed(f"is a MapWritable that holds {name[:200] or 'a class'} of no known type")
    return None


def _number(file: BinaryIO, layout: str) -> Any:
    return struct.unpack(layout, read_exactly(file, struct.calcsize(layout)))[0]
