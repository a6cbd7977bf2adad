"""Labels, windows and histories from a second log, and the aggregates that windows can take."""

import math
import random
import statistics
from fractions import Fraction

import duckdb
import pandas as pd
import pytest

import shardmill
from shardmill import BadInput, ShardmillError
from shardmill.engine.events import attribution
from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.engine.events.routes import ROUTES, taking
from tests.serverless import rows_in, run_job

DAY = 86_400
RECIPE = """
time: {column: shown_at, format: unix}
logs:
  orders: {path: orders/, time: {column: paid_at, format: unix}}
label: {name: bought, from: orders, on: [user, item], within: 7d}
features:
  - {columns: n, type: int64}
  - {columns: amount, names: spent_30d, window: {from: orders, by: user, over: 30d, take: sum}}
  - columns: item
    names: bought_before
    history: {from: orders, by: user, last: 20}
    ops: [categorify]
"""
QUERY = """
WITH credited AS (
    SELECT max_by(s.n, s.shown_at * 10000 + s.n) AS n FROM orders o JOIN shown s USING (user, item)
    WHERE o.paid_at - s.shown_at BETWEEN 0 AND 7 * 86400 GROUP BY o.number
)
SELECT n, (n IN (SELECT n FROM credited))::INT AS bought,
    (SELECT coalesce(sum(amount), 0) FROM orders o WHERE o.user = s.user
        AND s.shown_at - o.paid_at BETWEEN 1 AND 30 * 86400) AS spent_30d,
    coalesce((SELECT list(item ORDER BY paid_at, number)[-20:] FROM orders o
        WHERE o.user = s.user AND o.paid_at < s.shown_at), []) AS bought_before
FROM shown s ORDER BY n
"""


@pytest.fixture
def logs(tmp_path):
    """Forty days of impressions in random order, and the orders of those days."""
    draw = random.Random(1)

    def event(time):
        user, item = f"u{draw.randrange(12)}", f"i{draw.randrange(12)}"
        return {"user": user, "item": item, time: draw.randrange(40 * 4) * DAY // 4}

    shown = pd.DataFrame({"n": n} | event("shown_at") for n in range(900))
    orders = pd.DataFrame({"number": n, "amount": n % 9 + 1} | event("paid_at") for n in range(300))
    (tmp_path / "orders").mkdir()
    shown.to_csv(tmp_path / "shown.csv", index=False)
    orders[:150].to_csv(tmp_path / "orders/a.csv", index=False)
    orders[150:].to_parquet(tmp_path / "orders/b.parquet")
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return shown, orders


def run(tmp_path, **given):
    return run_job(
        tmp_path / "shown.csv", tmp_path / "out", recipe=tmp_path / "recipe.yaml", **given
    )


def expected(logs):
    shown, orders = logs  # noqa: RUF059 (the query reads them by name)
    cursor = duckdb.execute(QUERY)
    names = [each[0] for each in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def with_tokens(out):
    dataset, rows = shardmill.load(out), rows_in(out)
    tokens = dataset.tokens("bought_before", range(dataset.embedding_sizes["bought_before"]))
    return [row | {"bought_before": tokens[row["bought_before"]].tolist()} for row in rows]


@pytest.mark.parametrize("route", ROUTES)
def test_labels_windows_and_histories_equal_duckdbs(tmp_path, logs, route, monkeypatch):
    monkeypatch.setattr(attribution, "PARTITION_ORDERS", 120)
    with taking(route):
        run(tmp_path, final=True, rows_per_shard=250, workers=2)

    assert with_tokens(tmp_path / "out") == expected(logs)


def test_only_mature_rows_are_published_and_the_others_follow(tmp_path, logs):
    shown, orders = logs
    until = min(shown.shown_at.max(), orders.paid_at.max()) - 7 * DAY
    mature = set(shown.n[shown.shown_at <= until])

    first = run(tmp_path)

    assert with_tokens(tmp_path / "out") == [row for row in expected(logs) if row["n"] in mature]
    assert first.manifest.dropped == {"waiting for a label": 900 - len(mature)}
    assert run(tmp_path, append=True, final=True).manifest.dropped == {}
    assert sorted(with_tokens(tmp_path / "out"), key=lambda row: row["n"]) == expected(logs)
    assert shardmill.load(tmp_path / "out", since=1).rows == 900 - len(mature)


def test_the_report_has_the_unmatched_share_and_the_delays(tmp_path, logs):
    shown, orders = logs
    pairs = orders.merge(shown, on=["user", "item"]).eval("delay = paid_at - shown_at")
    delays = pairs[pairs.delay.between(0, 7 * DAY)].groupby("number").delay.min()

    journal = run(tmp_path).manifest.details["journal"]

    credits = [day["credits"]["bought"] for day in journal["publications"][0]["log_days"]]
    assert sum(each["unmatched"] for each in credits) == 300 - len(delays)
    bins = (delays // (DAY // 4)).clip(upper=27).value_counts()
    assert [sum(each["delays"][at] for each in credits) for at in range(28)] == [
        bins.get(at, 0) for at in range(28)
    ]
    page = (tmp_path / "out/report.html").read_text()
    assert "matched no row" in page
    assert "bought: events by their delay in hours" in page


def test_a_fit_in_memory_and_a_later_run_give_the_same_rows(tmp_path, logs):
    run(tmp_path)
    rows = rows_in(tmp_path / "out")

    encoder = shardmill.Encoder(recipe=tmp_path / "recipe.yaml")
    frame = encoder.fit_transform(logs[0])
    run_job(tmp_path / "shown.csv", tmp_path / "test", fitted=tmp_path / "out")

    assert frame["spent_30d"].tolist() == [row["spent_30d"] for row in rows]
    assert encoder.transform(logs[0])["spent_30d"].tolist() == [
        r["spent_30d"] for r in expected(logs)
    ]
    assert rows_in(tmp_path / "test") == rows
    (tmp_path / "orders/a.csv").unlink()
    with pytest.raises(BadInput, match=r"no longer has .*a\.csv"):
        run_job(tmp_path / "shown.csv", tmp_path / "again", fitted=tmp_path / "out")


def test_down_sampling_and_negatives_go_by_the_credited_label(tmp_path, logs):
    bought = {row["n"] for row in expected(logs) if row["bought"]}
    for rule in ("downsample: {keep_negatives: 0.1}", "negatives: {column: item, by: user}"):
        (tmp_path / "recipe.yaml").write_text(f"{RECIPE}{rule}\n")
        run(tmp_path, final=True)

        rows = rows_in(tmp_path / "out")
        assert {row["n"] for row in rows if row["bought"]} == bought
        assert len(rows) < 450 if "downsample" in rule else len(rows) > 900


def test_a_vocabulary_learns_no_order_from_after_the_train_split(tmp_path, logs):
    (tmp_path / "orders/c.csv").write_text(
        f"user,item,paid_at,amount\nu1,late,{35 * DAY},1\nu1,early,5,1\n"
    )
    split = f"split: {{time: shown_at, time_format: unix, starts: {{test: {30 * DAY}}}}}\n"
    (tmp_path / "recipe.yaml").write_text(RECIPE + split)

    run(tmp_path, final=True)

    dataset = shardmill.load(tmp_path / "out")
    tokens = set(dataset.tokens("bought_before", range(dataset.embedding_sizes["bought_before"])))
    assert tokens & {"early", "late"} == {"early"}


def test_orders_that_match_no_row_or_come_twice_are_not_published(tmp_path, logs):
    orders = logs[1]
    run(tmp_path, append=True)

    orders[:150].assign(number=0).to_csv(tmp_path / "orders/c.csv", index=False)
    with pytest.raises(ShardmillError, match=r"c\.csv: it repeats the rows of .*a\.csv"):
        run(tmp_path, append=True)
    orders.assign(user=orders.user.str.upper()).to_csv(tmp_path / "orders/c.csv", index=False)
    with pytest.raises(ShardmillError, match="none of its events is credited to a row"):
        run(tmp_path, append=True, grow=True)


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("from: orders, on", "from: order, on", "no log 'order'.*orders"),
        (", within: 7d", "", "needs `name`, `on` and `within`"),
        ("take: sum", "take: [sum, total]", r"features\[1\].window.take"),
        ("take: sum", "take: decayed_sum", "`half_life` go together"),
        ("columns: amount", "columns: amuont", "a.csv has no column 'amuont'.*amount"),
        ("within: 7d", "within: 70d", "all must still wait.*--final"),
        ("path: orders/", "path: absent/", "The log orders: .*absent does not exist"),
    ],
)
def test_a_mistake_is_named(tmp_path, logs, old, new, complaint):
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace(old, new))

    with pytest.raises(BadInput, match=complaint):
        run(tmp_path)


def test_a_recipe_with_logs_is_written_and_read_back(tmp_path, logs):
    recipe = load_recipe(str(tmp_path / "recipe.yaml"))
    (tmp_path / "again.yaml").write_text(text := recipe.to_yaml())

    assert load_recipe(str(tmp_path / "again.yaml")) == recipe
    assert "version: 3" in text


def windows(tmp_path, rows, window, column="x", **feature):
    pd.DataFrame(rows, columns=["time", "x"]).assign(key="k").to_csv(
        tmp_path / "log.csv", index=False
    )
    feature = {"columns": column, "window": {"by": "key"} | window} | (
        feature or {"type": "float64"}
    )
    recipe = {"time": {"column": "time", "format": "unix"}, "features": [feature]}
    run_job(
        tmp_path / "log.csv", tmp_path / "out", recipe=recipe | {"output": {"format": "parquet"}}
    )
    return shardmill.load(tmp_path / "out").to_pandas()


def test_lists_give_a_feature_for_each_pair(tmp_path):
    window = {"take": ["sum", "decayed_sum"], "over": ["10s", "1m"], "half_life": "10s"}

    frame = windows(tmp_path, [(0, 8), (10, 4), (20, 0)], window)

    assert list(frame) == ["x_sum_10s", "x_sum_1m", "x_decayed_sum_10s", "x_decayed_sum_1m"]
    assert frame.iloc[2].tolist() == pytest.approx([4, 12, 2, 4], rel=1e-12)


def test_a_deviation_is_exact_where_floats_would_cancel(tmp_path):
    values = [-1e15 + step for step in (0, 0.125, 0.5, 3, 0.25)] + [3e18, 0.1]

    found = windows(tmp_path, list(enumerate(values)), {"take": "std"})["x"].tolist()

    exact = [math.sqrt(statistics.variance(map(Fraction, values[:at]))) for at in range(2, 7)]
    assert found == pytest.approx([0, 0, *exact], rel=1e-14)


def test_a_decayed_sum_is_right_across_many_half_lives(tmp_path):
    rows = [(time, 1000 + time) for time in range(0, 400, 7)]

    found = windows(tmp_path, rows, {"take": "decayed_sum", "half_life": "2s"})["x"].tolist()

    exact = [sum(x * 0.5 ** ((now - t) / 2) for t, x in rows if t < now) for now, _ in rows]
    assert found == pytest.approx(exact, rel=1e-12)


def test_the_last_value_may_be_a_token(tmp_path):
    rows = [(1, "a"), (2, ""), (3, "b"), (30, "a"), (31, "c")]

    ids = windows(tmp_path, rows, {"take": "last", "over": "9s"}, ops="categorify")["x"]

    assert shardmill.load(tmp_path / "out").tokens("x", ids).tolist() == [None, "a", "a", None, "a"]
