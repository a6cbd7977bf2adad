import pytest

from shardmill import BadInput, ShardmillError
from shardmill.dataset.daily.journal import journal_of
from shardmill.plugins.jobs.ctr.days_report import days_of
from tests.clicks import published
from tests.days import DAY, FEATURES, Days

BROKEN = {
    "dear": ({"price": lambda row: row["price"] * 100}, "max_drift", "price", "lie elsewhere"),
    "empty": ({"user": lambda row: ""}, "max_drift", "user", "missing in 100.0% .* against 0.0%"),
    "new": ({"user": lambda row: f"u{row['n']}"}, "max_unseen", "user", r"96\.\d% .* against 0.0%"),
    "clicks": ({"click": lambda row: 1}, "max_label_change", "click", "to 100.00% from 25.00%"),
}


@pytest.fixture
def days(tmp_path):
    days = Days(tmp_path, features=FEATURES[1:])  # without the row's number, which drifts
    days.add(1, 2, spare_share=0.25)
    return days


def test_an_ordinary_day_passes_without_a_word(days):
    result = days.add(3, grow=True, max_unseen=0.01, max_drift=0.4, max_label_change=0.1)
    assert (result.notes, result.events) == ([], [])


@pytest.mark.parametrize("kind", BROKEN)
def test_a_broken_day_is_held_with_its_column_and_both_figures(days, kind):
    changes, limit, column, figures = BROKEN[kind]
    days.write(3, **changes)
    before = published(days.out)

    with pytest.raises(ShardmillError, match=rf"day03.csv, column {column}: .*{figures}") as error:
        days.run(**{limit: 0.4})
    assert not isinstance(error.value, BadInput)  # which would exit with 2
    assert published(days.out) == before
    assert days.add(3, grow=True, **{limit: 0.4}).rows == 600


def test_a_day_that_is_unusual_but_not_broken_is_published_with_a_warning_and_an_event(days):
    days.write(3, price=lambda row: row["price"] * 3)
    result = days.run(grow=True)

    assert result.rows == 600
    assert any("day03.csv, column price" in note for note in result.notes)
    [(event, _, payload)] = result.events
    assert event == "shardmill.day.doubtful"
    assert [(each["check"], each["column"]) for each in payload["findings"]] == [("drift", "price")]


def test_a_limit_that_is_given_takes_the_place_of_the_default(days):
    days.write(3, **BROKEN["clicks"][0])
    assert days.run(max_label_change=4, max_unseen=0.2).rows == 600


def test_a_held_day_can_be_accepted(days):
    days.write(3, **BROKEN["dear"][0])
    result = days.run(max_drift=0.4, accept=["day03.csv"])
    assert result.rows == 600
    assert any("column price" in note for note in result.notes)


def test_a_skipped_day_stays_out_until_it_changes(days):
    days.write(3, **BROKEN["dear"][0])
    days.run(max_drift=0.4, skip=["day03.csv"])
    assert days.add(4, max_drift=0.6, grow=True).rows == 600
    assert days.add(3, max_drift=0.6, grow=True).rows == 800


def test_a_day_with_a_wrong_clock_does_not_expire_all_others(days):
    days.write(3, time=lambda row: row["time"] + 365 * DAY)
    with pytest.raises(ShardmillError, match="the days kept expire"):
        days.run(keep="30d")


def test_each_day_has_its_figures(days):
    result = days.add(3, 4, max_unseen=1)
    figures = days_of(journal_of(result.manifest))

    assert [(day["publication"], day["rows"], day["label_rate"]) for day in figures] == [
        (number, 200, 0.25) for number in (1, 2, 3, 4)
    ]
    # The 20 items of the first day leave room for 6 more.
    assert [day["unseen"] for day in figures] == [0, 0, 0.1, 0.3]
    assert [day["vocabulary"] for day in figures] == [45, 49, 51, 51]
    assert "Days: unseen %" in (days.out / "report.html").read_text()
