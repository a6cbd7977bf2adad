"""`Transformer.observe`: requests see the stored past and the events since, each of them once."""

import math
import os
import pickle
import random
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pyarrow as pa
import pytest

import shardmill
from shardmill import BadInput, ShardmillError
from tests.dataset.corrections import reference
from tests.dataset.corrections.sequences import USERS, random_recipe
from tests.days import DAY, FEATURES, START, Days, day_rows
from tests.redis_server import free_port, running_redis, stored_bytes
from tests.serverless import as_rows, run_forget, run_job, run_rollback

COUNT = {"columns": "click", "names": "rows", "window": {"by": "user", "take": "count"}}
ASKED = {"n": 0, "user": "user03x", "item": "a", "price": 1}


@pytest.fixture
def days(tmp_path):
    days = Days(tmp_path, features=[*FEATURES, COUNT])
    days.add(1, grow=True)
    return days


def rows_seen(transformer, **changes):
    return transformer(ASKED | changes)["rows"][0]


@pytest.mark.parametrize("seed", range(int(os.environ.get("OBSERVE_SEEDS", 8))))
def test_random_recipes_with_two_logs_answer_as_plain_loops_do(tmp_path, seed):
    draw, numbers = random.Random(seed), iter(range(10**6))
    recipe = random_recipe(draw, tmp_path) | {"label": [{"column": "click"}]}
    recipe.pop("split", None)
    spent = {"from": "orders", "by": "item", "take": "sum", "over": "30h"}
    recipe["features"].append({"columns": "amount", "names": "sold", "window": spent})

    def events(first, last):
        return [
            {"n": next(numbers), "user": draw.choice(USERS), "item": f"i{draw.randrange(4)}"}
            | {"time": START + 3600 * draw.randrange(first, last), "click": draw.randrange(2)}
            | dict.fromkeys(["x", "amount"], draw.choice(["", 1.5, 2, 7]))
            for _ in range(40)
        ]

    # The orders end earlier than the main log, so some new ones are older than its last row.
    logs = {"shown": events(0, 48), "orders": events(0, 36)}
    for log, own in logs.items():
        (tmp_path / log).mkdir()
        pd.DataFrame(own).to_csv(tmp_path / log / "day.csv", index=False)
    run_job(tmp_path / "shown", tmp_path / "out", recipe=recipe, append=bool(seed % 2))
    dataset = shardmill.load(tmp_path / "out")
    transformer = dataset.transformer(event_id="n")
    for log, name, new in (("shown", None, events(48, 80)), ("orders", "orders", events(36, 80))):
        logs[log] += new
        for start in range(0, 40, 5):
            transformer.observe(new[max(start - 2, 0) : start + 5], log=name)
            transformer(logs["shown"][-1])  # which takes them in, a few at a time

    for request in (each | {"item": "i1"} for each in events(48, 90)[:12]):
        rows = reference.fresh_run(recipe, [*logs["shown"], request], logs["orders"])[0]
        for name, value in as_rows(transformer(request))[0].items():
            expected = rows[request["n"]][name]
            if name in dataset.embedding_sizes:
                ids, tokens = ([each] if name in request else each for each in (value, expected))
                assert dataset.tokens(name, ids).tolist() == tokens, name
            else:
                assert value == pytest.approx(
                    math.nan if expected is None else expected, nan_ok=True
                )


def test_values_that_depend_on_other_keys_pasts_see_all_events(tmp_path):
    fans = {"columns": "rows", "names": "fans", "history": {"by": "item", "last": 2}}
    days = Days(tmp_path, features=[*FEATURES, COUNT, fans])
    days.add(1, grow=True)
    transformer, new = days.load().transformer(), day_rows(2)
    transformer.observe(new[:-1])

    served = as_rows(transformer(new[-1]))[0]
    days.add(2, grow=True)

    assert served["fans"] == days.rows()[2199]["fans"] == [14, 15]


def test_a_publication_takes_events_over_and_none_counts_twice(days, store):
    transformer, idle = (days.load().transformer(store=store, event_id="n") for _ in "12")

    assert transformer.observe(day_rows(1)[-3:] + day_rows(2) * 2) == (200, 200, 3, 0)
    assert transformer.observe(pd.DataFrame(day_rows(3)[:25])).added == 25
    assert rows_seen(transformer) == rows_seen(pickle.loads(pickle.dumps(transformer))) == 17
    days.add(2, grow=True)
    assert rows_seen(transformer) == 17
    assert transformer.refresh()

    assert rows_seen(transformer) == 17
    assert stored_bytes(days.out, store).count(b"user03x") == 1
    with pytest.raises(ShardmillError, match="Call `refresh`"):
        rows_seen(idle)
    assert idle.refresh()
    assert rows_seen(idle) == 17
    assert rows_seen(days.load(publication=1).transformer()) == 8

    run_rollback(days.out, 1)
    transformer.refresh()
    assert transformer.observe(day_rows(2)).added == 200
    assert rows_seen(transformer) == 17


def test_threads_and_forked_processes_share_a_store(days, store):
    transformer = days.load().transformer(store=store, event_id="n")
    transformer.observe(day_rows(2))
    if not (child := os.fork()):
        os._exit(transformer.observe(day_rows(3)).added)

    def observe_and_ask(event):
        transformer.observe(event)
        return rows_seen(transformer, user=event["user"])

    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 200
    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(observe_and_ask, day_rows(4)[:25] * 2)) == {25}


def test_forget_reaches_the_store_and_turns_later_events_away(days, store):
    transformer = days.load().transformer(store=store, event_id="key")
    transformer.observe([row | {"key": f"{row['user']}-{row['n']}"} for row in day_rows(2)])
    assert b"user03x" in stored_bytes(days.out, store)

    run_forget(days.out, "user", ["user03x"])

    assert b"user03x" not in stored_bytes(days.out, store)
    transformer.refresh()
    assert transformer.observe(day_rows(3)[3] | {"key": 1}).dropped == 1
    assert (rows_seen(transformer), rows_seen(transformer, user="user04x")) == (0, 16)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"time": "noon"}, "row 2, column time"),
        ({"time": 4 * 10**9}, "row 2: its time, .* is over a week ahead"),
        ({"n": None}, "row 2, column n: expected the event's id"),
        ({"user": ["a", "b"]}, "column user: expected one value"),
        ({"user": {"a": 1}}, "column user"),
    ],
)
def test_one_bad_event_stores_none(days, change, complaint):
    transformer, (first, second) = days.load().transformer(event_id="n"), day_rows(2)[3:5]

    with pytest.raises(BadInput, match=complaint):
        transformer.observe([first, second | change])

    assert rows_seen(transformer) == 8


def test_what_cannot_be_observed_is_refused(days, tmp_path):
    with pytest.raises(BadInput, match="No history or window sees a log 'orders'"):
        days.load().transformer().observe(day_rows(2), log="orders")
    with pytest.raises(BadInput, match="no column 'click'"):
        days.load().transformer().observe({"user": "a", "time": START + 9 * DAY})
    run_job(days.inputs, tmp_path / "plain", recipe=days.recipe | {"features": FEATURES})
    with pytest.raises(BadInput, match="a history, a window or sessions"):
        shardmill.load(tmp_path / "plain").transformer().observe(day_rows(2))


def test_events_are_exploded_joined_and_filtered_as_rows_are(tmp_path):
    (tmp_path / "kinds.csv").write_text("items,kind\na,x\nb,x\nc,y\nd,z\n")
    (tmp_path / "log.csv").write_text("time;items;price\n10;a c;1,5\n")
    recipe = {
        "time": {"column": "time", "format": "unix"},
        "input": {"decimal": ","},
        "explode": "items",
        "join": [{"path": str(tmp_path / "kinds.csv"), "on": "items", "columns": "kind"}],
        "filter": [{"column": "kind", "not_in": ["z"]}],
        "features": [{"columns": "price", "window": {"by": "kind", "take": "sum"}}],
    }
    run_job(tmp_path / "log.csv", tmp_path / "out", recipe=recipe)
    transformer = shardmill.load(tmp_path / "out").transformer()

    first = transformer.observe([{"time": 20, "items": own, "price": 0.25} for own in ("a b", "d")])
    transformer.observe(pa.table({"time": [30], "items": [["c", "b"]], "price": ["2,5"]}))

    assert (first.added, first.dropped) == (1, 1)
    assert transformer({"items": ["a", "c", "d"]})["price"].tolist() == [4.5, 4, 0]


def test_a_shared_store_knows_its_dataset_its_copies_and_its_password(
    days, tmp_path, has_redis, monkeypatch
):
    run_job(days.write(2), other := tmp_path / "other", recipe=days.recipe)
    port = free_port()
    with running_redis(tmp_path, port, "s3cret") as url:
        transformer = days.load().transformer(store=url)
        transformer.observe(day_rows(3))
        assert rows_seen(transformer) == 16
        copy = shutil.copytree(days.out, tmp_path / "copy")

        assert rows_seen(shardmill.load(copy).transformer(store=url)) == 16
        with pytest.raises(BadInput, match="the events of another dataset"):
            shardmill.load(other).transformer(store=url)
        assert not [p for p in days.out.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]
        with pytest.raises(ShardmillError, match="but for their observed events.*STORE_PASSWORD"):
            run_forget(days.out, "user", ["user03x"])
        monkeypatch.setenv("SHARDMILL_STORE_PASSWORD", "s3cret")
        run_forget(days.out, "user", ["user03x"])
        assert b"user03x" not in stored_bytes(days.out, url)

    with pytest.raises(ShardmillError, match="cannot be used"):
        rows_seen(transformer)
    with running_redis(tmp_path, port, "s3cret"):
        transformer.observe(day_rows(4))
        assert rows_seen(transformer, user="user04x") == 24


def test_an_event_from_tomorrow_does_not_empty_the_windows_of_the_present(tmp_path):
    days = Days(
        tmp_path, features=[*FEATURES, COUNT | {"window": COUNT["window"] | {"over": "1h"}}]
    )
    days.add(1)
    transformer, now = days.load().transformer(), int(time.time())

    transformer.observe([day_rows(1)[3] | {"time": now + ahead} for ahead in (-9, 9, DAY)])

    assert rows_seen(transformer) == 2
