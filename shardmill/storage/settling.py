"""Telling a complete file from one that is still being written."""

import fcntl
import os
import signal
import sys
import time

from shardmill.storage import store
from shardmill.storage.store import FileRef

UNFINISHED_SUFFIXES = (".part", ".partial", ".tmp", ".crdownload", ".filepart", "._copying_", "~")
# A file that needs at most this much longer to settle is waited for. Others wait for the next run.
LONGEST_WAIT_SECONDS = 5


def settled(uri: str, settle_seconds: float) -> FileRef | None:
    """The file, unless it is open for writing or has changed too recently."""
    file = store.stat(uri)
    if not store.is_local(uri):  # an object appears only when its upload is complete
        return file
    age = time.time() - os.path.getmtime(uri)
    # A time well in the future comes from a wrong clock, not from a writer.
    if -LONGEST_WAIT_SECONDS < age < settle_seconds and settle_seconds:
        remaining = settle_seconds - max(age, 0)
        if remaining > LONGEST_WAIT_SECONDS:
            return None
        time.sleep(remaining)
    return file if store.stat(uri) == file and not _is_open_for_writing(uri) else None


def _is_open_for_writing(path: str) -> bool:
    """Whether any process is writing a file, for which Linux then refuses a read lease."""
    if sys.platform != "linux":
        return False
    with open(path, "rb") as file:
        try:
            # A writer that arrives during the lease signals us; this signal is ignored.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError as error:  # any other refusal: not our file, or no leases on this disk
            return isinstance(error, BlockingIOError) and not _is_on_network(path)
    return False


def _is_on_network(path: str) -> bool:
    """Whether a file is on NFS or SMB, which refuse leases for reasons of their own."""
    with open("/proc/self/mounts", errors="surrogateescape") as mounts:
        types = {point.rstrip("/") + "/": kind for _, point, kind, *_ in map(str.split, mounts)}
    real = os.path.realpath(path)
    mount = max((point for point in types if real.startswith(point)), key=len, default="")
    return types.get(mount, "").startswith(("nfs", "cifs", "smb"))
