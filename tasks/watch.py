"""A run's line to the outside while it works: progress goes out, and a cancellation comes in."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from uuid import UUID

import httpx
from prefect.artifacts import create_progress_artifact, update_progress_artifact
from prefect.client.orchestration import get_client
from prefect.exceptions import PrefectException

from shardmill.core.crew import Crew
from shardmill.core.progress import listener

TICK_SECONDS = 0.2
POLL_SECONDS = 1


class Watch:
    def __init__(self, flow_run_id: UUID, crew: Crew) -> None:
        self.was_cancelled = False
        self._flow_run_id = flow_run_id
        self._crew = crew
        self._stage: tuple[str, list[float]] = ("start", [0.0])
        self._over = threading.Event()
        self._artifact: UUID | None = None
        self._shown: tuple[float, str] | None = None

    def begin_stage(self, name: str, calls: int) -> list[float]:
        """Gives the list in which each call keeps the share that it has done."""
        self._stage = name, [0.0] * calls
        return self._stage[1]

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=copy_context().run, args=[self._loop], daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._over.set()
            thread.join(5)
        self._show(100, "done")

    def _loop(self) -> None:
        polled = time.monotonic()
        while not self._over.wait(TICK_SECONDS):
            name, shares = self._stage
            share = min(sum(shares) / len(shares), 1)
            listener.get().advanced(name, share)
            if time.monotonic() - polled >= POLL_SECONDS:
                done = sum(each >= 1 for each in shares)
                self._show(100 * share, f"{name}: {done} of {len(shares)} tasks done")
                self._poll()
                polled = time.monotonic()

    def _show(self, percent: float, description: str) -> None:
        if self._shown == (percent, description):  # on a cluster, it moves only as tasks end
            return
        with _tolerating_a_busy_server():
            if self._artifact:
                update_progress_artifact(self._artifact, percent, description)
            else:
                self._artifact = create_progress_artifact(percent, description=description)  # type: ignore[assignment]
            self._shown = percent, description

    def _poll(self) -> None:
        """Prefect passes a cancellation on only to the runs of a worker."""
        with _tolerating_a_busy_server(), get_client(sync_client=True) as client:
            state = client.read_flow_run(self._flow_run_id).state
            if state and (state.is_cancelling() or state.is_cancelled()):
                self.was_cancelled = True
                self._crew.stopping.set()


def _tolerating_a_busy_server() -> suppress:
    return suppress(httpx.HTTPError, PrefectException)
