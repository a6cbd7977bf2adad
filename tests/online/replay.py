"""A day of events goes through the server, and each answer is held against its training row."""

import random
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pandas as pd

import shardmill
from tests.online.server import health_once, online, post
from tests.serverless import run_job

DAY, START = 86_400, 20_000 * 86_400
ITEM_IDS = {"categorify": {"shared": "item"}}
RECIPE = {
    "label": "click",
    "time": {"column": "time", "format": "unix"},
    "features": [
        {"columns": "id", "names": "n", "type": "int64"},
        {"columns": "item", "ops": ITEM_IDS},
        {"columns": "item", "names": "seen", "history": {"by": "user", "last": 5}, "ops": ITEM_IDS},
        {
            "columns": "click",
            "names": "rate",
            "window": {"by": "item", "over": "1h", "take": "mean"},
        },
        {"columns": "click", "names": "rows", "window": {"by": "user", "take": "count"}},
    ],
    "output": {"format": "parquet"},
}


def day_of(day, count):
    """No user has two events in one second, since their order would be that of arrival."""
    draw, users = random.Random(day), max(count // 50, 20)
    pairs = {(draw.randrange(DAY), draw.randrange(users)) for _ in range(2 * count)}
    return [
        {"id": day * 10**7 + at, "time": START + day * DAY + time, "user": f"u{user}"}
        | {"item": f"i{draw.randrange(100)}", "click": int(draw.random() < 0.2)}
        for at, (time, user) in enumerate(sorted(draw.sample(sorted(pairs), count)))
    ]


def publish(folder, name, events, out="out"):
    pd.DataFrame(events).to_csv(folder / f"{name}.csv", index=False)
    run_job(folder / f"{name}.csv", folder / out, recipe=RECIPE, append=True, grow=True)


def replay(folder, store, count, step):
    """Events are sent in shuffled steps, some twice. Then the step's rows are asked for."""
    first, events, draw = day_of(0, 5000), day_of(1, count), random.Random(0)
    for out in ("out", "training"):
        publish(folder, "first", first, out)
    publish(folder, "whole", events, "training")
    rows = shardmill.load(folder / "training", since=1).to_pandas().drop(columns="click")
    expected = {row["n"]: row | {"seen": row["seen"].tolist()} for row in rows.to_dict("records")}
    steps = [list(own) for _, own in groupby(events, lambda e: (e["time"] - START) // step)]
    third, flags, answered = len(steps) // 3, ["--event-id", "id"], 0
    flags += ["--store", store] if store else []

    def play(client, first, last):
        nonlocal answered
        for at in range(first, last):
            sent = steps[at] + draw.choices(
                steps[at] + steps[max(at - 1, 0)], k=len(steps[at]) // 5
            )
            draw.shuffle(sent)
            halves = sent[: len(sent) // 2], sent[len(sent) // 2 :]
            assert sum(post(client, "/events", events=h)["added"] for h in halves) >= len(steps[at])
            found = post(client, "/features", rows=steps[at])["features"]
            for values in zip(*found.values(), strict=True):
                row = dict(zip(found, values, strict=True))
                assert row == expected[row["n"]]
                answered += 1

    with online(folder / "out", *flags) as client:
        play(client, 0, third)
    with online(folder / "out", *flags) as client, ThreadPoolExecutor(1) as beside:
        play(client, third, 2 * third)
        # The last steps stay in the store alone.
        published = [event for own in steps[: 2 * third - 2] for event in own]
        appending = beside.submit(publish, folder, "part", published)
        play(client, 2 * third, (2 * third + len(steps)) // 2)
        appending.result()
        health_once(client, publication=2)
        play(client, (2 * third + len(steps)) // 2, len(steps))
        assert post(client, "/events", events=published[-9:])["published"] == 9
        assert (
            f"shardmill_observed_events {count - len(published)}.0" in client.get("/metrics").text
        )
    assert answered == count
