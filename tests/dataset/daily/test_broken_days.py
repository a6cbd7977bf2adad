"""With no limit given, a plainly broken day is held back, and an ordinary one is not."""

import shutil

import pytest

from shardmill import BadInput, ShardmillError
from tests import traffic
from tests.clicks import published
from tests.days import DAY, FEATURES, Days, day_rows
from tests.serverless import rows_in, run_forget, run_job

NIGHTS = 9
COUNT = {"columns": "click", "names": "seen", "window": {"by": "user", "take": "count"}}


def night(folder, **given):
    given = {"recipe": traffic.RECIPE, **traffic.nightly_parameters(), **given}
    return run_job(folder / "logs", folder / "out", **given)


@pytest.fixture(scope="module")
def first_nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    (folder / "logs").mkdir()
    for day in range(NIGHTS):
        traffic.write_day(folder / "logs", day)
        night(folder)
    return folder


@pytest.fixture
def shop(first_nights, tmp_path):
    shutil.copytree(first_nights / "out", tmp_path / "out")
    (tmp_path / "logs").mkdir()
    return tmp_path


def test_a_week_with_a_weekend_and_new_campaigns_is_published_whole(shop):
    assert len(rows_in(shop / "out")) == sum(len(traffic.rows_of(day)) for day in range(NIGHTS))


@pytest.mark.parametrize("kind", traffic.BREAKS)
def test_a_broken_day_is_held_until_it_is_mended(shop, kind):
    broken, message = traffic.BREAKS[kind]
    traffic.write_day(shop / "logs", NIGHTS, broken(NIGHTS))
    before = published(shop / "out")

    with pytest.raises(ShardmillError, match=f"day009.csv.*{message}.*--accept day009.csv"):
        night(shop)

    assert published(shop / "out") == before
    traffic.write_day(shop / "logs", NIGHTS)
    assert night(shop).manifest.inputs[-1].rows == len(traffic.rows_of(NIGHTS))


def test_a_proposed_recipe_has_its_days_checked_too(tmp_path):
    (tmp_path / "logs").mkdir()
    for day in range(4):
        traffic.write_day(tmp_path / "logs", day)
        night(tmp_path, recipe=None, label="click")
    for broken, message in traffic.BREAKS.values():
        traffic.write_day(tmp_path / "logs", 4, broken(4))
        with pytest.raises(ShardmillError, match=message):
            night(tmp_path, recipe=None)


def test_a_skipped_day_does_not_make_the_next_broken_one_look_usual(shop):
    cents = traffic.BREAKS["cents"][0]
    traffic.write_day(shop / "logs", 9, cents(9))
    night(shop, skip="day009.csv")
    traffic.write_day(shop / "logs", 10, cents(10))

    with pytest.raises(ShardmillError, match=r"day010\.csv, column price"):
        night(shop)


def test_an_accepted_days_findings_stay_in_the_report_as_long_as_the_day(shop):
    traffic.write_day(shop / "logs", 9, traffic.BREAKS["no clicks"][0](9))
    night(shop, accept="day009.csv")
    shown = []
    for day in (10, 11):
        traffic.write_day(shop / "logs", day)
        night(shop, keep="2")
        shown.append("its rate is 0.00%" in (shop / "out/report.html").read_text())

    assert shown == [True, False]


def test_a_change_that_was_accepted_on_two_days_in_a_row_is_the_new_usual(shop):
    cents = traffic.BREAKS["cents"][0]
    for day in (9, 10):
        name = traffic.write_day(shop / "logs", day, cents(day)).name
        with pytest.raises(ShardmillError, match="times larger"):
            night(shop)
        night(shop, accept=name)
    for day in (11, 12):
        traffic.write_day(shop / "logs", day, cents(day))
        assert night(shop).manifest.inputs[-1].uri.endswith(f"day{day:03}.csv")


@pytest.mark.parametrize("usual_rows", [12, 60])
def test_small_days_pass_though_they_vary_by_chance(tmp_path, usual_rows):
    (tmp_path / "logs").mkdir()
    days = [traffic.rows_of(day, usual_rows) for day in range(15)]
    days[0][0]["click"] = 1
    for day, rows in enumerate(days):
        traffic.write_day(tmp_path / "logs", day, rows)
        result = night(tmp_path)

    assert result.rows == sum(map(len, days))


def test_days_that_have_all_of_a_few_possible_rows_are_no_repeats(tmp_path):
    (tmp_path / "logs").mkdir()
    recipe = {"label": "click", "features": [{"columns": ["device", "hour"], "ops": "categorify"}]}
    for day in range(5):
        rows = [row | {"hour": row["time"][11:13]} for row in traffic.rows_of(day)]
        traffic.write_day(tmp_path / "logs", day, rows)
        result = night(tmp_path, recipe=recipe)
    assert len(result.manifest.inputs) == 5

    traffic.write_day(tmp_path / "logs", 5, rows[:0:-1])
    with pytest.raises(ShardmillError, match=r"repeats the rows of .*day004"):
        night(tmp_path, recipe=recipe)


def test_a_file_of_many_days_does_not_make_one_day_look_short(tmp_path):
    (tmp_path / "logs").mkdir()
    traffic.write_day(
        tmp_path / "logs", 0, [r for day in range(14) for r in traffic.rows_of(day, 300)]
    )
    night(tmp_path)
    traffic.write_day(tmp_path / "logs", 14, traffic.rows_of(14, 300))

    assert len(night(tmp_path).manifest.inputs) == 2


def test_tokens_that_find_no_id_hold_their_day_until_the_vocabulary_may_grow(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2)
    days.write(3)

    with pytest.raises(ShardmillError, match="column item: .* 2 new tokens .* --grow"):
        days.run()
    days.run(grow=True)
    assert len({ids.pop() for ids in days.ids("item").values()}) == 28


def test_tokens_that_the_recipe_itself_turns_away_hold_no_day(tmp_path):
    ops = [{"categorify": {"max_size": 22}}]
    days = Days(tmp_path, features=[FEATURES[0], {"columns": "item", "ops": ops}])

    assert days.add(1, 2, 3, spare_share=0).rows == 600


def test_a_day_that_is_delivered_twice_in_one_night_is_held(tmp_path):
    days = Days(tmp_path)
    days.write(1)
    days.write(2, day_rows(1)[5:])

    with pytest.raises(ShardmillError, match=r"day02.csv: it repeats the rows of .*day01.csv"):
        days.run()


def test_a_repeat_is_found_after_a_feature_was_added_and_in_spite_of_down_sampling(tmp_path):
    days = Days(tmp_path, features=FEATURES[:2], downsample={"keep_negatives": 0.3})
    days.add(1)
    days.recipe["features"] = FEATURES
    days.add(2)
    days.write(3, day_rows(1)[1:])

    with pytest.raises(ShardmillError, match="repeats the rows of"):
        days.run()


def test_a_name_may_be_used_again_for_a_later_day_once_it_has_expired(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, keep="1", grow=True)
    days.write(1, day_rows(3))
    days.run(keep="1", grow=True)
    assert days.days_kept() == [3]

    days.write(2, day_rows(2)[:1])
    with pytest.raises(ShardmillError, match="changed since it expired"):
        days.run(keep="1", grow=True)


def test_a_late_row_holds_no_day_and_is_seen_by_the_windows_after_it(tmp_path):
    late = [*day_rows(2), day_rows(1)[0] | {"n": 2999}]
    for name in ("plain", "windowed"):
        (tmp_path / name).mkdir()
    plain, windowed = (
        Days(tmp_path / "plain"),
        Days(tmp_path / "windowed", features=[*FEATURES, COUNT]),
    )
    for days in (plain, windowed):
        days.add(1)
        days.write(2, late)

    assert plain.run().rows == 401
    assert windowed.run().rows == 401
    assert [windowed.rows()[n]["seen"] for n in (1000, 2999, 1025, 2000)] == [0, 0, 2, 9]


@pytest.mark.parametrize(
    "feature",
    [
        COUNT,
        {"columns": "item", "names": "last", "history": {"by": "user", "last": 3}, "ops": "text"},
        {"columns": "item", "names": "rate", "ops": "target_encode"},
    ],
    ids=lambda feature: feature["names"],
)
def test_a_feature_that_needs_a_lost_input_is_not_added(tmp_path, feature):
    days = Days(tmp_path)
    days.add(1)
    (days.inputs / "day01.csv").unlink()
    days.recipe["features"] = [*FEATURES, feature]

    with pytest.raises(BadInput, match=f"new feature {feature['names']}\\. .* without append"):
        days.add(2)
    with pytest.raises(BadInput, match="would be wrong without the days before"):
        days.run(accept=feature["names"])


def test_a_new_feature_is_fitted_on_the_train_split_alone(tmp_path):
    days = Days(tmp_path, split={"latest": {"valid": "1d"}})
    days.write(1)
    days.add(2)
    days.recipe["features"] = [*FEATURES, {"columns": "price", "names": "z", "ops": "min_max"}]
    days.add(3, grow=True)

    scaled = [row["z"] for row in rows_in(days.out, "train")]
    assert (min(scaled), max(scaled)) == (0, 1)


@pytest.mark.parametrize("order", [{}, {"time": None, "order": "input"}], ids=["time", "input"])
def test_fitted_state_takes_later_events_and_refuses_its_own(tmp_path, order):
    days = Days(tmp_path, features=[*FEATURES, COUNT], **order)
    first = days.write(1)
    days.run(append=False)
    run_job(days.write(2), tmp_path / "later", fitted=days.out)
    assert rows_in(tmp_path / "later")[0]["seen"] == 8

    days.write(1, click=lambda row: row["n"] % 2)
    with pytest.raises(BadInput, match="count them twice"):
        run_job(first, tmp_path / "again", fitted=days.out)


def test_a_time_far_ahead_is_refused_without_append_too(tmp_path):
    days = Days(tmp_path)
    days.write(1, time=lambda row: row["time"] + (row["n"] == 1007) * 30_000 * DAY)

    with pytest.raises(BadInput, match="column time: it has 1 row from 2106"):
        days.run(append=False)


def test_times_are_recorded_for_a_first_day_large_enough_to_cache_its_parsing(tmp_path):
    days = Days(tmp_path, features=FEATURES[1:])
    days.write(1, day_rows(1, 400) * 300)
    days.run(keep="1d")
    days.write(2)

    assert days.run(keep="1d", accept="day02.csv").rows == 200


class TestLabelsFromASideTable:
    def days(self, folder, label, labels):
        self.table = folder / "orders.csv"
        self.write(labels)
        join = [{"path": str(self.table), "on": "n", "columns": ["bought"]}]
        days = Days(folder, label=label, join=join)
        days.add(1)
        return days

    def write(self, labels):
        self.table.write_text("n,bought\n" + "".join(f"{n},{y}\n" for n, y in labels.items()))

    def test_a_table_of_every_label_may_gain_those_of_new_rows_and_change(self, tmp_path):
        labels = {row["n"]: row["click"] for day in (1, 2) for row in day_rows(day)}
        days = self.days(tmp_path, "bought", {n: y for n, y in labels.items() if n < 2000})
        self.write(labels)
        days.add(2)
        assert {n: row["bought"] for n, row in days.rows().items()} == labels

        self.write(labels | {1001: 1})
        days.run()
        assert {n: row["bought"] for n, row in days.rows().items()} == labels | {1001: 1}

    def test_a_new_row_in_a_table_of_positives_may_be_an_old_rows(self, tmp_path):
        label = {"column": "bought", "positive": ["1"], "negative": [""]}
        days = self.days(tmp_path, label, {1000: 1})
        self.write({1000: 1, 1007: 1, 2000: 1})
        days.add(2)
        assert [n for n, row in days.rows().items() if row["bought"]] == [1000, 1007, 2000]

        (days.inputs / "day01.csv").unlink()
        self.write({1000: 1, 1007: 1, 2000: 1, 3000: 1})
        with pytest.raises(BadInput, match="day01.csv is gone.* --accept .*orders.csv"):
            days.add(3, grow=True)
        assert days.run(accept="orders.csv", grow=True).rows == 600

    def test_a_table_that_is_gone_stops_new_days(self, tmp_path):
        days = self.days(tmp_path, "bought", {row["n"]: row["click"] for row in day_rows(1)})
        self.table.unlink()

        with pytest.raises(BadInput, match=r"orders\.csv does not exist"):
            days.add(2)


def test_an_input_that_lost_more_than_the_forgotten_rows_can_be_skipped(tmp_path):
    days = Days(tmp_path)
    days.add(1)
    run_forget(days.out, "user", ["user03x"])
    days.write(1, [row for row in day_rows(1) if row["user"] not in ("user03x", "user04x")])

    with pytest.raises(BadInput, match=r"--skip .*day01\.csv"):
        days.add(2)
    assert days.run(skip="day01.csv").rows == 2 * 192
    assert days.add(3, grow=True).rows == 3 * 192
