"""A run's line to the outside: progress and artifacts go out, and a cancellation comes in.

Requests are made on a thread of their own, so a dead or busy server never holds up the work.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from contextvars import copy_context
from itertools import count
from typing import Any
from uuid import UUID

from prefect import State
from prefect.artifacts import Artifact, ProgressArtifact, update_progress_artifact
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import ArtifactFilter
from prefect.settings import get_current_settings
from prefect.states import Crashed

from shardmill.core.pool import WorkerPool
from shardmill.core.progress import listener
from shardmill.server import control, open_runs
from shardmill.tasks.connection import brief

TICK_SECONDS = 0.2
# Prefect Cloud's smallest plan allows an account 400 requests a minute. A cancellation must still
# arrive within the 30 seconds after which a worker kills the run.
SHORTEST_POLL_SECONDS, LONGEST_POLL_SECONDS = 1, 10
POLLS_PER_PROGRESS = 3
# How long a run that has ended waits for its artifacts to be stored, and then for any answer.
PATIENCE_SECONDS = 20
DONE = "done"


class Watch:
    """The threads that send a run's progress and look for its cancellation."""

    def __init__(self, flow_run_id: UUID, *, is_retry: bool = False) -> None:
        self.was_cancelled = False
        self._is_retry = is_retry
        self._flow_run_id = flow_run_id
        self._stage: tuple[str, list[float]] = ("start", [0.0])
        self._over = threading.Event()
        self._polling: Future[None] | None = None
        self._artifact: UUID | None = None
        self._shown: tuple[float, str] | None = None
        self._is_local = control.is_ours(get_current_settings().api.url)

    def begin_stage(self, name: str, calls: int) -> list[float]:
        """Begin a stage, and give the list in which each task keeps the share it has done."""
        self._stage = name, [0.0] * calls
        return self._stage[1]

    @contextmanager
    def running(self, pool: WorkerPool, killed_run: str) -> Iterator[None]:
        """Watch the run, which takes over from `killed_run` if that is not empty."""
        ticking = _in_background(self._tick)
        self._polling = _in_background(self._poll, pool, killed_run)
        try:
            yield
        finally:
            self._over.set()
            ticking.result()

    def finish(self, artifacts: Sequence[Artifact], outcome: str) -> str | None:
        """Send the last of the run's page. Gives the reason if any of it is missing."""
        try:
            trouble: str | None = self._await(self._send, artifacts, outcome)
        except TimeoutError:
            return "no answer in time"
        return trouble

    def ask_if_cancelled(self) -> bool:
        """Whether the run was cancelled, without waiting for the next poll."""
        with suppress(Exception):
            self.was_cancelled = self.was_cancelled or self._await(_is_cancelled, self._flow_run_id)
        return self.was_cancelled

    def server_answers(self) -> bool:
        """Whether the Prefect server can still be reached."""
        with suppress(Exception):
            self._await(get_client(sync_client=True).hello)
            return True
        return False

    def _await(self, function: Callable[..., Any], *args: Any) -> Any:
        """The call's result, unless the server takes too long or is known to be dead."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        future = _in_background(function, *args)
        while not wait([future], TICK_SECONDS).done:
            if time.monotonic() > deadline or (self._is_local and not control.is_alive()):
                raise TimeoutError
        return future.result()

    def _send(self, artifacts: Sequence[Artifact], outcome: str) -> str | None:
        if self._polling:
            self._polling.result()
        name, share, tasks = self._progress()
        with suppress(Exception):
            if outcome == DONE:
                self._show(100, DONE)
            elif self._polling:
                self._show(100 * share, f"{outcome} at {name}: {tasks}")
        trouble = None
        for artifact in artifacts:
            try:
                artifact.create()
            except Exception as error:
                trouble = brief(error)
        return trouble

    def _progress(self) -> tuple[str, float, str]:
        name, shares = self._stage
        done = sum(each >= 1 for each in shares)
        return name, min(sum(shares) / len(shares), 1), f"{done} of {len(shares)} tasks done"

    def _tick(self) -> None:
        while not self._over.wait(TICK_SECONDS):
            name, share, _ = self._progress()
            listener.get().advanced(name, share)

    def _poll(self, pool: WorkerPool, killed_run: str) -> None:
        with suppress(Exception):
            api = open_runs.api_name(get_current_settings().api.url)
            if open_runs.unreported(api):
                open_runs.report_endings(get_client(sync_client=True), api)
        # Retry in the UI starts the killed run itself again.
        if killed_run and killed_run != str(self._flow_run_id):
            with suppress(Exception):
                _mark_crashed(UUID(killed_run))
        for pause, shows_progress in poll_schedule():
            if self._over.wait(pause):
                return
            with suppress(Exception):
                if _is_cancelled(self._flow_run_id):
                    self.was_cancelled = True
                    pool.stopping.set()
                if shows_progress:
                    name, share, tasks = self._progress()
                    self._show(100 * share, f"{name}: {tasks}")

    def _show(self, percent: float, description: str) -> None:
        if self._shown == (percent, description):  # on a cluster, it moves only as tasks end
            return
        if self._is_retry and not self._artifact:
            self._artifact = _progress_artifact(self._flow_run_id)
        if self._artifact:
            update_progress_artifact(self._artifact, percent, description)
        else:
            created: Any = ProgressArtifact(progress=percent, description=description).create()
            self._artifact = created.id
        self._shown = percent, description


def poll_schedule() -> Iterator[tuple[float, bool]]:
    """The pause before each poll, which grows with the run's age, and whether it sends progress."""
    age = 0.0
    for number in count():
        pause = min(max(age / 2, SHORTEST_POLL_SECONDS), LONGEST_POLL_SECONDS)
        age += pause
        yield pause, number % POLLS_PER_PROGRESS == 0


def _is_cancelled(flow_run_id: UUID) -> bool:
    """Prefect passes a cancellation on only to the runs of a worker."""
    state = get_client(sync_client=True).read_flow_run(flow_run_id).state
    return bool(state and (state.is_cancelling() or state.is_cancelled()))


def _progress_artifact(flow_run_id: UUID) -> UUID | None:
    """The one that an earlier attempt made, which would otherwise stay at its last count."""
    own = ArtifactFilter.model_validate(
        {"flow_run_id": {"any_": [flow_run_id]}, "type": {"any_": ["progress"]}}
    )
    found = get_client(sync_client=True).read_artifacts(artifact_filter=own, limit=1)
    return found[0].id if found else None


def _mark_crashed(flow_run_id: UUID) -> None:
    """A run that was killed on another machine would stay `Running` for ever."""
    client = get_client(sync_client=True)
    state = client.read_flow_run(flow_run_id).state
    if state and state.is_running():
        crashed: State[Any] = Crashed(message="The process was killed. A later run took over.")
        client.set_flow_run_state(flow_run_id, crashed, force=True)


def _in_background(function: Callable[..., Any], *args: Any) -> Future[Any]:
    """A call on a daemon thread, which unlike a pool's cannot hold up the process's exit."""
    future: Future[Any] = Future()

    def call() -> None:
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[call], daemon=True).start()
    return future
