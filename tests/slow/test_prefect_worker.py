import os
import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.deployments.loading import SHIPPED
from shardmill.server import control
from tests.api import client, finished_run, wait_for
from tests.clicks import read_all, write_log
from tests.server.test_local_server import own_home  # noqa: F401

PREFECT = Path(sys.executable).with_name("prefect")


@pytest.mark.parametrize("tool", ["shardmill", "prefect"])
@pytest.mark.usefixtures("own_home")
def test_a_worker_runs_the_shipped_file_once_it_is_deployed(tool, background, cli, tmp_path):
    from prefect.client.schemas.actions import DeploymentUpdate, WorkPoolCreate
    from prefect.workers.process import ProcessWorker

    server = control.ensure_running()

    def prefect(*args):
        environment = os.environ | server.client_environment
        subprocess.run([PREFECT, "--no-prompt", *args], cwd=tmp_path, env=environment, check=True)

    with client() as api:
        template = ProcessWorker.get_default_base_job_template()
        api.create_work_pool(
            WorkPoolCreate(name="shardmill", type="process", base_job_template=template)
        )
        if tool == "prefect":
            prefect("deploy", "--all", "--prefect-file", SHIPPED / "ctr.yaml")
        else:
            assert cli("deploy", SHIPPED / "ctr.yaml").returncode == 0
        nightly = api.read_deployment_by_name("ctr/ctr-nightly")
        log = str(write_log(tmp_path / "day_1", 20))
        prefect(
            "deployment",
            "run",
            "ctr/ctr-nightly",
            "-p",
            f'inputs=["{log}"]',
            "-p",
            f"out={tmp_path}/out",
        )
        lost = api.create_flow_run_from_deployment(
            api.read_deployment_by_name("ctr/ctr-demo").id, parameters={"out": "relative"}
        )
        api.update_deployment(lost.deployment_id, DeploymentUpdate(enforce_parameter_schema=False))
        misspelt = api.create_flow_run_from_deployment(
            lost.deployment_id, parameters={"out": str(tmp_path / "never"), "appendd": True}
        )
        with background(
            PREFECT, "worker", "start", "--pool", "shardmill", **server.client_environment
        ):
            run = wait_for(lambda: finished_run(api, "ctr-nightly"))
            wait_for(lambda: api.read_flow_run(lost.id).state.is_final())
            wait_for(lambda: api.read_flow_run(misspelt.id).state.is_final())
        crashed = api.read_flow_run(misspelt.id).state
        refused = api.read_flow_run(lost.id).state

    assert run.state.is_completed(), run.state
    assert len(read_all(tmp_path / "out")["label"]) == 20
    assert [(each.schedule.cron, each.active) for each in nightly.schedules] == [
        ("0 2 * * *", False)
    ]
    assert refused.is_failed()
    assert "'relative' is a relative path" in refused.message
    assert crashed.is_crashed() or crashed.is_failed()
    assert not (tmp_path / "never").exists()
