"""An ONNX model takes histories, windows, sessions and `as_of` values as inputs."""

import pandas as pd
import pytest

import shardmill
from shardmill import BadInput
from shardmill.core.manifest import read_manifest
from shardmill.dataset.export.onnx.model import export
from shardmill.engine.state import load_fitted
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes
from shardmill.plugins.jobs.ctr.loading import load_recipe
from tests.back_ends import from_onnx, from_shards
from tests.clicks import click_rows, write_log
from tests.days import DAY, START, day_rows
from tests.serverless import run_job

IDS = {"categorify": {"layout": ["padding", "unseen", "tokens"]}}
LAST = {"history": {"by": "user", "last": 3}}


def test_the_features_of_the_raw_past_are_those_of_the_shards(tmp_path):
    rows, orders = day_rows(1), day_rows(0, 40)
    (tmp_path / "tags.csv").write_text("item,tags\nitem4x,a|b\nitem9x,b\n")
    (tmp_path / "offers.csv").write_text(f"user,since,offer\nuser01x,{START + 3 * DAY // 2},5\n")
    for name, own in (("log", rows), ("orders", orders)):
        pd.DataFrame(own).to_csv(tmp_path / f"{name}.csv", index=False)
    time = {"column": "time", "format": "unix"}
    recipe = {
        "time": time,
        "logs": {"orders": {"path": str(tmp_path / "orders.csv"), "time": time}},
        "sessions": {"by": "user", "gap": "9h"},
        "join": [
            {"path": str(tmp_path / "tags.csv"), "on": "item", "columns": "tags"},
            {
                "path": str(tmp_path / "offers.csv"),
                "on": "user",
                "columns": "offer",
                "as_of": "since",
            },
        ],
        "features": [
            {"columns": ["session", "offer"], "ops": "categorify"},
            {"columns": "item", "names": "seen", "ops": IDS, "pad_to": 2} | LAST,
            {"columns": "tags", "ops": [{"split": "|"}, IDS]} | LAST,
            {"expr": "price * click", "names": "paid", "ops": {"bucketize": 4}} | LAST,
            {
                "columns": "item",
                "names": "bought",
                "ops": IDS,
                "history": LAST["history"] | {"from": "orders"},
            },
            {"columns": "price", "names": "sum", "window": {"by": "user", "take": "sum"}},
            {
                "columns": "price",
                "names": "top",
                "window": {"by": "user", "take": "max"},
                "ops": {"bucketize": 4},
            },
            {"expr": "top + len(seen) + (price > sum)::INT", "names": "mixed"},
        ],
    }
    run_job(tmp_path / "log.csv", tmp_path / "out", recipe=recipe)

    def with_past(row):
        own = [each for each in rows if each["user"] == row["user"] and each["n"] < row["n"]]
        past = {name: [each[name] for each in own] for name in row}
        has_offer = row["user"] == "user01x" and row["time"] >= START + 3 * DAY // 2
        return row | {
            "session": f"{row['user']}#1",
            "offer": 5 if has_offer else None,
            "history.seen": past["item"],
            "history.tags": past["item"],
            "history.paid.price": past["price"],
            "history.paid.click": past["click"],
            "history.bought": [each["item"] for each in orders if each["user"] == row["user"]],
            "window.sum": round(sum(past["price"]), 2) or None,
            "window.top": max(past["price"], default=None),
        }

    assert from_onnx(tmp_path / "out", list(map(with_past, rows))) == from_shards(tmp_path / "out")


@pytest.mark.parametrize("name", built_in_recipes())
def test_every_built_in_recipe_that_does_not_hash_is_exported(shared, tmp_path, name):
    if name.startswith("criteo"):
        log = write_log(
            tmp_path / "day_0",
            click_rows(1) * 2 + [["0", *["3"] * 13, *["0a"] * 26]] * 2 + [["1", *["9"] * 39]],
        )
    else:
        tables = {
            "movielens": "movielens_ratings_20k.csv",
            "movielens-sequences": "ml-100k/ml-100k.inter",
        }
        log = shared / "data" / tables.get(name, "avazu_3k.csv")
    recipe = load_recipe(name).to_yaml()
    run_job(log, tmp_path / "out", recipe=name)

    def exported():
        return export(load_fitted(out := str(tmp_path / "out"), read_manifest(out)))

    if "hash" in recipe:
        with pytest.raises(BadInput, match="`hash` cannot be exact"):
            exported()
    else:
        features = shardmill.load(tmp_path / "out").transformer().loaded_plan.features
        assert {f"features.{each}" for each in features} <= {
            o.name for o in exported().graph.output
        }


@pytest.mark.parametrize("pattern", ["%y%m%d%H", "%Y%m%d%H%M%S", "%d%m"])
def test_times_of_digits_alone_are_read_as_in_the_shards(tmp_path, pattern):
    times = pd.date_range("1969-03-01", "2068-12-31", periods=300).drop_duplicates()
    rows = [{"n": 1, "t": text} for text in ["", *times.strftime(pattern)] if text != "2902"]
    pd.DataFrame(rows).to_csv(tmp_path / "log.csv", index=False)
    features = [
        {
            "columns": "t",
            "names": part,
            "ops": [{"date_part": {"part": part, "format": pattern}}, "fill"],
        }
        for part in ("month", "day", "weekday", "hour")
    ]
    run_job(tmp_path / "log.csv", tmp_path / "out", recipe={"features": features})

    assert from_onnx(tmp_path / "out", rows) == from_shards(tmp_path / "out")
    with pytest.raises(Exception, match="expected a time with all digits"):
        from_onnx(tmp_path / "out", [{"t": rows[1]["t"][1:]}])
