"""The walk and the exchange write the same files, whether tokens travel as codes or as text."""

import random
from collections import Counter

import pandas as pd
import pytest

from tests.clicks import published
from tests.engine.events import loops
from tests.engine.events.routes import ROUTES, taking
from tests.serverless import rows_in, run_job

# A token that is seen once gets no id, and so no code.
ITEM = {"categorify": {"shared": "item", "min_count": 2}}
HISTORY = {"by": "user", "last": 3, "within": "9s"}
PRICES = {"by": ["user", "item"], "last": 2, "where": [{"column": "click", "one_of": [1]}]}
WINDOWS = {
    "count": {"by": "user", "over": "4s"},
    "mean": {"by": "item", "delay": "1s"},
    "max": {"by": "item", "over": "5s"},
    "since_last": {"by": "user", "over": "6s"},
}


def recipe_with(ties="hidden", **rules):
    windows = (
        {
            "columns": "x",
            "names": take,
            "window": rule | {"take": take},
            "ops": {"fill": -1},
            "type": "float64",
        }
        for take, rule in WINDOWS.items()
    )
    features = [
        {"columns": "id", "type": "int64"},
        {"columns": "user", "ops": {"categorify": {"min_count": 2}}},
        {"columns": "item", "ops": ITEM},
        {"columns": "item", "names": "items", "history": HISTORY, "ops": ITEM},
        {"columns": "id", "names": "ids", "history": PRICES, "type": "int64"},
        *windows,
    ]
    time = {"column": "time", "format": "unix", "ties": ties}
    return {"time": time, "features": features, "output": {"format": "parquet"}, **rules}


def log_of(rows):
    """In time order, with ties, missing keys and values, long tokens, and some that occur once."""
    draw = random.Random(rows)
    return [
        {
            "id": number,
            "user": draw.choice(["a", "a", "a", "b", "a user with a long name", "", f"u{number}"]),
            "item": draw.choice(["p", "p", "q", "an item with a long name", "", f"i{number}"]),
            "time": number // 3,
            "x": draw.choice([None, 0.1, -2.5, 7.0, 1e12]),
            "click": draw.randrange(2),
        }
        for number in range(rows)
    ]


def files_of(folder, log, count=3):
    size = -(-len(log) // count)
    return [
        loops.write_log(folder / f"day{at}.csv", log[at * size : (at + 1) * size])
        for at in range(count)
    ]


def stages_in(summary):
    return {name.split()[0] for name in summary.ran} & {"walk", "send", "follow"}


def require_plain_values(out, log, ties="hidden"):
    rows = rows_in(out)
    ids = {event["id"]: row["item"] for event, row in zip(log, rows, strict=True)}
    for event, row in zip(log, rows, strict=True):
        assert row["items"] == [ids[at] for at in loops.history(log, event, HISTORY, ties, "id")]
        assert row["ids"] == loops.history(log, event, PRICES, ties, "id")
        for take, rule in WINDOWS.items():
            expected = loops.window(log, event, rule | {"take": take}, ties)
            assert row[take] == pytest.approx(expected, rel=1e-15)


def past_of(out):
    """Each aggregate's stored rows, whose order does not depend on the number of files."""
    return {
        folder.name: pd.concat(
            map(pd.read_parquet, sorted(folder.iterdir(), key=lambda f: int(f.name.split("-")[0])))
        ).to_dict("list")
        for folder in (out / "fitted/past").iterdir()
    }


def shards_of(out):
    return {file.name: file.read_bytes() for file in out.glob("*.parquet")}


@pytest.mark.parametrize(("is_shuffled", "ties"), [(False, "hidden"), (True, "input_order")])
def test_every_route_gives_the_same_shards_and_state(tmp_path, is_shuffled, ties):
    log, found = log_of(60), []
    if is_shuffled:
        log = [row | {"id": at} for at, row in enumerate(random.Random(0).sample(log, len(log)))]
    files = files_of(tmp_path, log)
    both = {"walk", "send", "follow"}
    stages = {"one round": {"walk"}, "state too large": both}
    stages |= dict.fromkeys(["rounds", "heavy keys"], both if is_shuffled else {"walk"})
    for workers, route in enumerate(ROUTES):
        with taking(route):
            summary = run_job(
                files,
                out := tmp_path / route,
                recipe=recipe_with(ties),
                rows_per_shard=9,
                workers=workers % 3 + 1,
            )

        found.append((shards_of(out), past_of(out)))
        assert found[-1] == found[0], route
        assert stages_in(summary) == stages.get(route, both - {"walk"})
    require_plain_values(out, log, ties)
    for route in ("exchange", "text and lists"):  # which have as many partitions
        assert published(tmp_path / route) == published(tmp_path / "one round")


def test_appended_days_may_each_take_another_route(tmp_path):
    log, recipe = log_of(70), recipe_with()
    # Ids must not depend on the day, for the plain values to be known.
    recipe["features"][2:4] = [
        each | {"ops": {"categorify": {"shared": "item"}}} for each in recipe["features"][2:4]
    ]
    for route, day in zip(reversed(ROUTES), files_of(tmp_path, log, len(ROUTES)), strict=True):
        with taking(route):
            run_job(day, tmp_path / "out", recipe=recipe, append=True, rows_per_shard=4, grow=True)

    require_plain_values(tmp_path / "out", log)


def test_accepted_late_rows_see_the_same_on_every_route(tmp_path):
    log, found = log_of(40), []
    days = files_of(tmp_path, log[::2] + log[1::2], 2)
    for route in ("one round", "rounds", "chunks"):
        settings = {"recipe": recipe_with(), "append": True, "rows_per_shard": 4, "grow": True}
        with taking(route):
            run_job(days[0], tmp_path / route, **settings)
            run_job(days[1], tmp_path / route, accept="day1.csv", **settings)
        found.append(shards_of(tmp_path / route))

    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("route", ["rounds", "chunks"])
def test_filtered_and_exploded_rows_find_their_annotations(tmp_path, route):
    given = [row | {"item": "p|q|r"[: 1 + 2 * (row["id"] % 3)]} for row in log_of(24)]
    kept = [
        row | {"item": each} for row in given if row["click"] for each in row["item"].split("|")
    ]
    rules = {"explode": {"columns": "item", "separator": "|"}, "filter": PRICES["where"]}
    recipe = recipe_with("input_order", **rules)
    with taking(route):
        run_job(files_of(tmp_path, given), tmp_path / "out", recipe=recipe, rows_per_shard=3)

    rows, log = rows_in(tmp_path / "out"), [row | {"id": at} for at, row in enumerate(kept)]
    seen = [loops.history(log, row, HISTORY, "input_order", "id") for row in log]
    assert [row["items"] for row in rows] == [[rows[at]["item"] for at in own] for own in seen]
    assert [row["count"] for row in rows] == [
        loops.window(log, row, WINDOWS["count"] | {"take": "count"}, "input_order") for row in log
    ]


@pytest.mark.parametrize(("route", "stage"), [("rounds", "walk"), ("exchange", "follow")])
def test_lost_work_is_redone_to_the_same_bytes(tmp_path, route, stage):
    files, out = files_of(tmp_path, log_of(30)), tmp_path / "out"
    with taking(route):
        run_job(files, out, recipe=recipe_with())
        before = published(out)
        (out / "day1_01.parquet").unlink()
        assert run_job(files, out, recipe=recipe_with()).ran == ["write day1_01"]
        next(out.glob(f".shardmill/tasks/{stage}*/annotations*")).unlink()
        (out / "day1_01.parquet").unlink()

        summary = run_job(files, out, recipe=recipe_with())

    assert stages_in(summary) == {stage}
    assert Counter(name.split()[0] for name in summary.ran)["write"] == 1
    assert published(out) == before
