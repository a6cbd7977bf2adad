"""A text file's bytes as UTF-8, whether it is stored plain, compressed or in another encoding."""

import codecs
import lzma
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from isal import igzip, isal_zlib

from shardmill.core.table import MAX_ROW_BYTES
from shardmill.errors import BadInput, explaining_damage
from shardmill.kernels.buffers import Array, allocate
from shardmill.kernels.delimited import PADDING
from shardmill.plugins.formats.binary import MAGIC_BYTES, refuse_binary, refuse_known_binary
from shardmill.storage import spool, store
from shardmill.storage.store import FileRef

COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    # A skippable frame (RFC 8878, 3.1.2), with which `pzstd` starts a file.
    **{bytes([first]) + b"\x2a\x4d\x18": "zstd" for first in range(0x50, 0x60)},
    b"\x04\x22\x4d\x18": "lz4",
    b"\xfd7zXZ\x00": "xz",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
_MAGICS = tuple(COMPRESSIONS)
# What the decompressors raise for bad content, besides Arrow's bare OSError.
DAMAGE: tuple[Any, ...] = (EOFError, igzip.BadGzipFile, isal_zlib.error, lzma.LZMAError)
CHUNK_BYTES = 4 << 20

Chunk = tuple[Array, int]
Stream = tuple[int, Any]

# A compressed stream cannot seek, so the next shard takes it up where the last one left it.
_parked: list[tuple["TextSource", Stream]] = []
_parked_lock = threading.Lock()
MAX_PARKED = 16


def compression_of(head: bytes) -> str | None:
    """The compression of a file that begins with these bytes."""
    if not head.startswith(_MAGICS):
        return None
    return next((name for magic, name in COMPRESSIONS.items() if head.startswith(magic)))


def decompressed(uri: str) -> Any:
    """A file's content as an Arrow stream, whether or not it is compressed."""
    raw = pa.OSFile(os.fsencode(uri)) if store.is_local(uri) else store.open_read(uri)
    compression = compression_of(raw.read(10))
    raw.seek(0)
    if compression == "gzip":  # Arrow refuses the zeros that pad a file to a block size
        return pa.PythonFile(igzip.open(raw), "r")  # type: ignore[no-untyped-call]
    if compression == "xz":
        return pa.PythonFile(lzma.LZMAFile(raw), "r")
    return pa.input_stream(raw, compression=compression)


def _keeping(kept: spool.Spool | None, name: Hashable, start: int, chunk: Chunk) -> Chunk:
    if kept:
        kept.add(name, start, chunk[0][: chunk[1]].data)
    return chunk


def _read_kept(read_into: Callable[[memoryview], None], size: int) -> Chunk:
    read_into((data := allocate(size + PADDING, np.uint8)).data)
    return data, size


class TextSource:
    """A text file, read by ranges of its UTF-8 bytes."""

    def __init__(self, file: FileRef, encoding: str) -> None:
        self.file = file
        try:
            self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise BadInput(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
        buffer = bytearray(MAGIC_BYTES)
        magic = bytes(buffer[: store.read_into(file.uri, 0, memoryview(buffer))])
        refuse_known_binary(file.uri, magic)
        self.compression = compression_of(magic)

    def head(self, size: int) -> bytes:
        """The first bytes of the text."""
        data, filled = next(self.chunks([(0, size)]))()
        refuse_binary(self.file.uri, head := data[:filled].tobytes())
        return head

    def whole_lines(self) -> Iterator[bytes]:
        """All of the text, in runs of whole lines. A line past the limit for a row is cut."""
        rest = b""
        for read in self.chunks((at, at + CHUNK_BYTES) for at in count(0, CHUNK_BYTES)):
            data, size = read()
            lines, _, rest = (rest[-MAX_ROW_BYTES:] + data[:size].tobytes()).rpartition(b"\n")
            yield lines.removeprefix(codecs.BOM_UTF8)
        yield rest.removeprefix(codecs.BOM_UTF8)

    @property
    def is_seekable(self) -> bool:
        """Whether the text's bytes are the file's own."""
        return not self.compression and self.encoding == "utf-8"

    def chunks(
        self, ranges: Iterable[tuple[int, int]], *, keeps: bool = False
    ) -> Iterator[Callable[[], Chunk]]:
        """A call per range, up to the end of the text, that gives a padded buffer and its fill.

        Ranges ascend. A plain file is read in the call, and so in parallel. So is any other, once
        a pass that `keeps` its text has put that in the run's spool.
        """
        if self.is_seekable:
            for start, end in ranges:
                if start and start >= self.file.size:
                    return
                yield partial(self._read_range, start, min(end, self.file.size))
            return
        kept, name = spool.current.get(), (self.file, self.encoding)
        for start, end in ranges:
            if kept and (read_into := kept.reader(name, start, end)):
                yield partial(_read_kept, read_into, end - start)
                continue
            chunk = self._read_stream(start, end)
            yield partial(_keeping, kept if keeps else None, name, start, chunk)
            if chunk[1] < end - start:
                return

    def _read_range(self, start: int, end: int) -> Chunk:
        data = allocate(end - start + PADDING, np.uint8)
        return data, store.read_into(self.file.uri, start, data[: end - start].data)

    def _read_stream(self, start: int, end: int) -> Chunk:
        position, stream = self._take_stream(start)
        data = allocate(end - start + PADDING, np.uint8)
        with self._explaining_damage():
            while position < start and (
                skipped := stream.read_buffer(min(start - position, 1 << 22))
            ):
                position += len(skipped)
            filled = 0
            while filled < end - start and (read := stream.readinto(data[filled : end - start])):
                filled += read
        if filled == end - start:
            with _parked_lock:
                _parked.append((self, (end, stream)))
                del _parked[:-MAX_PARKED]
        return data, filled

    def _take_stream(self, start: int) -> Stream:
        with _parked_lock:
            behind = [
                (stream[0], index)
                for index, (source, stream) in enumerate(_parked)
                if (source.file, source.encoding) == (self.file, self.encoding)
                and stream[0] <= start
            ]
            if behind:
                return _parked.pop(max(behind)[1])[1]
        return 0, pa.transcoding_input_stream(decompressed(self.file.uri), self.encoding, "utf-8")

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        uri = self.file.uri
        with (
            explaining_damage(f"{uri} cannot be decoded", "Check `encoding`", UnicodeError),
            explaining_damage(f"{uri} is cut short or damaged", "Fetch it again", *DAMAGE),
        ):
            yield
