"""A lock for storage that has none: a small file that its holder keeps renewing."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from shardmill.core import store
from shardmill.core.errors import ShardmillError

LEASE_VERSION = 1
LEASE_SECONDS = 60


@contextmanager
def leased(uri: str, holder: str, output: str) -> Iterator[str]:
    """Gives the name of the last holder if its lease ran out. Reading and taking are two steps."""
    last: dict[str, Any] = {"holder": "", "until": 0}
    with suppress(FileNotFoundError):
        last = json.loads(store.read_bytes(uri))
    if (left := last["until"] - time.time()) > 0:
        raise ShardmillError(
            f"Another run is writing to {output}. Wait for it, or choose another output. "
            f"If it was killed, the output is free in {left:.0f} s."
        )
    over = threading.Event()

    def renew() -> None:
        until = time.time() + LEASE_SECONDS
        lease = {"format_version": LEASE_VERSION, "holder": holder, "until": until}
        store.write_bytes(uri, json.dumps(lease).encode())

    def keep_renewing() -> None:
        while not over.wait(LEASE_SECONDS / 4):
            with suppress(ShardmillError, OSError):  # the run's own requests report an outage
                renew()

    renew()
    thread = threading.Thread(target=copy_context().run, args=[keep_renewing], daemon=True)
    thread.start()
    try:
        yield last["holder"]
    finally:
        over.set()
        thread.join()
        with suppress(ShardmillError, OSError):  # then it runs out
            store.remove(uri)
