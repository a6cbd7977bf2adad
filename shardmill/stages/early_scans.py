"""Scans that a command begins while it imports Prefect, and that the `split` tasks take over.

A scan depends only on its arguments, which include the file's fingerprint. So a task that finds
one with its own arguments gives the result that it would have computed. Any other is never used.
"""

import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar

from shardmill.core import tracing
from shardmill.core.identity import digest
from shardmill.core.inputs import natural_order
from shardmill.core.pool import WorkerPool, usable_cores
from shardmill.core.table import Layout, Scan, TableInput
from shardmill.core.workspace import Workspace
from shardmill.options.base import THREADS, TableOptions
from shardmill.storage import store
from shardmill.storage.settling import settled
from shardmill.storage.spool import spooling
from shardmill.storage.store import FileRef
from shardmill.tables import scanning
from shardmill.tables.format import Wanted

# A smaller file is scanned in less time than its task takes to start.
LEAST_BYTES = 8 << 20
MOST_NAMES = 256
POLL_SECONDS = 0.1


class EarlyScans:
    """A thread that scans large local files in turn, until the run's own tasks begin."""

    def __init__(self, reading: TableInput, wanted: Wanted, rows: int, workers: int) -> None:
        self._settings = reading, wanted, rows
        self._workers = workers
        self._pool = WorkerPool(workers)
        self._pool.workers = workers - 1  # the import has a core
        self._pool.enter("scan")
        self._lock = threading.Lock()
        self._scans: dict[str, Future[tuple[Layout, Scan] | None]] = {}
        self._is_late = False

    def run(self, files: Iterable[FileRef]) -> None:
        """Scan files until a task asks for one."""
        reading, wanted, rows = self._settings
        with closing(self._pool):
            for file in files:
                with self._lock:
                    if self._is_late:
                        return
                    future = self._scans[digest([file, *self._settings])] = Future()
                try:
                    with tracing.span(f"scan {store.name(file.uri)}", "task"):
                        layout = scanning.describe(file, reading, wanted)
                        scan = scanning.scan(file, layout, reading, rows, self._pool)
                    future.set_result((layout, scan))
                except Exception:  # the task meets it again, and reports it or tries again
                    future.set_result(None)
                    return

    def take(self, arguments: list[object], pool: WorkerPool) -> tuple[Layout, Scan] | None:
        """Wait for the scan with these arguments, if it has begun. No other begins after this."""
        with self._lock:
            self._is_late, self._pool.workers = True, self._workers
            future = self._scans.pop(digest(arguments), None)
        while future and not wait([future], POLL_SECONDS).done:
            pool.check()
        return future.result() if future else None

    def stop(self) -> None:
        """Give up any scan that no task has taken."""
        self._is_late = True
        self._pool.stopping.set()


current: ContextVar[EarlyScans | None] = ContextVar("early_scans", default=None)


def may_scan_early(options: TableOptions) -> bool:
    """Whether a core is free for it, and the output so new that no scan can be cached."""
    has_core = (options.workers or usable_cores()) > 1 and options.executor == THREADS
    is_new = store.is_local(options.out) and not store.exists(Workspace(options.out).records_uri)
    return has_core and is_new and not options.memory


@contextmanager
def scanning_early(
    options: TableOptions, reading: TableInput, wanted: Wanted, rows: int
) -> Iterator[None]:
    """Scan a job's inputs in the background, for the tasks of a flow that this block calls."""
    scans = EarlyScans(reading, wanted, rows, options.workers or usable_cores())
    files = _large_files(options.inputs, options.settle_seconds)
    with spooling(options.out), tracing.before_run() as context:
        threading.Thread(
            target=context.run, args=[scans.run, files], name="early scans", daemon=True
        ).start()
        token = current.set(scans)
        try:
            yield
        finally:
            current.reset(token)
            scans.stop()


def _large_files(locations: list[str], settle_seconds: float) -> Iterator[FileRef]:
    """The files that are named, or lie right in a named folder. The run lists its own."""
    with suppress(OSError):
        for location in filter(store.is_local, locations[:MOST_NAMES]):
            uris = [location]
            if store.is_folder(location):
                names = store.children(location)[:MOST_NAMES]
                uris = [store.join(location, name) for name in sorted(names, key=natural_order)]
            for uri in filter(os.path.isfile, uris):
                if os.path.getsize(uri) >= LEAST_BYTES and (file := settled(uri, settle_seconds)):
                    yield file
