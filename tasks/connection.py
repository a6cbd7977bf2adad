"""Which Prefect API a run reports to, and how it lets go of one that is lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
import prefect.settings
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings

from shardmill.errors import ShardmillError
from shardmill.server import control


class ServerLost(Abort):
    """Ends a flow run with no further request: the engine would retry each one for a minute."""


@contextmanager
def connected() -> Iterator[control.Server | None]:
    """A configured API is used as it is. Without one, this gives our local server."""
    server = None if get_current_settings().api.url else control.ensure_running()
    values = {}
    if server:
        # A proxy cannot reach our loopback, and must not see the password.
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if control.HOST not in exempt:
            os.environ["no_proxy"] = f"{exempt},{control.HOST}".lstrip(",")
        values = server.client_environment | {"PREFECT_UI_URL": server.ui_url}
    with temporary_settings({getattr(prefect.settings, name): values[name] for name in values}):
        api = get_current_settings().api.url or ""
        try:
            yield server
        except httpx.HTTPError as error:
            if not str(error.request.url).startswith(api):
                raise
            cause = server and control.database_damage()
            raise ShardmillError(
                cause or f"The Prefect server at {api} failed a request: {brief(error)}."
            ) from None


def brief(error: Exception) -> str:
    """What went wrong with a request, in a few words."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"HTTP {error.response.status_code} {error.response.text[:200]}".strip()
    return str(error) or type(error).__name__


def drop_unsent_history() -> None:
    """Stop Prefect's senders, which at exit would try each queued event for seven seconds.

    Prefect can only drain them, so this uses its internals. Check it when you raise its version.
    """
    for sender in list(EventsWorker._instances.values()):  # type: ignore[misc]
        if isinstance(sender, EventsWorker | APILogWorker) and sender._loop and sender._task:
            sender._loop.call_soon_threadsafe(sender._task.cancel)
