"""A run's copy of what it has decompressed, so that it does so only once.

The copy is one file with no name, which the system frees when the process ends, however it ends. It
only saves time: a range that it lacks is decompressed again.
"""

import errno
import os
import shutil
import tempfile
import threading
import weakref
from bisect import bisect_right, insort
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from shardmill.storage import store


class _NamelessFile:
    """A temporary file that closes when the last thread lets go of it, and so never under one."""

    def __init__(self, folder: str) -> None:
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self.fileno = file.fileno
        weakref.finalize(self, file.close)


class Spool:
    """Ranges of streams, up to `limit` bytes in all. Any thread may add or read one."""

    def __init__(self, folder: str, limit: int) -> None:
        self._folder, self._limit = folder, limit
        self._lock = threading.Lock()
        self._file: _NamelessFile | None = None
        self._size = 0
        # By stream: where each range starts in it, its size, and its offset in the file.
        self._ranges: dict[Hashable, list[tuple[int, int, int]]] = {}

    def add(self, stream: Hashable, start: int, content: memoryview) -> None:
        """Keep a range, if there is room for it."""
        with suppress(OSError):
            with self._lock:
                if not 0 < len(content) <= self._limit - self._size:
                    return
                file = self._file = self._file or _NamelessFile(self._folder)
                offset, self._size = self._size, self._size + len(content)
            if os.pwrite(file.fileno(), content, offset) == len(content):
                with self._lock:
                    insort(self._ranges.setdefault(stream, []), (start, len(content), offset))

    def reader(self, stream: Hashable, start: int, end: int) -> Callable[[memoryview], None] | None:
        """The call that fills a buffer with a range, if all of that has been kept."""
        with self._lock:
            file, ranges, pieces = self._file, self._ranges.get(stream, []), []
            while start < end:
                at = bisect_right(ranges, start, key=lambda each: each[0]) - 1
                if at < 0 or start >= ranges[at][0] + ranges[at][1]:
                    return None
                first, size, offset = ranges[at]
                pieces.append((offset + start - first, taken := min(first + size, end) - start))
                start += taken
        if not file:
            return None

        def read_into(buffer: memoryview) -> None:
            for offset, size in pieces:
                if os.preadv(file.fileno(), [buffer[:size]], offset) < size:
                    raise OSError(errno.EIO, "The copy of a decompressed input is cut short.")
                buffer = buffer[size:]

        return read_into

    def close(self) -> None:
        """Give up all ranges, and take no more."""
        with self._lock:
            self._limit, self._ranges, self._file = 0, {}, None


current: ContextVar[Spool | None] = ContextVar("spool", default=None)


@contextmanager
def spooling(out: str) -> Iterator[None]:
    """Give a block a spool on the disk of its output, unless it has one."""
    if current.get() or not store.is_local(out):
        yield
        return
    folder = next(str(each) for each in (Path(out), *Path(out).parents) if os.path.isdir(each))
    # Past what the system's cache holds, the disk would be no quicker than decompressing.
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    token = current.set(
        spool := Spool(folder, min(memory // 2, shutil.disk_usage(folder).free // 4))
    )
    try:
        yield
    finally:
        current.reset(token)
        spool.close()
