"""Runs that could not report their end."""

from uuid import uuid4

import pytest
from prefect.states import Failed, Running

from shardmill.options import JOBS
from shardmill.server import open_runs
from shardmill.server.open_runs import OpenRun
from tests.api import client

ELSEWHERE = "http://127.0.0.1:1/api"


@pytest.fixture
def api(server):
    with client() as api:
        yield api


def running(api):
    return api.create_flow_run(JOBS["bag"].flow(), state=Running())


def test_only_the_attempt_that_is_gone_is_ended(api):
    # The local server's own sweep leaves alone what names another server.
    name = f"{ELSEWHERE}/{uuid4()}"
    alive, killed, failed, retried, foreign = (running(api) for _ in range(5))
    held = OpenRun(name, alive.id, alive.run_count)
    OpenRun(name, killed.id, killed.run_count).leave(None)
    OpenRun(name, failed.id, failed.run_count).leave(Failed(message="Bad row."))
    OpenRun(name, retried.id, retried.run_count - 1).leave(None)
    OpenRun(ELSEWHERE, foreign.id, foreign.run_count).leave(None)
    OpenRun(name, uuid4(), 1).leave(None)

    open_runs.report_endings(api, name)

    states = [api.read_flow_run(run.id).state for run in (alive, killed, failed, retried, foreign)]
    assert [each.name for each in states] == ["Running", "Crashed", "Failed", "Running", "Running"]
    assert states[2].message == "Bad row."
    held.close()
    assert open_runs.unreported(name) == {}


def test_a_home_that_cannot_be_written_stops_no_run(tmp_path, monkeypatch):
    (tmp_path / "open-runs").write_text("a file in the folder's place")
    monkeypatch.setenv("SHARDMILL_HOME", str(tmp_path))

    OpenRun(ELSEWHERE, uuid4(), 1).leave(None)

    assert open_runs.unreported(ELSEWHERE) == {}
