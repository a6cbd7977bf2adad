"""Restating a day and rolling back, from the Prefect UI."""

import sys

from shardmill.deployments.loading import SHIPPED
from tests.api import client, finished_run, wait_for
from tests.browser import log_in, quick_run
from tests.days import FEATURES, Days


def test_a_day_is_restated_and_then_brought_back(page, background, tmp_path):
    days = Days(tmp_path, features=[*FEATURES, {"columns": "price", "names": "raw"}])
    days.add(1, 2, grow=True)
    before = days.rows()
    shipped = (SHIPPED / "corrections.yaml").read_text()
    own = shipped.replace("/data/click-shards", str(days.out)).replace("day_01", "day01")
    (served := tmp_path / "prefect.yaml").write_text(own.replace("to: 1", "to: 2"))
    days.write(1, price=lambda row: row["n"] % 100)

    def run_from_the_ui(name):
        page.get_by_role("link", name="Deployments").first.click()
        page.get_by_role("link", name=name).first.click()
        quick_run(page, "The dataset's folder.")
        with client() as api:
            assert wait_for(lambda: finished_run(api, name)).state.is_completed()

    with background(sys.executable, "-m", "shardmill", "serve", served) as said:
        log_in(page, said)
        run_from_the_ui("restate-day")
        assert [row["raw"] for row in days.rows().values()][:200] == [*range(100)] * 2
        run_from_the_ui("roll-back")

    assert (days.load().publication, days.rows()) == (4, before)
