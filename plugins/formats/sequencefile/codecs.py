"""Hadoop's compression codecs. Each decompresses one stream, and stops at a size limit."""

import bz2
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cramjam
import numpy as np
from isal import isal_zlib

from shardmill.plugins.formats.sequencefile.damage import Malformed
from shardmill.plugins.formats.sequencefile.writables import int32

PACKAGE = "org.apache.hadoop.io.compress."

# Hadoop's reader holds a Snappy or LZ4 chunk in a buffer of 256 KiB, before and after.
_CHUNK_BYTES = 128 << 10
_GZIP_WINDOW = 16 + zlib.MAX_WBITS


class OverLimit(Exception):
    """The error for a stream that holds more bytes than the caller allows."""


@dataclass(frozen=True)
class Codec:
    """One of Hadoop's compression codecs."""

    name: str
    java_class: str
    compress: Callable[[bytes], bytes]
    _decompress: Callable[[memoryview, int], Any]

    def decompress(self, stream: memoryview, max_bytes: int) -> memoryview:
        """The content of one whole stream, of at most `max_bytes`."""
        try:
            return memoryview(self._decompress(stream, max_bytes))
        except cramjam.OutputLimitExceededError:
            raise OverLimit from None
        except (cramjam.DecompressionError, isal_zlib.error, OSError) as error:  # type: ignore[misc]
            raise Malformed(f"the {self.name} stream is damaged ({error})") from None


def _whole_stream(new_decoder: Callable[[], Any], stream: memoryview, max_bytes: int) -> Any:
    decoder = new_decoder()
    content = decoder.decompress(stream, max_bytes + 1)
    if len(content) > max_bytes:
        raise OverLimit
    if not decoder.eof or decoder.unused_data:
        raise Malformed("a compressed stream does not end where its length says")
    return content


def _decompress_zstd(stream: memoryview, max_bytes: int) -> Any:
    return cramjam.zstd.decompress(stream, max_output_size=max_bytes)


def _compress_groups(compress: Callable[[bytes], Any], content: bytes) -> bytes:
    pieces = []
    for start in range(0, len(content), _CHUNK_BYTES):
        plain = content[start : start + _CHUNK_BYTES]
        chunk = bytes(compress(plain))
        pieces += [int32(len(plain)), int32(len(chunk)), chunk]
    return b"".join(pieces) or int32(0)


def _decompress_groups(
    decompress_into: Callable[[memoryview, Any], int], stream: memoryview, max_bytes: int
) -> Any:
    """Hadoop's own framing: groups of (plain size, chunks), with chunks of (size, raw block)."""

    def size_at(at: int) -> int:
        if at + 4 > len(stream):
            raise Malformed("a compressed stream ends inside a group")
        return int.from_bytes(stream[at : at + 4], "big")

    groups = []
    at = 0
    while at < len(stream):
        missing, at = size_at(at), at + 4
        if (max_bytes := max_bytes - missing) < 0:
            raise OverLimit
        if not missing:
            continue
        if missing > 255 * (len(stream) - at):  # more than either codec can expand to
            raise Malformed("a compressed group claims more bytes than it can hold")
        groups.append(group := np.empty(missing, np.uint8))
        while missing:
            size, at = size_at(at), at + 4
            if not 0 < size <= len(stream) - at:
                raise Malformed("a compressed chunk does not fit its stream")
            missing -= decompress_into(stream[at : at + size], group[len(group) - missing :])
            at += size
    return groups[0] if len(groups) == 1 else b"".join(group.data for group in groups)


def _lz4_into(chunk: memoryview, out: Any) -> int:
    # With `output_len`, the block is taken as raw: no size is expected in front of it.
    return int(cramjam.lz4.decompress_block_into(chunk, out, output_len=len(out)))


# ISA-L inflates about twice as fast as zlib.
CODECS = {
    codec.name: codec
    for codec in (
        Codec(
            "zlib",
            PACKAGE + "DefaultCodec",
            zlib.compress,
            partial(_whole_stream, isal_zlib.decompressobj),
        ),
        Codec(
            "gzip",
            PACKAGE + "GzipCodec",
            partial(zlib.compress, wbits=_GZIP_WINDOW),
            partial(_whole_stream, partial(isal_zlib.decompressobj, _GZIP_WINDOW)),
        ),
        Codec(
            "bzip2",
            PACKAGE + "BZip2Codec",
            bz2.compress,
            partial(_whole_stream, bz2.BZ2Decompressor),
        ),
        Codec(
            "snappy",
            PACKAGE + "SnappyCodec",
            partial(_compress_groups, cramjam.snappy.compress_raw),
            partial(_decompress_groups, cramjam.snappy.decompress_raw_into),
        ),
        Codec(
            "lz4",
            PACKAGE + "Lz4Codec",
            partial(_compress_groups, partial(cramjam.lz4.compress_block, store_size=False)),
            partial(_decompress_groups, _lz4_into),
        ),
        Codec(
            "zstd",
            PACKAGE + "ZStandardCodec",
            lambda content: bytes(cramjam.zstd.compress(content, level=3)),
            _decompress_zstd,
        ),
    )
}
CODEC_OF_CLASS = {codec.java_class: codec for codec in CODECS.values()} | {
    PACKAGE + "DeflateCodec": CODECS["zlib"]
}
