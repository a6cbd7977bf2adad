import json
import os
import signal
import sys

import pytest

from shardmill.deployments.loading import SHIPPED, load_deployments
from shardmill.deployments.registering import register
from shardmill.server import control
from tests.api import client, wait_for
from tests.browser import log_in, quick_run, saved
from tests.clicks import click_rows, write_log
from tests.server.test_local_server import LOST, kill_during_a_run, own_home  # noqa: F401


@pytest.mark.usefixtures("own_home")
def test_a_frozen_server_does_not_hang_a_run(tmp_path):
    server = control.ensure_running()
    try:
        done = kill_during_a_run(server, tmp_path, signal.SIGSTOP)
    finally:
        os.kill(server.pid, signal.SIGKILL)

    assert (done.returncode, done.stderr.splitlines()[1:]) == (0, [LOST])


@pytest.mark.usefixtures("own_home")
def test_serve_outlives_its_server(background, tmp_path):
    command = sys.executable, "-m", "shardmill", "serve", SHIPPED / "bag.yaml"
    with background(*command, HOME=str(tmp_path)) as said:
        wait_for(lambda: "UI: " in said())
        first = control.running()
        os.kill(first.pid, signal.SIGKILL)
        wait_for(lambda: control.running() not in (None, first))

        with client() as api:
            demo = api.read_deployment_by_name("bag/bag-demo")
            run = api.create_flow_run_from_deployment(demo.id, parameters={"inputs": ["demo:200"]})
            wait_for(lambda: api.read_flow_run(run.id).state.is_completed())


@pytest.mark.usefixtures("own_home")
def test_the_form_submits_runs_while_a_large_run_works(page, background, tmp_path):
    large = ["ctr", "demo:30000", "--out", "large", "--rows-per-shard", "1"]
    with client() as api, background(sys.executable, "-m", "shardmill", *large):
        # Nothing serves it, so that its runs only wait.
        idle = load_deployments(str(SHIPPED / "bag.yaml"))[0].model_copy(update={"name": "idle"})
        deployment_id = register(api, idle).id
        address = log_in(page, lambda: f"UI: {control.running().ui_url}")
        page.goto(f"{address}/deployments/deployment/{deployment_id}")
        wait_for(lambda: len(list(tmp_path.glob("large/.shardmill/records/write*"))) > 50)
        runs = {quick_run(page) for _ in range(5)}
        page.get_by_role("button", name="Schedule", exact=True).click()
        saved(page, "Save", "POST", "/schedules")
        api.delete_deployment(deployment_id)

    assert len(runs) == 5
    assert not (tmp_path / "large/manifest.json").exists(), "the large run ended too soon"


def test_a_shell_glob_of_6000_paths_runs(cli, tmp_path):
    rows = click_rows(6000)
    paths = [write_log(tmp_path / ("d" * 60) / f"day_{n}", [row]) for n, row in enumerate(rows)]
    assert len(json.dumps(list(map(str, paths)))) > 512 << 10

    done = cli("ctr", *paths, "--out", "out", "--json", timeout=3600)

    assert json.loads(done.stdout)["rows"] == 6000
