"""Local copies of remote blocks, in a bounded folder that all processes on a machine may share."""

import fcntl
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from shardmill.storage.locks import exclusive

# Copies are made under one of these locks, so that ranks wait for each other's downloads.
_LOCKS = 256


class BlockCache:
    """A folder of at most `limit` bytes of copies. The least recently used go first.

    A copy's name begins with its size. A shared lock on it keeps it while it is in use.
    """

    def __init__(self, folder: str, limit: int) -> None:
        self.folder, self._limit = folder, limit
        self._copies = os.path.join(folder, "copies")

    @contextmanager
    def copy(self, name: str, size: int, mend: Callable[[str], None]) -> Iterator[str | None]:
        """The path of a copy, or None if there is no room for one.

        `mend` gets the path first, and must fill the file unless its content is right already.
        """
        path = os.path.join(self._copies, f"{size}-{name}")
        if (held := self._hold(path, size) if size <= self._limit else None) is None:
            yield None
            return
        try:
            with self._locked(f"lock-{zlib.crc32(name.encode()) % _LOCKS}"):
                mend(path)
            yield path
        finally:
            _release(held)

    def _hold(self, path: str, size: int) -> int | None:
        os.makedirs(self._copies, mode=0o700, exist_ok=True)
        with self._locked("used") as counter:
            if not os.path.exists(path):
                known = os.pread(counter, 20, 0).strip()
                used = int(known) if known.isdigit() else self._limit
                if used + size > self._limit:
                    used = self._evict(min(self._limit - size, self._limit * 7 // 8))
                if used + size > self._limit:
                    return None
                os.pwrite(counter, b"%20d" % (used + size), 0)
            held = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(held, fcntl.LOCK_SH)
            os.utime(held)
            return held

    def _evict(self, target: int) -> int:
        """Remove copies that are not in use down to a target, and count the bytes left."""
        sizes = {
            entry: int(size)
            for entry in os.scandir(self._copies)
            if (size := entry.name.partition("-")[0]).isdigit()
        }
        used = sum(sizes.values())
        for entry in sorted(sizes, key=lambda entry: entry.stat().st_mtime_ns):
            if used <= target:
                break
            with open(entry, "r+b") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                os.remove(entry)
            used -= sizes[entry]
        return used

    def _locked(self, name: str) -> AbstractContextManager[int]:
        return exclusive(os.path.join(self.folder, name), mode=0o600)


def _release(descriptor: int) -> None:
    # Closing alone would leave the lock with any worker that was forked meanwhile.
    fcntl.flock(descriptor, fcntl.LOCK_UN)
    os.close(descriptor)
