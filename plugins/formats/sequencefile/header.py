"""The header: `SEQ`, version, two classes, two flags, codec, metadata and the sync marker."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.codecs import CODEC_OF_CLASS, CODECS, Codec
from shardmill.plugins.formats.sequencefile.damage import Damage, Malformed, OnDamage
from shardmill.plugins.formats.sequencefile.writables import (
    TEXT,
    Writable,
    int32,
    read_exactly,
    read_length,
    writable,
)
from shardmill.storage import store

Compression = Literal["plain", "record", "block"]

MAGIC = b"SEQ"
VERSION = 6
MAX_HEADER_BYTES = 1 << 20
_LAYOUT_OF_FLAGS: dict[bytes, Compression] = {b"\0\0": "plain", b"\1\0": "record", b"\1\1": "block"}


@dataclass(frozen=True)
class Header:
    """What a file says of itself. `size` is the offset of its first record."""

    key: Writable
    value: Writable
    layout: Compression
    codec: Codec | None
    metadata: Mapping[str, str]
    marker: bytes
    size: int = 0

    @property
    def sync(self) -> bytes:
        """The bytes that mark a place from which reading can resume."""
        return int32(-1) + self.marker

    def encode(self) -> bytes:
        """The header's bytes."""
        return b"".join(
            [
                MAGIC,
                bytes([VERSION]),
                TEXT.encode(self.key.java_class),
                TEXT.encode(self.value.java_class),
                bytes([self.layout != "plain", self.layout == "block"]),
                TEXT.encode(self.codec.java_class) if self.codec else b"",
                int32(len(self.metadata)),
                *(TEXT.encode(text) for pair in sorted(self.metadata.items()) for text in pair),
                self.marker,
            ]
        )


def read_header(uri: str) -> Header:
    """A file's header. Damage raises `BadInput`."""
    try:
        return _parse(uri)
    except _Unreadable as unreadable:
        raise BadInput(f"{unreadable.damage}. Check the file, or leave it out.") from None


def read_header_or_skip(uri: str, on_damage: OnDamage) -> Header | None:
    """A file's header, or None if it is damaged. A version or codec that we lack still raises."""
    try:
        return _parse(uri)
    except _Unreadable as unreadable:
        on_damage(unreadable.damage)
        return None


class _Unreadable(Exception):
    """A damaged header, which loses the whole file."""

    def __init__(self, uri: str, offset: int, problem: str) -> None:
        self.damage = Damage(uri, offset, problem, store.stat(uri).size)


def _parse(uri: str) -> Header:
    with store.open_read(uri) as file:
        head = file.read(MAX_HEADER_BYTES)
    if not head:
        raise _Unreadable(uri, 0, "the file is empty, without even a SequenceFile's header")
    if not MAGIC.startswith(head[:3]):
        raise _Unreadable(uri, 0, f"a SequenceFile starts with {MAGIC!r}, not with {head[:3]!r}")
    content = io.BytesIO(head)

    def string() -> str:
        return read_exactly(content, read_length(content)).decode(errors="replace")

    try:
        if (version := read_exactly(content, 4)[3]) != VERSION:
            raise BadInput(
                f"{uri}, byte 3: SequenceFile version {version} is not supported, only {VERSION}. "
                "Write the file again with a current Hadoop."
            )
        key, value = writable(string()), writable(string())
        if not (layout := _LAYOUT_OF_FLAGS.get(read_exactly(content, 2))):
            raise Malformed("the compression flags are damaged")
        codec_at = content.tell()
        codec = None
        if layout != "plain" and not (codec := CODEC_OF_CLASS.get(codec_class := string())):
            raise BadInput(
                f"{uri}, byte {codec_at}: the codec {codec_class[:200]!r} is not supported. "
                f"Write the file again with one of {', '.join(CODECS)}."
            )
        pairs = int.from_bytes(read_exactly(content, 4), "big")
        metadata = {string(): string() for _ in range(pairs)}
        marker = read_exactly(content, 16)
    except Malformed as problem:
        raise _Unreadable(uri, content.tell(), f"in the header, {problem}") from None
    except EOFError:
        cut = len(head) < MAX_HEADER_BYTES
        reason = "the file ends inside its header" if cut else "the header is longer than 1 MiB"
        raise _Unreadable(uri, len(head), reason) from None
    return Header(key, value, layout, codec, metadata, marker, content.tell())
