"""A file that a task writes."""

import io
import os
from collections import deque
from contextlib import suppress
from typing import Any

from shardmill.core.blocks import BlockRecorder
from shardmill.core.manifest import checksum_of, checksum_text, new_checksum

RELEASE_BYTES = 32 << 20
# The latest large files, whose last pages were still on their way to disk when they closed.
_closed_lately: deque[str] = deque(maxlen=2)


class OutputFile(io.BufferedWriter):
    """Sums its bytes on their way out. Set `rows` before it closes."""

    def __init__(self, path: str, stays_cached: bool = True) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.rows: int | None = None
        # Set by the writer of a format that has blocks.
        self.blocks: BlockRecorder | None = None
        self._path = path
        self._checksum = new_checksum()
        self._rewritten = False
        self._releases = not stays_cached and hasattr(os, "posix_fadvise")
        self._cached = 0

    def write(self, content: Any, /) -> int:
        self._checksum.update(content)
        if self.blocks:
            self.blocks.add(content)
        written = super().write(content)
        self._cached += written
        if self._cached >= RELEASE_BYTES and self._releases:
            _release(self._path)
            self._cached = 0
        return written

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._rewritten = True
        return super().seek(offset, whence)

    def close(self) -> None:
        if not self.closed and self._releases and self.tell() >= RELEASE_BYTES:
            for path in (*_closed_lately.copy(), self._path):
                _release(path)
            _closed_lately.append(self._path)
        super().close()

    def checksum(self) -> str:
        return checksum_of(self._path) if self._rewritten else checksum_text(self._checksum)


def _release(path: str) -> None:
    """Send pages to disk, and free those that are there. Cached, they would push out the input."""
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
