"""Set SCREENSHOTS to a folder to take the pictures of the docs again."""

import os
import re
import shutil
import sys
from contextlib import suppress

import pytest
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect, sync_playwright

from shardmill.deployments.loading import SHIPPED
from shardmill.server import control
from tests.api import client, finished_run, wait_for

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


@pytest.fixture
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    expect.set_options(timeout=120_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET)
        page = browser.new_page(viewport={"width": 1200, "height": 1000})
        page.set_default_timeout(120_000)
        yield page
        browser.close()


def take_picture(page, name):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png")


def submit(page):
    """The new run's id. On a busy machine a click can come to nothing, so it is repeated."""
    for _ in range(8):
        with suppress(PlaywrightTimeout):
            with page.expect_response("**/create_flow_run", timeout=15_000) as answer:
                page.get_by_role("button", name="Submit").click()
            if answer.value.ok:
                return answer.value.json()["id"]
            print(answer.value.status, answer.value.text())
    pytest.fail("the form started no run")


def task_runs_of(api, run_url):
    from prefect.client.schemas.filters import FlowRunFilter

    run_id = re.search(r"flow-run/([\w-]+)", run_url)[1]
    found = api.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))
    return [each for each in found if each.state and each.state.is_completed()]


def test_a_newcomer_runs_the_demo_from_the_form(page, background, tmp_path):
    # Under another name, since a worker's test deploys this file too.
    served = tmp_path / "prefect.yaml"
    served.write_text((SHIPPED / "ctr.yaml").read_text().replace("name: ctr-", "name: my-"))
    requested = set()
    page.on("request", lambda request: requested.add(request.url))

    with background(sys.executable, "-m", "shardmill", "serve", served, HOME=str(tmp_path)) as said:
        address = wait_for(lambda: re.search(r"UI: (\S+)", said()))[1]
        page.goto(address)
        page.get_by_placeholder("admin:pass").fill(control.password())
        page.get_by_role("button", name="Login").click()
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="my-demo").first.click()
        page.get_by_role("button", name="Run", exact=True).first.click()
        page.get_by_role("menuitem", name="Custom run").click()
        expect(page.get_by_text("The most rows in one shard.")).to_be_visible()
        expect(page.get_by_role("button", name="Select on_bad_row")).to_have_text("stop")
        page.get_by_role("spinbutton", name="rows_per_shard").fill("40000")
        page.get_by_role("heading", name="Parameters").scroll_into_view_if_needed()
        take_picture(page, "form")
        page.goto(f"{address}/v2/runs/flow-run/{submit(page)}")
        expect(page.get_by_text("Completed", exact=True).first).to_be_visible()
        with client() as api:
            assert wait_for(lambda: finished_run(api, "my-demo")).state.is_completed()
            # The server records task runs a moment after they end.
            wait_for(lambda: len(task_runs_of(api, page.url)) == 9)
    page.reload()

    page.get_by_role("tab", name="Task Runs").click()
    for name in ("split train.txt", "fit train_02", "merge state", "write train_03", "publish"):
        expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    for key in ("ctr-columns", "ctr-plots"):
        expect(page.get_by_text(key).first).to_be_visible()
    page.get_by_text("ctr-shards").first.click()
    expect(page.get_by_role("row").filter(has_text="train_03.tfrecord")).to_contain_text("20000")
    assert all(url.startswith((address, "data:", "blob:")) for url in requested)

    page.goto((tmp_path / "shardmill-demo/ctr/report.html").as_uri())
    expect(page.get_by_role("img")).to_have_count(39)
    page.set_viewport_size({"width": 1200, "height": 1400})
    take_picture(page, "report")
