import sys

import httpx
import pytest

from tests.api import client, finished_run, wait_for
from tests.clicks import click_rows, modelled, read_all, write_log


def test_a_schedule_fires_a_served_deployment(background, tmp_path):
    write_log(tmp_path / "days/day_1", 20)
    (tmp_path / "prefect.yaml").write_text(f"""
deployments:
  - name: on-schedule
    entrypoint: shardmill.flows.ctr.ctr
    tags: [logs]
    concurrency_limit: {{limit: 1, collision_strategy: CANCEL_NEW}}
    schedules:
      - {{interval: 5}}
      - {{cron: "0 2 * * *", timezone: Asia/Tokyo}}
    parameters: {{inputs: [{tmp_path}/days], out: {tmp_path}/out, append: true}}
""")

    with background(sys.executable, "-m", "shardmill", "serve", "prefect.yaml"), client() as api:
        run = wait_for(lambda: finished_run(api, "on-schedule"))
        deployment = api.read_deployment(run.deployment_id)
        with pytest.raises(Exception, match="'appendd' was unexpected") as refusal:
            api.create_flow_run_from_deployment(deployment.id, parameters={"appendd": True})
        api.delete_deployment(deployment.id)

    assert run.state.is_completed(), run.state
    assert run.auto_scheduled
    assert read_all(tmp_path / "out")["label"] == modelled(click_rows(20))["label"]
    assert (deployment.tags, deployment.global_concurrency_limit.limit) == (["logs"], 1)
    assert "Asia/Tokyo" in {each.schedule.timezone for each in deployment.schedules}
    assert isinstance(refusal.value, httpx.HTTPStatusError)
