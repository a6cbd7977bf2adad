"""Set SCREENSHOTS to a folder to take the pictures of the docs again."""

import re
import sys
from pathlib import Path

from playwright.sync_api import expect

from shardmill.deployments.loading import SHIPPED
from shardmill.options import JOBS
from shardmill.server import control
from tests.api import client, finished_run, wait_for
from tests.browser import log_in, submit, take_picture
from tests.clicks import click_rows, write_log


def serving(background, tmp_path, job):
    """Starts `serve` on a shipped file, under other names since a worker's test deploys it too."""
    served = tmp_path / "prefect.yaml"
    served.write_text(
        (SHIPPED / f"{job}.yaml").read_text().replace(f"name: {job}-", f"name: my-{job}-")
    )
    return background(sys.executable, "-m", "shardmill", "serve", served, HOME=str(tmp_path))


def task_runs_of(api, run_url):
    from prefect.client.schemas.filters import FlowRunFilter

    run_id = re.search(r"flow-run/([\w-]+)", run_url)[1]
    found = api.read_task_runs(flow_run_filter=FlowRunFilter(id={"any_": [run_id]}))
    return [each for each in found if each.state and each.state.is_completed()]


def test_a_newcomer_runs_the_demo_from_the_form(page, background, tmp_path):
    requested = set()
    page.on("request", lambda request: requested.add(request.url))

    with serving(background, tmp_path, "ctr") as said:
        address = log_in(page, said)
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name="my-ctr-demo").first.click()
        page.get_by_role("button", name="Run", exact=True).first.click()
        page.get_by_role("menuitem", name="Custom run").click()
        expect(page.get_by_text("The most rows in one shard.")).to_be_visible()
        on_bad_row = page.get_by_role("button", name="Select Bad rows › on_bad_row")
        expect(on_bad_row).to_have_text("stop")
        expect(page.get_by_role("tab", name="None")).to_have_count(0)
        page.get_by_role("spinbutton", name="rows_per_shard").fill("40000")
        page.get_by_role("heading", name="Parameters").scroll_into_view_if_needed()
        take_picture(page, "form")
        page.goto(f"{address}/runs/flow-run/{submit(page)}")
        expect(page.get_by_text("Completed", exact=True).first).to_be_visible()
        with client() as api:
            assert wait_for(lambda: finished_run(api, "my-ctr-demo")).state.is_completed()
            # The server records task runs a moment after they end.
            wait_for(lambda: len(task_runs_of(api, page.url)) == 9)
            assert f"{address}/runs/flow-run/" in said()
    page.reload()
    expect(page.get_by_text("100,000 rows in 3 shards").first).to_be_in_viewport()
    take_picture(page, "run")

    page.get_by_role("tab", name="Task Runs").click()
    for name in ("split train.txt", "fit train_02", "merge state", "write train_03", "publish"):
        expect(page.get_by_role("link", name=name, exact=True)).to_be_visible()
    page.get_by_role("tab", name="Artifacts").click()
    for key in ("ctr-summary", "ctr-columns", "ctr-plots"):
        expect(page.get_by_text(key).first).to_be_visible()
    page.get_by_text("ctr-shards").first.click()
    expect(page.get_by_role("row").filter(has_text="train_03.tfrecord")).to_contain_text("20000")
    assert all(url.startswith((control.running().url, "data:", "blob:")) for url in requested)

    page.goto((tmp_path / "shardmill-demo/ctr/report.html").as_uri())
    expect(page.get_by_role("img")).to_have_count(39)
    page.set_viewport_size({"width": 1200, "height": 1400})
    take_picture(page, "report")


# The words of the page that a line break cuts, though they would fit on a line of their own.
BROKEN_WORDS = """() => {
    const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w{2,30}/g)) {
            const range = document.createRange();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const isInPath = /\\S{40}/.test(texts.currentNode.data);
            if (range.getClientRects().length > 1 && !isInPath) broken.push(word[0]);
        }
    }
    return broken;
}"""


def test_every_jobs_report_is_readable_on_a_phone_and_a_desktop(page, server, tmp_path):
    write_log(tmp_path / "days/day_1", [*click_rows(500), *[["1", "x"]] * 250])
    (tmp_path / "days/day_2.part").write_text("late")
    given = {"ctr": {"inputs": tmp_path / "days", "on_bad_row": "skip", "settle_seconds": 0}}
    # Only a phone's browser lays out a page with no viewport as if it were 980 pixels wide.
    phone = page.context.browser.new_page(viewport={"width": 390, "height": 1400}, is_mobile=True)
    page.set_viewport_size({"width": 1280, "height": 1000})

    for name, job in JOBS.items():
        options = job.options()
        demo = options.demo_parameters | {options.positional: "demo:200"}
        summary = job.flow()(**demo | given.get(name, {}), out=tmp_path / name)
        for screen, width in ((phone, 390), (page, 1280)):
            screen.goto(Path(summary.report).as_uri())
            take_picture(screen, f"{name}-{width}")

            assert screen.evaluate("document.documentElement.scrollWidth") == width, name
            assert screen.evaluate(BROKEN_WORDS) == [], name
            pictures = screen.get_by_role("img")
            assert screen.get_by_role("img", name=re.compile(r"\w")).count() == pictures.count() > 0
            for note in summary.notes:
                expect(screen.get_by_text(note)).to_be_in_viewport()
