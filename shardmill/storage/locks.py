"""Exclusive locks between the processes of one machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

POLL_SECONDS = 0.002


class Busy(Exception):
    """Another holder has the lock."""


@contextmanager
def exclusive(
    path: str | os.PathLike[str], *, wait: bool = True, mode: int = 0o666
) -> Iterator[int]:
    """Lock a file or a folder, and give its descriptor. A missing file is made, with `mode`.

    The system frees the lock when its holder dies. Without `wait`, a held lock raises `Busy`.
    """
    # Not `FileLock`, since callers keep data in the file, and may lock a folder.
    from filelock import lock_descriptor, unlock_descriptor

    descriptor = os.open(path, os.O_RDONLY if os.path.isdir(path) else os.O_RDWR | os.O_CREAT, mode)
    try:
        if not lock_descriptor(descriptor, blocking=wait, poll_interval=POLL_SECONDS):
            raise Busy(path)
        try:
            yield descriptor
        finally:  # closing alone would leave the lock with a process that was forked meanwhile
            unlock_descriptor(descriptor)
    finally:
        os.close(descriptor)
