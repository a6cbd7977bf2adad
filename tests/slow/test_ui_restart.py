import re
from contextlib import suppress

import psutil
from playwright.sync_api import expect

from shardmill.options import JOBS
from tests.api import client, logs_of, wait_for
from tests.browser import log_in, quick_run, saved, take_picture
from tests.deployments.test_ui import serving


def test_a_schedule_and_an_edit_survive_a_restart(page, background, tmp_path):
    with client() as api:
        with serving(background, tmp_path, "tokenize") as said:
            address = log_in(page, said)
            demo = api.read_deployment_by_name("tokenize/my-tokenize-demo")
            nightly = api.read_deployment_by_name("tokenize/my-tokenize-nightly")

            page.goto(f"{address}/deployments/deployment/{demo.id}/edit")
            page.get_by_role("textbox", name="out", exact=True).fill(str(tmp_path / "mine"))
            page.get_by_role("textbox").filter(has_text="demo:100000").fill("demo:400")
            saved(page, "Save", "PATCH", "/deployments/")
            page.get_by_role("button", name="Schedule", exact=True).click()
            expect(page.get_by_text("Parameter Overrides")).to_be_visible()
            page.get_by_role("dialog").get_by_label("Value", exact=True).fill("1")
            take_picture(page, "schedule")
            saved(page, "Save", "POST", "/schedules")

            page.goto(f"{address}/deployments/deployment/{nightly.id}")
            with page.expect_response("**/schedules/*"):
                page.get_by_role("switch", name=re.compile("^toggle")).click()

        with serving(background, tmp_path, "tokenize") as said:
            wait_for(lambda: "UI: " in said())
            page.reload()
            expect(page.get_by_role("switch", name=re.compile("^toggle"))).to_be_checked()
            page.goto(f"{address}/deployments/deployment/{demo.id}?tab=Parameters")
            expect(page.get_by_text(str(tmp_path / "mine"))).to_be_visible()
            expect(page.get_by_role("switch", name="toggle Every 1 minute")).to_be_checked()
            assert "keeps the UI's settings for parameters.inputs, parameters.out." in said()

            quick = api.read_flow_run(quick_run(page))
            failing = api.create_flow_run_from_deployment(nightly.id)
            scheduled = wait_for(lambda: scheduled_runs_of(api, demo.id))[0]
            wait_for(lambda: api.read_flow_run(quick.id).state.is_final())
            wait_for(lambda: api.read_flow_run(failing.id).state.is_final())
            wait_for(lambda: not is_running(failing.id))  # its last words come as it exits
            logs = logs_of(api, failing.id)
        message = api.read_flow_run(quick.id).state.message
        for deployment in (demo, nightly):
            api.delete_deployment(deployment.id)

    options = JOBS["tokenize"].options()
    assert options.parse(scheduled.parameters) == options.parse(quick.parameters)
    assert (scheduled.parameters["document_by"], scheduled.parameters["inputs"]) == (
        "card",
        ["demo:400"],
    )
    assert message.startswith("400 rows as 10 documents")
    assert [log.message for log in logs if log.level > 20] == [
        "/data/payments does not exist. Check the path."
    ]


def scheduled_runs_of(api, deployment_id):
    from prefect.client.schemas.filters import DeploymentFilter

    runs = api.read_flow_runs(deployment_filter=DeploymentFilter(id={"any_": [deployment_id]}))
    return [run for run in runs if run.auto_scheduled]


def is_running(run_id):
    """Whether a process that this test started still works on the run."""
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get("PREFECT__FLOW_RUN_ID") == str(run_id):
                return True
    return False
