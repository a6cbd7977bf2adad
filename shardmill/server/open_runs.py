"""Runs whose end the server has not heard, and would show as `Running` for ever.

A run holds a lock on a file of its own, and deletes the file when it can report its end. So a file
that nobody holds is that of a run that was killed, or that outlived its server.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from uuid import UUID, uuid4

from pydantic import BaseModel

from shardmill.core.home import home
from shardmill.server import control
from shardmill.storage import store

if TYPE_CHECKING:
    from prefect import State
    from prefect.client.orchestration import SyncPrefectClient

FORMAT_VERSION = 1
# Stands for the local server, whose port may change.
LOCAL = "local"
KILLED = "The run's process ended without reporting a result. Running it again resumes it."


class Ending(BaseModel):
    """The state to give a run if it has not reported one."""

    format_version: int = FORMAT_VERSION
    api: str
    run_id: UUID
    # Retry in the UI starts the same run again, and an earlier attempt must not end it.
    attempt: int
    state: str = "CRASHED"
    message: str | None = KILLED


class OpenRun:
    """One run's file. A home that cannot be written does not stop the run."""

    def __init__(self, api_url: str | None, run_id: UUID, attempt: int) -> None:
        self._ending = Ending(api=api_name(api_url), run_id=run_id, attempt=attempt)
        self._path = _folder() / f"{uuid4().hex}.json"
        self._file: BinaryIO | None = None
        with suppress(OSError):
            self._file = self._write(self._ending)

    def close(self) -> None:
        """Delete the file, since the run is about to report its end."""
        with suppress(OSError):
            self._path.unlink()
        self._release()

    def leave(self, state: "State[Any] | None") -> None:
        """Leave the run's final state for when its server is back. None means that it crashed."""
        known = {"state": state.type.value, "message": state.message} if state else {}
        with suppress(OSError):
            self._write(self._ending.model_copy(update=known)).close()
        self._release()

    def _write(self, ending: Ending) -> BinaryIO:
        """The file appears whole, and locked already."""
        _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with store.replacing(str(self._path)) as draft:
            file = Path(draft).open("wb", buffering=0)  # noqa: SIM115
            fcntl.flock(file, fcntl.LOCK_EX)
            file.write(ending.model_dump_json().encode())
        return file

    def _release(self) -> None:
        if self._file:
            self._file.close()


def api_name(api_url: str | None) -> str:
    """How an `Ending` names a server."""
    return LOCAL if control.is_ours(api_url) else api_url or ""


def unreported(api: str) -> dict[Path, Ending]:
    """The endings that wait for one server, by their files."""
    found = {}
    for path in _folder().glob("*.json"):
        with suppress(OSError, ValueError), path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            ending = Ending.model_validate_json(file.read())
            # A run deletes or replaces its file before it lets go of the lock.
            is_current = os.fstat(file.fileno()).st_nlink > 0
            if is_current and ending.api == api and ending.format_version <= FORMAT_VERSION:
                found[path] = ending
    return found


def report_endings(client: "SyncPrefectClient", api: str) -> None:
    """Give the server the final state of each run that could not."""
    from prefect import State
    from prefect.client.schemas.objects import StateType
    from prefect.exceptions import ObjectNotFound

    for path, ending in unreported(api).items():
        with suppress(ObjectNotFound):
            run = client.read_flow_run(ending.run_id)
            is_open = run.state_type in (StateType.RUNNING, StateType.CANCELLING)
            if is_open and run.run_count == ending.attempt:
                state: State[Any] = State(type=StateType(ending.state), message=ending.message)
                client.set_flow_run_state(run.id, state, force=True)
        path.unlink(missing_ok=True)


def _folder() -> Path:
    return home() / "open-runs"
