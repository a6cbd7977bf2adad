"""A real browser, and the steps that a person takes in Prefect's UI."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from shardmill.server import control
from tests.api import wait_for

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


def saved(part, button, method, path):
    """Click a button of a page or dialog, and give the answer to the request that it makes."""

    def is_it(response):
        return response.request.method == method and re.search(path, response.url)

    with getattr(part, "page", part).expect_response(is_it) as answer:
        part.get_by_role("button", name=button, exact=True).click()
    assert answer.value.ok, answer.value.text()
    return answer.value


def submit(page):
    """The new run's id."""
    return saved(page, "Submit", "POST", "/create_flow_run").json()["id"]


def quick_run(page, shown="The folder to write to."):
    """From a deployment's page, once its form shows a text. Gives the new run's id."""
    page.get_by_role("button", name="Run", exact=True).first.click()
    page.get_by_role("menuitem", name="Quick run").click()
    expect(page.get_by_role("dialog").get_by_text(shown)).to_be_visible()
    run_id = saved(page.get_by_role("dialog"), "Run", "POST", "/create_flow_run").json()["id"]
    expect(page.get_by_role("dialog")).to_have_count(0)
    return run_id


def log_in(page, said):
    address = wait_for(lambda: re.search(r"UI: (\S+)", said()))[1]
    page.goto(address)
    page.get_by_placeholder("admin:pass").fill(control.password())
    page.get_by_role("button", name="Login").click()
    expect(page.get_by_role("link", name="Deployments").first).to_be_visible()
    return address
