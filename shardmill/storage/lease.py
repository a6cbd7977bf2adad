"""A lock for storage that has none: a small file that its holder keeps renewing.

Every write names the version of the file that it replaces, so a run that stalled cannot undo a
takeover. A lease that has lapsed is never renewed or removed by its holder.
"""

import inspect
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from http import HTTPStatus
from uuid import uuid4

from pydantic import BaseModel, ValidationError

from shardmill.errors import ShardmillError
from shardmill.storage import store
from shardmill.storage.remote import Refused, ask, protocol_of, upload_limit, with_retries

LEASE_VERSION = 1
LEASE_SECONDS = 60
# The argument of `pipe_file` that names the version to replace.
_IF_MATCH = {"s3": "IfMatch", "az": "if_match", "gs": "if_generation_match"}

# The tokens of the leases that this process has taken, by the lock's URI.
_tokens: defaultdict[str, set[str]] = defaultdict(set)


class Lease(BaseModel):
    """The content of the lock file: who holds it, and until when."""

    format_version: int = LEASE_VERSION
    holder: str
    token: str
    until: float


@contextmanager
def leased(uri: str, holder: str, output: str) -> Iterator[str]:
    """Hold the lock at a URL, and give the name of the last holder if its lease had lapsed."""
    token, over = uuid4().hex, threading.Event()

    def write(version: str | None) -> None:
        _replace(uri, version, Lease(holder=holder, token=token, until=time.time() + LEASE_SECONDS))

    def keep_renewing() -> None:
        while not over.wait(LEASE_SECONDS / 4):
            with suppress(ShardmillError, OSError):  # the run's own requests report an outage
                if version := _held_version(uri, token):
                    write(version)

    def release() -> None:
        if _held_version(uri, token):
            store.filesystem(uri).rm_file(uri)

    _require_conditions(uri)
    last_holder = ""
    lease, version = _read(uri)
    while not lease or lease.token != token:
        if lease and (left := lease.until - time.time()) > 0:
            raise ShardmillError(
                f"Another run is writing to {output}. Wait for it, or choose another output. "
                f"If it was killed, the output is free in {left:.0f} s."
            )
        last_holder = lease.holder if lease else ""
        write(version)
        lease, version = _read(uri)

    _tokens[uri].add(token)
    thread = threading.Thread(target=copy_context().run, args=[keep_renewing], daemon=True)
    thread.start()
    try:
        yield last_holder
    finally:
        over.set()
        thread.join()
        _tokens[uri].remove(token)
        with suppress(ShardmillError, OSError):  # then it lapses
            with_retries(uri, release)


def require_held(uri: str) -> None:
    """Raise if this process took the lease at a URI, and the store says it holds it no more."""
    if not all(_held_version(uri, token) for token in list(_tokens.get(uri, ()))):
        raise ShardmillError(
            f"This run stalled for longer than its lease on {uri}, so another may have taken "
            "over, and it stops here. Run again: finished shards are kept."
        )


def _require_conditions(uri: str) -> None:
    if protocol_of(uri) == "gs":
        write = store.filesystem(uri).pipe_file
        if _IF_MATCH["gs"] not in inspect.signature(write).parameters:
            raise ShardmillError(
                f"This gcsfs cannot make a write conditional, so {uri} would not keep a second "
                "run out. Upgrade it: pip install --upgrade gcsfs"
            )


def _held_version(uri: str, token: str) -> str | None:
    lease, version = _read(uri)
    return version if lease and lease.token == token and lease.until > time.time() else None


def _read(uri: str) -> tuple[Lease | None, str | None]:
    """The lease and its version, which is read first and so is never the newer of the two."""
    version = _version(uri)
    try:
        return Lease.model_validate_json(store.read_bytes(uri)) if version else None, version
    except FileNotFoundError:  # its holder has just finished
        return None, None
    except ValidationError:
        raise ShardmillError(f"{uri} is damaged. If no run is writing there, delete it.") from None


def _version(uri: str) -> str | None:
    with suppress(FileNotFoundError):
        if protocol_of(uri) == "gs":  # its conditions name a generation, not an ETag
            return str(ask(uri, "info")["generation"])
        return store.stat(uri).fingerprint
    return None


def _replace(uri: str, version: str | None, lease: Lease) -> None:
    """Write the lease if the file is still at this version, or for None still absent."""

    def attempt(**condition: str) -> None:
        if _version(uri) != version:  # all the check there is on a store without conditions
            return
        try:
            content = lease.model_dump_json().encode()
            limit = upload_limit(uri, len(content))
            store.filesystem(uri).pipe_file(uri, content, **condition, **limit)
        except OSError as error:
            # gcsfs reports another generation as an error of its own, caused by this one.
            if not isinstance(error.__cause__, FileExistsError):
                raise

    if version is None:
        condition = {"mode": "create"}
    else:
        condition = {name: version} if (name := _IF_MATCH.get(protocol_of(uri))) else {}
    try:
        with suppress(FileExistsError):
            with_retries(uri, lambda: attempt(**condition))
    except Refused as refusal:
        is_mismatch = refusal.status == HTTPStatus.PRECONDITION_FAILED
        # Some stores lack conditions, and some refuse every version. `attempt` checks it too.
        if refusal.status == HTTPStatus.NOT_IMPLEMENTED or (is_mismatch and version):
            with_retries(uri, attempt)
        elif not is_mismatch and refusal.status != HTTPStatus.CONFLICT:
            raise
