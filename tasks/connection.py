"""Which Prefect API a run reports to."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import prefect.settings
from prefect.settings import get_current_settings, temporary_settings

from shardmill.server import control


@contextmanager
def connected() -> Iterator[control.Server | None]:
    """A configured API is used as it is. Without one, this gives our local server."""
    if get_current_settings().api.url:
        yield None
        return
    server = control.ensure_running()
    # A proxy cannot reach our loopback, and must not see the password.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
    if control.HOST not in exempt:
        os.environ["no_proxy"] = f"{exempt},{control.HOST}".lstrip(",")
    values = server.client_environment | {"PREFECT_UI_URL": server.url}
    with temporary_settings({getattr(prefect.settings, name): values[name] for name in values}):
        yield server
