"""A dataset's page: its order, its days, and in a browser its table and its narrow layout."""

import random
import re
from unittest import mock

import pytest

from shardmill import ShardmillError
from shardmill.dataset.daily.journal import journal_of
from shardmill.plugins.jobs.ctr.audit.stored import stored_audit
from shardmill.plugins.jobs.ctr.day_charts import day_charts
from shardmill.stages.ctr import audit
from tests.browser import page as page
from tests.browser import take_picture
from tests.days import Days
from tests.report.planted import RECIPE, planted_rows, write_rows
from tests.report.test_hostile_text import HOSTILE, tags_and_text
from tests.report.wide import hidden_parts, wide_report
from tests.serverless import run_job


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    run_job(write_rows(folder / "log.csv", planted_rows()), folder / "shop", recipe=RECIPE)
    return folder / "shop/report.html"


def test_the_page_opens_with_splits_findings_and_loading_and_ends_with_checksums(report):
    text, rows = report.read_text(), planted_rows()

    headings = re.findall(r"<h[12].*?>(.*?)<", text)
    assert headings == [
        *("log.csv", "Findings", "Use it", "Features", "Sample rows", "Inputs", "Shards")
    ]
    for split in ("train", "test"):
        own = [row["click"] for row in rows if row["part"] == split]
        cells = [split, f"{len(own):,}", f"{sum(own) / len(own):.1%}"]
        assert re.search("</td><td[^>]*>".join(cells), text.partition("Findings")[0])


def test_sample_rows_have_the_raw_value_beside_the_written_one(report):
    text = tags_and_text(report.read_text().partition('id="sample-rows"')[2])[1]
    first = planted_rows()[:3]

    # Ids go by first appearance in train, and the first row is not in train.
    assert f"{first[1]['country']} → 0" in text
    assert all(f"{row['price']} → " in text for row in first)


def test_names_and_tokens_stay_text(tmp_path):
    def tags(text, folder):
        draw, name = random.Random(0), text.replace("\n", " ")
        rows = [{"y": at % 2, name: draw.choice([text, text[:9]]), "k": text} for at in range(40)]
        recipe = {"label": "y", "features": [{"columns": [name, "k"], "ops": "categorify"}]}
        run_job(write_rows(tmp_path / f"{folder}.csv", rows), tmp_path / folder, recipe=recipe)
        return tags_and_text(
            (tmp_path / folder / "report.html").read_text().split("Inputs</h2>")[0]
        )

    hostile, plain = tags(HOSTILE, "a"), tags("x" * len(HOSTILE), "b")

    assert hostile[0] == plain[0]
    assert HOSTILE[:30] in hostile[1]


def label_rates(charts):
    return next(each for each in charts if each.title == "Days: label rate %").points


def test_days_are_drawn_against_their_baseline_and_limit(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, grow=True)
    days.write(3, click=lambda row: 0)
    with mock.patch.object(audit, "day_charts", wraps=day_charts) as drawn:
        with pytest.raises(ShardmillError, match="Nothing was published"):
            days.run(grow=True, max_label_change=0.2)
        held = label_rates(day_charts(*drawn.call_args.args))
    days.run(grow=True, max_label_change=0.2, accept="day03.csv")
    days.write(4, click=lambda row: 0)
    manifest = days.run(grow=True, skip="day04.csv").manifest

    points = label_rates(
        day_charts(journal_of(manifest), stored_audit(str(days.out), manifest).bands)
    )
    assert [each.mark for each in held] == [None, None, "held"]
    assert [each.mark for each in points] == [None, None, "accepted", "skipped"]
    assert points[2][:5] == held[2][:5] == ("day03.csv", 0, 25, 20, 30)
    text = (days.out / "report.html").read_text()
    assert all(f'class="{part}"' in text for part in ("baseline", "limit", "accepted", "skipped"))
    assert ">16.7%<" in text  # 100 clicks in the three days' 600 rows


def test_the_table_sorts_and_searches_offline(report, page):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: errors.append(message.text))
    page.goto(report.as_uri())

    def names():
        rows = page.locator("#feature-table tbody tr:visible th")
        return rows.evaluate_all("cells => cells.map(cell => cell.dataset.value)")

    assert page.title() == "shop"
    assert f'shardmill.load("{report.parent}")' in page.locator("pre").inner_text()
    page.get_by_role("button", name="AUC").click()
    assert names()[:2] == ["outcome", "strong"]
    page.get_by_role("searchbox").fill("copy")
    assert sorted(names()) == ["country_name", "price_again"]
    page.get_by_role("searchbox").fill("germany")
    assert names() == ["country_name"]
    assert (requests, errors) == ([report.as_uri()], [])


def test_no_figure_is_hidden_on_a_phone_or_a_desk(tmp_path, page):
    page.goto(wide_report(tmp_path, 40).as_uri())

    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 1400})
        take_picture(page, f"report-40-{width}")
        assert hidden_parts(page) == []
