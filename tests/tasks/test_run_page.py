"""What a run says, where it says it, and how it treats the server."""

import json
import logging
import os
import re
import time
from html import unescape
from itertools import accumulate, islice
from pathlib import Path

import httpx
import pytest
from markdown_it import MarkdownIt
from prefect.client.orchestration import SyncPrefectClient
from prefect.flow_engine import run_flow
from prefect.runtime import flow_run

from shardmill import BadInput
from shardmill.cli.main import run as command
from shardmill.core.workspace import Workspace
from shardmill.errors import readable
from shardmill.options import JOBS
from shardmill.options.form import in_form_terms
from shardmill.server import control
from shardmill.stages.ctr.fit import gather_statistics
from shardmill.stages.run import Run
from shardmill.tasks.watch import poll_schedule
from tests.api import artifacts_of, client, logs_of, progress_of, run_id_in, wait_for
from tests.clicks import click_rows, published, write_log

LATIN_1 = os.fsdecode(b"caf\xe9")


def text_of(html):
    return unescape(re.sub("<[^>]*>", "", html))


def before_each_fit(monkeypatch, act):
    original = gather_statistics.function
    monkeypatch.setattr(gather_statistics, "function", lambda *args: (act(), original(*args))[1])


@pytest.mark.parametrize("job", JOBS)
def test_a_warning_reaches_the_result_the_page_and_the_report(server, job, tmp_path, monkeypatch):
    original = Run.all
    monkeypatch.setattr(
        Run,
        "all",
        lambda run, calls, **how: (
            run.note(f"<{LATIN_1}> *odd* \ud800") or original(run, calls, **how)
        ),
    )
    options, said = JOBS[job].options(), r"<caf\xe9> *odd* \ud800"
    given = options.demo_parameters | {options.positional: "demo:200", "out": tmp_path / "out"}

    summary = JOBS[job].flow()(**given)
    page = Path(summary.report).read_text()
    with client() as api:
        run_id = run_id_in(summary.run_url)
        message = api.read_flow_run(run_id).state.message
        lead = text_of(MarkdownIt().render(artifacts_of(api, run_id)[f"{job}-summary"]))
        warned = [log.message for log in logs_of(api, run_id) if log.level == 30]

    assert summary.notes[0] == said
    assert warned == summary.notes
    assert all(note in text_of(page[: page.index("<table>")]) for note in summary.notes)
    for text in (message, lead):
        assert all(part in text for part in (f"{summary.rows:,} ", said, summary.report))
    assert JOBS[job].flow()(**given).ran == []
    assert Path(summary.report).read_text() == page


def test_skipped_rows_are_counted_in_full(ctr, tmp_path):
    log = write_log(tmp_path / "train.txt", [*click_rows(5), *[["1", "x"]] * 250])

    summary = ctr(log, on_bad_row="skip")

    page = text_of(Path(summary.report).read_text())
    assert page.index("Dropped: 250 bad.") < page.index("Rejected rows (the first 100 of 250)")
    with client() as api:
        message = api.read_flow_run(run_id_in(summary.run_url)).state.message
    assert re.match(r"5 rows in 1 shard \(.*\)\. Dropped: 250 bad\.", message)


def test_an_append_that_adds_nothing_still_reports_its_warnings(ctr, tmp_path):
    write_log(tmp_path / "days/day_1", 5)
    report = Path(ctr(tmp_path / "days", append=True).report)
    clean = published(tmp_path / "out")
    late = write_log(tmp_path / "days/day_2.part", 5)

    summary = ctr(tmp_path / "days", append=True)

    assert "day_2.part" in summary.notes[0]
    assert summary.notes[0] in text_of(report.read_text())
    assert command(["verify", summary.out]) == 0
    late.unlink()
    ctr(tmp_path / "days", append=True)
    assert published(tmp_path / "out") == clean


def test_a_failed_run_gives_its_warnings_and_leaves_no_folder(cli, tmp_path):
    write_log(tmp_path / "days/day_1", [*click_rows(5), ["1", "x"]])
    (tmp_path / f"days/{LATIN_1}.part").write_text("late")

    done = cli("ctr", "days", "--out", "new/out", "--settle-seconds", 0, "--json")

    result, (link, note, error) = json.loads(done.stdout), done.stderr.splitlines()
    assert (done.returncode, result["notes"], f"shardmill: {result['error']}") == (2, [note], error)
    assert r"caf\xe9.part" in note
    assert not (tmp_path / "new").exists()
    with client() as api:
        logs = logs_of(api, run_id_in(link))
    assert [log.message for log in logs if log.level > 20] == [note, result["error"]]


@pytest.mark.parametrize("job", JOBS)
def test_a_missing_path_in_latin_1_gets_through_prefect(server, job, tmp_path):
    state = JOBS[job].flow()(tmp_path / LATIN_1, tmp_path / "new/out", return_state=True)

    with pytest.raises(BadInput, match=r"caf\\xe9"):
        state.result()
    with client() as api:
        run = api.read_flow_run(state.state_details.flow_run_id)
    assert r"caf\\xe9" in json.dumps(run.parameters)
    assert r"caf\xe9" in run.state.message
    assert not list(tmp_path.iterdir())


def test_only_what_utf_8_cannot_hold_is_escaped():
    assert readable(f"{LATIN_1} café 字 \ud800 \0") == r"caf\xe9 café 字 \ud800 \x00"


@pytest.mark.parametrize("fail", [b"caf\xe9".decode, LATIN_1.encode])
def test_a_librarys_unicode_error_is_a_message(ctr, monkeypatch, fail):
    before_each_fit(monkeypatch, fail)

    with pytest.raises(BadInput, match=r"caf\\xe9"):
        ctr("demo:50")


def test_paths_past_prefects_limit_on_parameters_all_reach_the_run(ctr, tmp_path):
    first, last = (write_log(tmp_path / ("d" * 100) / f"day_{n}", click_rows(3, n)) for n in (1, 2))

    summary = ctr([first] * 5999 + [last])

    assert summary.rows == 6
    with client() as api:
        recorded = api.read_flow_run(run_id_in(summary.run_url)).parameters["inputs"]
    assert recorded == [str(first)] * 100 + ["... and 5,900 more"]


def test_a_urls_signature_is_not_recorded_with_the_run():
    signed = {"inputs": ["http://127.0.0.1/day_1?X-Amz-Signature=secret"]}

    assert JOBS["ctr"].flow().serialize_parameters(signed) == {"inputs": ["http://127.0.0.1/day_1"]}


def test_a_failed_artifact_is_a_warning(ctr, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        httpx.Response(500, request=httpx.Request("POST", "/artifacts/")).raise_for_status()

    monkeypatch.setattr(SyncPrefectClient, "create_artifact", refuse)

    summary = ctr(write_log(tmp_path / "train.txt", 5))

    assert summary.notes[-1] == "Prefect did not store all of this run's artifacts (HTTP 500)."
    with client() as api:
        assert api.read_flow_run(run_id_in(summary.run_url)).state.is_completed()


def test_a_refused_final_state_does_not_fail_a_finished_run(ctr, tmp_path, monkeypatch):
    original = SyncPrefectClient.set_flow_run_state

    def refuse_the_end(api, flow_run_id, state, force=False):
        if state.is_final():
            httpx.Response(500, request=httpx.Request("POST", "/set_state")).raise_for_status()
        return original(api, flow_run_id, state, force)

    monkeypatch.setattr(SyncPrefectClient, "set_flow_run_state", refuse_the_end)

    assert ctr(write_log(tmp_path / "train.txt", 5)).rows == 5


def test_a_retry_of_a_killed_run_stays_running(server, tmp_path, monkeypatch):
    flow, states = JOBS["ctr"].flow(), []
    given = {"inputs": ["demo:50"], "out": str(tmp_path / "out")}
    with client() as api:
        killed = api.create_flow_run(flow, parameters=given)
        lock = Path(Workspace(given["out"]).lock_uri)
        lock.parent.mkdir(parents=True)
        lock.write_text(str(killed.id))

        def look():
            wait_for(lambda: artifacts_of(api, flow_run.id))  # the watch is past its start
            states.append(api.read_flow_run(killed.id).state.name)

        before_each_fit(monkeypatch, look)
        run_flow(flow, flow_run=killed)

        assert [*states, api.read_flow_run(killed.id).state.name] == ["Running", "Completed"]


def test_a_long_run_makes_few_requests_and_still_hears_a_cancel_in_time():
    polls = list(islice(poll_schedule(), 100))
    ages = accumulate(pause for pause, _ in polls)
    by_minute = [0] * 20
    for age, (_, sends_progress) in zip(ages, polls, strict=True):
        by_minute[int(age // 60)] += 1 + sends_progress

    assert by_minute[0] <= 16
    assert max(by_minute[1:]) <= 8
    assert max(pause for pause, _ in polls) < 30


def test_a_form_user_is_told_the_field_not_the_flag():
    message = "a--out/x --y: use --on-bad-row skip, or --max-bad-rows to go on."

    assert in_form_terms(message, JOBS["ctr"].options()) == (
        "a--out/x --y: use `on_bad_row: skip`, or `max_bad_rows` to go on."
    )


def test_a_failed_task_logs_its_cause_and_the_proposed_recipe_leaves_no_folder(server, tmp_path):
    rows = [f"s{n % 9},{n}.25,{n % 2}\n" for n in range(60_000)]
    (tmp_path / "t.csv").write_text("".join(["shop,price,sold\n", *rows, "s1,2,3,0\n"]))

    state = JOBS["ctr"].flow()(
        tmp_path / "t.csv", tmp_path / "new/out", label="sold", settle_seconds=0, return_state=True
    )

    with client() as api:
        logs = logs_of(api, state.state_details.flow_run_id)
        (progress,) = progress_of(api, state.state_details.flow_run_id)
    (of_the_task,) = [log.message for log in logs if log.task_run_id]
    assert "line 60002: expected 3 fields, found 4" in of_the_task
    assert progress.description == "failed at fit: 0 of 1 tasks done"
    assert not (tmp_path / "new").exists()


def test_the_time_of_a_run_includes_the_wait_for_its_server(ctr, monkeypatch):
    original = control.ensure_running
    monkeypatch.setattr(control, "ensure_running", lambda: time.sleep(1.5) or original())
    started = time.monotonic()

    summary = ctr("demo:50")

    assert time.monotonic() - started - summary.seconds < 1.5


def test_the_log_says_what_was_proposed_and_nothing_new_is_no_warning(ctr, tmp_path):
    (tmp_path / "t.csv").write_text("shop,price,sold\na,1.5,0\nb,2.5,1\n")
    runs = [ctr(tmp_path / "t.csv", label="sold", append=True) for _ in range(2)]

    def levels(run, words):
        with client() as api:
            logs = logs_of(api, run_id_in(run.run_url))
        return {log.level for log in logs if words in log.message}

    assert levels(runs[0], "sold: label; shop: categorify; price: bucketize") == {logging.INFO}
    assert levels(runs[1], "Nothing new") == {logging.INFO}
