"""A text file's bytes as UTF-8, whether it is stored plain, compressed or in another encoding."""

import codecs
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pyarrow as pa
from zlib_ng import gzip_ng, zlib_ng

from shardmill.core import store
from shardmill.core.errors import BadInput, explaining_damage
from shardmill.core.store import FileRef
from shardmill.core.table import MAX_ROW_BYTES
from shardmill.kernels.buffers import Array, allocate
from shardmill.kernels.delimited import PADDING

COMPRESSIONS = {
    b"\x1f\x8b": "gzip",
    b"\x28\xb5\x2f\xfd": "zstd",
    # A skippable frame (RFC 8878, 3.1.2), with which `pzstd` starts a file.
    **{bytes([first]) + b"\x2a\x4d\x18": "zstd" for first in range(0x50, 0x60)},
    b"\x04\x22\x4d\x18": "lz4",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
ARCHIVES = {b"PK\x03\x04": "a zip archive or Excel workbook", b"\xfd7zXZ": "compressed with xz"}
CHUNK_BYTES = 4 << 20

Chunk = tuple[Array, int]
Stream = tuple[int, Any]

# A compressed stream cannot seek, so the next shard takes it up where the last one left it.
_parked: list[tuple["TextSource", Stream]] = []
_parked_lock = threading.Lock()
MAX_PARKED = 16


class TextSource:
    """A text file, read by ranges of its UTF-8 bytes."""

    def __init__(self, file: FileRef, encoding: str) -> None:
        self.file = file
        try:
            self.encoding = codecs.lookup(encoding).name.removesuffix("-sig")
        except LookupError:
            raise BadInput(f"Unknown encoding {encoding!r}. Try utf-8, cp1252 or utf-16.") from None
        magic = bytearray(10)
        store.read_into(file.uri, 0, memoryview(magic))
        for start, kind in ARCHIVES.items():
            if magic.startswith(start):
                raise BadInput(f"{file.uri} is {kind}. Unpack it, or save it as CSV.")
        self.compression = next((c for m, c in COMPRESSIONS.items() if magic.startswith(m)), None)

    def head(self, size: int) -> bytes:
        """The first bytes of the text."""
        data, filled = next(self.chunks([(0, size)]))()
        return data[:filled].tobytes()

    def whole_lines(self) -> Iterator[bytes]:
        """All of the text, in runs of whole lines. A line past the limit for a row is cut."""
        rest = b""
        for read in self.chunks((at, at + CHUNK_BYTES) for at in count(0, CHUNK_BYTES)):
            data, size = read()
            lines, _, rest = (rest[-MAX_ROW_BYTES:] + data[:size].tobytes()).rpartition(b"\n")
            yield lines.removeprefix(codecs.BOM_UTF8)
        yield rest.removeprefix(codecs.BOM_UTF8)

    def chunks(self, ranges: Iterable[tuple[int, int]]) -> Iterator[Callable[[], Chunk]]:
        """A call per range, up to the end of the text, that gives a padded buffer and its fill.

        Ranges ascend. A plain file is read in the call, and so in parallel.
        """
        if not self.compression and self.encoding == "utf-8":
            for start, end in ranges:
                if start and start >= self.file.size:
                    return
                yield partial(self._read_range, start, min(end, self.file.size))
            return
        for start, end in ranges:
            chunk = self._read_stream(start, end)
            yield partial(tuple, chunk)  # type: ignore[misc]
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
        uri = self.file.uri
        raw = pa.OSFile(uri) if store.is_local(uri) else store.open_read(uri)
        if self.compression == "gzip":  # Arrow refuses the zeros that pad a file to a block size
            stream = pa.PythonFile(gzip_ng.open(raw), "r")  # type: ignore[no-untyped-call]
        else:
            stream = pa.input_stream(raw, compression=self.compression)
        return 0, pa.transcoding_input_stream(stream, self.encoding, "utf-8")

    @contextmanager
    def _explaining_damage(self) -> Iterator[None]:
        uri, kinds = self.file.uri, (EOFError, gzip_ng.BadGzipFile, zlib_ng.error)
        with (
            explaining_damage(f"{uri} cannot be decoded", "Check `encoding`", UnicodeError),
            explaining_damage(f"{uri} is cut short or damaged", "Fetch it again", *kinds),  # type: ignore[arg-type]
        ):
            yield
