"""The tests' Prefect server, as its clients see it."""

import time
from contextlib import contextmanager

from shardmill.tasks.connection import connected


@contextmanager
def client():
    from prefect.client.orchestration import get_client

    with connected(), get_client(sync_client=True) as api:
        yield api


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return found


def finished_run(api, deployment):
    """The first run of a deployment that has ended, if any."""
    from prefect.client.schemas.filters import DeploymentFilter

    runs = api.read_flow_runs(deployment_filter=DeploymentFilter(name={"any_": [deployment]}))
    return next(
        (run for run in runs if run.state.is_final() and not run.state.is_cancelled()), None
    )
