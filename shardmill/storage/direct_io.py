"""Large files that pass by the page cache.

The system clears each page of its cache and then copies into it, which takes a seventh of the main
job's CPU time. The pages would also push out the input. Direct I/O does neither, but it needs
aligned buffers and waits for the disk, so each file has a thread that does the waiting.
"""

import io
import mmap
import os
import threading
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A multiple of any disk's block size.
ALIGNMENT = 4096
# The start of a file goes through the cache, so that small files need no buffer or thread.
CACHED_BYTES = 8 << 20
BUFFER_BYTES = 4 << 20
# The full buffers of all files that may wait for the disk.
MAX_WAITING = 8

Bytes = NDArray[np.uint8]
_room = threading.Semaphore(MAX_WAITING)
_spare: deque[Bytes] = deque(maxlen=MAX_WAITING)


class DirectFile(io.FileIO):
    """A new file that is written from start to end. After a seek, it is an ordinary file."""

    def __init__(self, path: str) -> None:
        self._tail: _Tail | None = None
        super().__init__(path, "w")
        self._left_to_cache: int | None = CACHED_BYTES

    def write(self, content: Any, /) -> int:
        if self._tail:
            return self._tail.add(np.frombuffer(content, np.uint8))
        if self._left_to_cache is None:
            return super().write(content)
        written = super().write(memoryview(content).cast("B")[: self._left_to_cache])
        self._left_to_cache -= written
        if not self._left_to_cache:
            self._left_to_cache = None
            if (descriptor := _open_direct(self.name, os.O_WRONLY)) is not None:
                self._tail = _Tail(descriptor, CACHED_BYTES)
        return written

    def tell(self) -> int:
        return self._tail.offset + self._tail.filled if self._tail else super().tell()

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._settle()
        return super().seek(offset, whence)

    def close(self) -> None:
        try:
            self._settle()
        finally:
            super().close()

    def _settle(self) -> None:
        """Wait for the disk, and write through the cache what does not fill a buffer."""
        tail, self._tail, self._left_to_cache = self._tail, None, None
        if tail:
            rest = tail.finish()
            super().seek(tail.offset)
            while len(rest):
                rest = rest[super().write(rest.data) :]


class _Tail:
    """The part of a file that is written directly, one whole buffer at a time."""

    def __init__(self, descriptor: int, offset: int) -> None:
        # Where the buffer that is being filled belongs.
        self.offset = offset
        self.filled = 0
        self._descriptor = descriptor
        self._buffer = _buffer()
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="shardmill-disk")
        self._writes: deque[Future[None]] = deque()

    def add(self, content: Bytes) -> int:
        """Take as many bytes as the buffer has room for, and give their number."""
        while self._writes and self._writes[0].done():
            self._writes[0].result()  # a failed write stays, so that `finish` fails too
            self._writes.popleft()
        taken = min(len(content), BUFFER_BYTES - self.filled)
        self._buffer[self.filled : self.filled + taken] = content[:taken]
        self.filled += taken
        if self.filled == BUFFER_BYTES:
            _room.acquire()
            self._writes.append(self._thread.submit(self._write, self._buffer, self.offset))
            self._buffer, self.offset, self.filled = _buffer(), self.offset + BUFFER_BYTES, 0
        return taken

    def finish(self) -> Bytes:
        """Wait for every write, and give the bytes that are left."""
        self._thread.shutdown()
        os.close(self._descriptor)
        for write in self._writes:
            write.result()
        return self._buffer[: self.filled]

    def _write(self, buffer: Bytes, offset: int) -> None:
        try:
            done = 0
            while done < len(buffer):  # after a short write, the next says what is wrong
                done += os.pwrite(self._descriptor, buffer[done:].data, offset + done)
        finally:
            _spare.append(buffer)
            _room.release()


def read_direct(path: str, offset: int, size: int, space: Bytes) -> Bytes:
    """Read a range of a file into `space`, which needs three `ALIGNMENT`s more than that."""
    skipped = offset % ALIGNMENT
    whole = -(-(skipped + size) // ALIGNMENT) * ALIGNMENT
    aligned = space[-space.ctypes.data % ALIGNMENT :][:whole]
    descriptor = _open_direct(path, os.O_RDONLY)
    with io.FileIO(path if descriptor is None else descriptor) as file:
        file.seek(offset - skipped)
        filled = file.readinto(aligned.data) or 0
    return aligned[skipped : min(skipped + size, filled)]


def _open_direct(path: str, mode: int) -> int | None:
    """A descriptor for direct I/O, unless the system or the file system has none."""
    try:
        return os.open(path, mode | os.O_DIRECT)
    except (AttributeError, OSError):
        return None


def _buffer() -> Bytes:
    try:
        return _spare.pop()
    except IndexError:
        return np.frombuffer(mmap.mmap(-1, BUFFER_BYTES, mmap.MAP_PRIVATE), np.uint8)
