"""Which Prefect API a run reports to, and how it lets go of one that is lost."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import certifi
import httpx
from prefect.context import SettingsContext, get_settings_context
from prefect.events.worker import EventsWorker
from prefect.exceptions import Abort
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings
from pydantic import SecretStr

from shardmill.errors import ShardmillError
from shardmill.server import control
from shardmill.storage import store


class ServerLost(Abort):
    """Ends a flow run with no further request: the engine would retry each one for a minute."""


@contextmanager
def connected(*, is_one_process: bool = False) -> Iterator[control.Server | None]:
    """A configured API is used as it is. Without one, this gives our local server."""
    server = None if get_current_settings().api.url else control.ensure_running()
    if server:
        # A proxy cannot reach our loopback, and must not see the password.
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        if control.HOST not in exempt:
            os.environ["no_proxy"] = f"{exempt},{control.HOST}".lstrip(",")
    with _settings_for(server, is_one_process) if server else nullcontext():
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


def _settings_for(server: control.Server, is_one_process: bool) -> SettingsContext:
    """The settings that lead to our server. `temporary_settings` would check all others again."""
    context = get_settings_context()
    api = {"url": server.api_url, "auth_string": SecretStr(control.password())}
    if is_one_process:  # a cluster's workers get these settings too, but may not see the file
        api["ssl_cert_file"] = _one_certificate()
    changes = {"api": context.settings.api.model_copy(update=api), "ui_url": server.ui_url}
    settings = context.settings.model_copy(update=changes)
    return SettingsContext(profile=context.profile, settings=settings)


def _one_certificate() -> str:
    """A short list of authorities. Our server has no TLS, yet each client parses such a list."""
    if not (path := control.folder() / "unused.pem").exists():
        first, end, _ = certifi.contents().partition("-----END CERTIFICATE-----\n")
        store.write_bytes(str(path), (first + end).encode(), durable=True)
    return str(path)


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
