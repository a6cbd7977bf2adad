"""Sending files to the disk early, so that a later sync has little left to wait for."""

import ctypes
import os
import threading
from collections.abc import Sequence
from contextlib import suppress

# See sync_file_range(2). It promises nothing, and leaves any error for the sync to report.
_SYNC_FILE_RANGE_WRITE = 2


def start_writeback(paths: Sequence[str]) -> None:
    """Have Linux begin to write some local files. Other systems do so in their own time."""
    if paths and (begin := getattr(ctypes.CDLL(None), "sync_file_range", None)):
        begin.argtypes = [ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint]

        def send() -> None:
            for path in paths:
                with suppress(OSError):  # it has been published meanwhile
                    descriptor = os.open(path, os.O_RDONLY)
                    begin(descriptor, 0, 0, _SYNC_FILE_RANGE_WRITE)
                    os.close(descriptor)

        # The call waits while the disk's queue is full.
        threading.Thread(target=send, name="shardmill-writeback", daemon=True).start()
