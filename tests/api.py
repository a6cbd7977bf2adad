"""The tests' Prefect server, as its clients see it."""

import time
from contextlib import contextmanager
from uuid import UUID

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


def run_id_in(run_url):
    return UUID(run_url.rpartition("/")[2])


def artifacts_of(api, run_id):
    """The data of a run's artifacts, by key."""
    from prefect.client.schemas.filters import FlowRunFilter

    found = api.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))
    return {artifact.key: artifact.data for artifact in found}


def logs_of(api, run_id):
    """The log of a run that has ended, once the server has all of it."""
    from prefect.client.schemas.filters import LogFilter

    def whole():
        logs = api.read_logs(LogFilter(flow_run_id={"any_": [run_id]}))
        ends = [log for log in logs if "Finished in state" in log.message and not log.task_run_id]
        return ends and logs

    return wait_for(whole)


def progress_of(api, run_id):
    """A run's progress artifacts."""
    from prefect.client.schemas.filters import FlowRunFilter

    found = api.read_artifacts(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))
    return [artifact for artifact in found if artifact.type == "progress"]
