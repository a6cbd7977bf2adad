"""How runs end on the server: cancelled, killed or old. And what the UI does with users' text."""

import os
import signal
import sqlite3
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect
from prefect.client.schemas.filters import ArtifactFilter
from prefect.states import Cancelling, Completed, Running, Scheduled

from shardmill.deployments.loading import SHIPPED, load_deployments
from shardmill.deployments.registering import register
from shardmill.options import JOBS
from shardmill.server import control
from tests.api import client, logs_of, progress_of, run_id_in, wait_for
from tests.browser import log_in
from tests.server.test_local_server import own_home  # noqa: F401

SHARDMILL = sys.executable, "-m", "shardmill"


def test_cancel_and_retry_leave_a_true_page(page, background, tmp_path):
    (tmp_path / "d.yaml").write_text(f"""
deployments:
  - name: to-cancel
    entrypoint: shardmill.flows.ctr.ctr
    parameters: {{inputs: ["demo:20000"], out: {tmp_path}/out, rows_per_shard: 10}}
""")
    with background(*SHARDMILL, "serve", "d.yaml") as said, client() as api:
        address = log_in(page, said)
        run = api.create_flow_run_from_deployment(api.read_deployment_by_name("ctr/to-cancel").id)
        wait_for(lambda: len(list(tmp_path.glob("out/.shardmill/records/write*"))) > 20)
        api.set_flow_run_state(run.id, Cancelling())
        wait_for(lambda: api.read_flow_run(run.id).state.is_cancelled())
        ends = [log.message for log in logs_of(api, run.id) if not log.task_run_id]
        (cancelled,) = progress_of(api, run.id)

        api.set_flow_run_state(run.id, Scheduled(name="AwaitingRetry"), force=True)
        wait_for(lambda: api.read_flow_run(run.id).state.is_completed())
        (retried,) = progress_of(api, run.id)
        # Prefect sends its log in batches, and the block's end would kill the sender.
        wait_for(lambda: any("2,000 shards" in log.message for log in logs_of(api, run.id)))
    page.goto(f"{address}/runs/flow-run/{run.id}")

    assert any(message.startswith("Finished in state Cancelled") for message in ends)
    assert not any("Running()" in message for message in ends)
    assert cancelled.description.startswith("cancelled at ")
    assert (retried.data, retried.description) == (100, "done")
    expect(page.get_by_text("20,000 rows in 2,000 shards").first).to_be_visible()


def test_a_killed_run_is_marked_as_crashed_with_no_later_run(background, tmp_path):
    large = "ctr", "demo:20000", "--out", "out", "--rows-per-shard", "50"
    with background(*SHARDMILL, *large) as said:
        wait_for(lambda: list(tmp_path.glob("out/.shardmill/records/fit*")))
        run_id = run_id_in(said().splitlines()[0])

    with client() as api:
        wait_for(lambda: api.read_flow_run(run_id).state.is_crashed(), 60)


@pytest.mark.usefixtures("own_home")
def test_the_local_server_deletes_runs_after_90_days():
    with client() as api:
        old, recent = (api.create_flow_run(JOBS["bag"].flow(), state=Running()) for _ in range(2))
        for run in (old, recent):
            api.set_flow_run_state(run.id, Completed())
    os.kill(control.running().pid, signal.SIGTERM)
    wait_for(lambda: control.running() is None)
    with closing(sqlite3.connect(control.folder() / "prefect/prefect.db")) as database, database:
        for run, age in ((old, "-91 days"), (recent, "-89 days")):
            update = "UPDATE flow_run SET end_time = datetime('now', ?) || '.000000' WHERE id = ?"
            database.execute(update, (age, str(run.id)))

    with client() as api:
        wait_for(lambda: [run.id for run in api.read_flow_runs()] == [recent.id], 60)


def test_both_uis_show_a_columns_name_as_it_is(page, ctr, tmp_path):
    name = "![p](p.png) *a* | <b>b</b>"
    (tmp_path / "t.csv").write_text(f"{name},y\n" + "a,1\nb,0\na,0\nb,1\n" * 10)
    run_id = run_id_in(ctr(tmp_path / "t.csv", label="y").run_url)
    with client() as api:
        own = ArtifactFilter(flow_run_id={"any_": [run_id]}, key={"any_": ["ctr-columns"]})
        (artifact,) = api.read_artifacts(artifact_filter=own)
    server = control.running()
    log_in(page, lambda: f"UI: {server.ui_url}")

    for address in (server.ui_url, server.url):
        page.goto(f"{address}/artifacts/artifact/{artifact.id}")
        expect(page.get_by_role("cell", name=name, exact=True).first).to_be_visible()
        assert page.locator("img[src$='p.png']").count() == 0


def test_the_form_refuses_a_signed_url(page, server):
    with client() as api:
        idle = load_deployments(str(SHIPPED / "bag.yaml"))[0].model_copy(update={"name": "signed"})
        deployment_id = register(api, idle).id
        address = log_in(page, lambda: f"UI: {server.ui_url}")
        page.goto(f"{address}/deployments/deployment/{deployment_id}/run")
        page.get_by_role("textbox", name="out", exact=True).fill("https://127.0.0.1/o?sig=s3cret")
        page.get_by_role("button", name="Submit", exact=True).click()

        expect(page.get_by_text("Secret block that `credentials` names").first).to_be_visible()
        assert not any("s3cret" in str(run.parameters) for run in api.read_flow_runs())
        api.delete_deployment(deployment_id)
