"""Hadoop's serialisation of keys and values."""

import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from shardmill.kernels.sequencefile import INT_PREFIX, UNFRAMED, VINT_PREFIX
from shardmill.plugins.formats.sequencefile.damage import Malformed

PACKAGE = "org.apache.hadoop.io."


@dataclass(frozen=True)
class Writable:
    """A Java class. `framing` is a prefix kind or a width; `number` is a `struct` format."""

    java_class: str
    framing: int = UNFRAMED
    number: str | None = None

    @property
    def name(self) -> str:
        """The class's name, without Hadoop's package."""
        return self.java_class.removeprefix(PACKAGE)

    def decode(self, payloads: list[bytes]) -> list[Any]:
        """The Python values of some payloads."""
        if self.number:
            return [value for (value,) in struct.iter_unpack(self.number, b"".join(payloads))]
        return [None] * len(payloads) if self == NULL else payloads

    def encode(self, value: Any) -> bytes:
        """A value as Hadoop serialises it."""
        if self.number:
            return struct.pack(self.number, value)
        if self == NULL:
            if value is not None:
                raise TypeError("only None fits")
            return b""
        payload = value.encode() if isinstance(value, str) else memoryview(value).tobytes()
        if self.framing == VINT_PREFIX:
            return encode_length(len(payload)) + payload
        return int32(len(payload)) + payload if self.framing == INT_PREFIX else payload


TEXT = Writable(PACKAGE + "Text", VINT_PREFIX)
BYTES = Writable(PACKAGE + "BytesWritable", INT_PREFIX)
NULL = Writable(PACKAGE + "NullWritable", 0)
KNOWN = {
    writable.java_class: writable
    for writable in (
        TEXT,
        BYTES,
        NULL,
        Writable(PACKAGE + "IntWritable", 4, ">i"),
        Writable(PACKAGE + "LongWritable", 8, ">q"),
        Writable(PACKAGE + "FloatWritable", 4, ">f"),
    )
}


def writable(java_class: str) -> Writable:
    """The Writable for a class. One that we do not know is plain bytes."""
    return KNOWN.get(java_class) or Writable(java_class)


def int32(value: int) -> bytes:
    """A number as Java writes an int."""
    return value.to_bytes(4, "big", signed=True)


def encode_length(length: int) -> bytes:
    """Hadoop's vint: a small value is its own byte, and a larger one follows its width."""
    if length < 128:
        return bytes([length])
    width = (length.bit_length() + 7) // 8
    return bytes([0x90 - width]) + length.to_bytes(width, "big")


def read_length(file: BinaryIO) -> int:
    """Read what `encode_length` wrote."""
    first = read_exactly(file, 1)[0]
    if first < 128:
        return first
    if not 1 <= 0x90 - first <= 4:
        raise Malformed("a length is negative or wider than 32 bits")
    return int.from_bytes(read_exactly(file, 0x90 - first), "big")


def read_exactly(file: BinaryIO, size: int) -> bytes:
    """Read `size` bytes, or raise `EOFError`."""
    content = file.read(size)
    if len(content) < size:
        raise EOFError
    return content
