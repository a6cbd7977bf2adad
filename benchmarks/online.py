"""A user's history and an item's window beside Feast, on one Redis: in process and over HTTP."""

import argparse
import json
import os
import random
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import shardmill
from benchmarks import measure
from benchmarks.click_logs import DATA
from benchmarks.events import generated_events
from benchmarks.rivals import python_with
from tests.redis_server import free_port, running_redis

RECIPE = """
label: click
time: {column: time, format: unix}
features:
  - {columns: item, names: history, history: {by: user, last: 20}, ops: categorify}
  - {columns: click, names: rate, window: {by: item, over: 1h, take: mean}}
"""
FOLDER = DATA / "online"
# By the number of candidates, how many requests are timed.
REQUESTS = {1: 1000, 500: 100}
EVENTS_A_SECOND, EVENTS_AT_ONCE = 100, 10
Post = tuple[str, object]


def main(argv: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(argv)
    python = python_with("feast", ("feast[redis]==0.67.0",))
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    (FOLDER / "recipe.yaml").write_text(RECIPE)
    *days, today = sorted(generated_events(2_000_000).iterdir())
    with measure.fresh_home():
        command = "ctr", *days, "--out", FOLDER / "out", "--recipe", FOLDER / "recipe.yaml"
        measure.measure(measure.shardmill(*command, "--settle-seconds", 0))
    events = pd.read_csv(today, dtype={"user": str, "item": str})
    now, draw = int(events["time"].max()) + 1, random.Random(0)
    users, items = (list(events[name].unique()) for name in ("user", "item"))
    requests = {
        size: [(draw.choice(users), draw.sample(items, size)) for _ in range(times)]
        for size, times in REQUESTS.items()
    }
    with running_redis(FOLDER, port := free_port()) as url:
        transformer = shardmill.load(FOLDER / "out").transformer(store=url)
        print(f"{transformer.observe(events).added:,} events observed")
        for key, name, keys in (("user", "history", users), ("item", "rate", items)):
            values = transformer({"user": keys, "item": keys, "time": [now] * len(keys)})[name]
            frame = pd.DataFrame({key: keys, name: list(values), "time": pd.Timestamp.now("UTC")})
            frame.to_parquet(FOLDER / f"{key}.parquet")
        (FOLDER / "requests.json").write_text(json.dumps(requests))
        program = Path(__file__).parent / "peers/with_feast.py"
        theirs = json.loads(
            measure.measure([python, program, FOLDER, port]).stdout.splitlines()[-1]
        )
        for size, own in requests.items():
            ours = []
            for user, candidates in own:
                began = time.perf_counter()
                transformer({"item": candidates}, context={"user": user, "time": now})
                ours.append((time.perf_counter() - began) * 1000)
            mine, its = np.median(ours), np.median(theirs[str(size)])
            print(f"In process, {size:3} rows: {mine:.2f} ms; Feast {its:.2f} ms; {mine / its:.2f}")
        _over_http(python, url, requests, events.to_dict("records"), now)


def _over_http(python: Path, url: str, requests: Any, events: list[Any], now: int) -> None:
    def our_request(user: str, items: list[str]) -> Post:
        rows = [{"item": item} for item in items]
        return "/features", {"context": {"user": user, "time": now}, "rows": rows}

    def their_request(user: str, items: list[str]) -> Post:
        entities = {"user": [user] * len(items), "item": items}
        return "/get-online-features", {
            "features": ["user:history", "item:rate"],
            "entities": entities,
        }

    def their_events(own: list[Any]) -> Post:
        """Its users compute new values themselves. That is left out here, and so is the history."""
        rows = {"item": [each["item"] for each in own], "rate": [0.5] * len(own)}
        rows["time"] = [str(pd.Timestamp.now("UTC"))] * len(own)
        return "/push", {"push_source_name": "item_events", "df": rows}

    ours = measure.shardmill("online", FOLDER / "out", "--store", url)
    feast = [python.with_name("feast"), "--chdir", FOLDER, "serve", "--no-access-log"]
    feast += ["--max-requests", 0]  # or it restarts its worker after each thousand
    for name, command, as_request, as_events in (
        ("shardmill", ours, our_request, lambda own: ("/events", {"events": own})),
        ("Feast", feast, their_request, their_events),
    ):
        with _server(command) as port, _streaming(port, events, as_events):
            for size, own in requests.items():
                posts = [as_request(*each) for each in own]
                for connections in (1, 4):
                    began, shares = time.perf_counter(), range(connections)
                    with ThreadPoolExecutor(connections) as threads:
                        sent = threads.map(
                            _send, [port] * 4, [posts[n::connections] for n in shares]
                        )
                        times = np.concatenate(list(sent))
                    rate = len(times) / (time.perf_counter() - began)
                    middle, tail = np.percentile(times, [50, 99])
                    print(
                        f"{name:9} {size:3} rows on {connections}: median {middle:.2f} ms, "
                        f"p99 {tail:.2f}, {rate:,.0f} a second"
                    )


@contextmanager
def _server(command: Sequence[object]) -> Iterator[int]:
    port, quiet = free_port(), subprocess.DEVNULL
    whole = [*map(str, command), "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(whole, stdout=quiet, env=os.environ | {"FEAST_USAGE": "False"}) as server:
        try:
            while server.poll() is None:
                try:
                    with closing(HTTPConnection("127.0.0.1", port)) as connection:
                        connection.request("GET", "/health")
                        connection.getresponse()
                    break
                except OSError:
                    time.sleep(0.2)
            yield port
        finally:
            server.terminate()


@contextmanager
def _streaming(port: int, events: list[Any], as_post: Callable[[Any], Post]) -> Iterator[None]:
    """Send events at a steady rate meanwhile."""
    is_over = threading.Event()

    def posts() -> Iterator[Post]:
        for start in count(0, EVENTS_AT_ONCE):
            if is_over.wait(EVENTS_AT_ONCE / EVENTS_A_SECOND):
                return
            yield as_post(events[start : start + EVENTS_AT_ONCE])

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(_send, port, posts())
        try:
            yield
        finally:
            is_over.set()
        sending.result()


def _send(port: int, posts: Any) -> list[float]:
    """Each request goes when the last has been answered. Gives their milliseconds."""
    times = []
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        for path, body in posts:
            content, began = json.dumps(body).encode(), time.perf_counter()
            connection.request("POST", path, content, {"Content-Type": "application/json"})
            answer = (response := connection.getresponse()).read()
            times.append((time.perf_counter() - began) * 1000)
            assert response.status == 200, answer
    return times
