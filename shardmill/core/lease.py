"""A lock for storage that has none: a small file that its holder keeps renewing."""

import json
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any
from uuid import uuid4

from shardmill.core import store
from shardmill.core.errors import ShardmillError

LEASE_VERSION = 1
LEASE_SECONDS = 60


@contextmanager
def leased(uri: str, holder: str, output: str) -> Iterator[str]:
    """Gives the name of the last holder if its lease ran out.

    Of two runs that find no lease, one wins. Two that find a lapsed one at once may both go on.
    """
    over, token = threading.Event(), uuid4().hex

    def lease() -> bytes:
        own = {"holder": holder, "token": token, "until": time.time() + LEASE_SECONDS}
        return json.dumps({"format_version": LEASE_VERSION, **own}).encode()

    def renew() -> None:
        store.write_bytes(uri, lease())

    last: dict[str, Any] = {}
    while not last:
        with suppress(FileExistsError):
            store.create(uri, lease())
        with suppress(FileNotFoundError):  # its holder has just finished
            last = json.loads(store.read_bytes(uri))
    is_ours = last.get("token") == token
    if not is_ours and (left := last["until"] - time.time()) > 0:
        raise ShardmillError(
            f"Another run is writing to {output}. Wait for it, or choose another output. "
            f"If it was killed, the output is free in {left:.0f} s."
        )

    def keep_renewing() -> None:
        while not over.wait(LEASE_SECONDS / 4):
            with suppress(ShardmillError, OSError):  # the run's own requests report an outage
                renew()

    renew()
    thread = threading.Thread(target=copy_context().run, args=[keep_renewing], daemon=True)
    thread.start()
    try:
        yield "" if is_ours else last["holder"]
    finally:
        over.set()
        thread.join()
        with suppress(ShardmillError, OSError):  # then it runs out
            store.remove(uri)
