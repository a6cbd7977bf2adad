"""The server under a whole day of events, and over a month."""

import psutil
import redis

from tests.online.replay import day_of, publish, replay
from tests.online.server import health_once, online, post
from tests.redis_server import stored_bytes


def test_a_day_of_100_000_events(tmp_path, store):
    replay(tmp_path, store, count=100_000, step=300)


def test_memory_and_the_store_stay_flat_over_30_days(tmp_path, store):
    def size():
        if not store:
            return len(stored_bytes(tmp_path / "out", None))
        with redis.Redis.from_url(store) as own:
            return own.info("memory")["used_memory"]

    publish(tmp_path, "day0", day_of(0, 10_000))
    flags, figures = ["--store", store] if store else [], {}
    with online(tmp_path / "out", "--event-id", "id", *flags) as client:
        for day in range(1, 31):
            events = day_of(day, 10_000)
            for start in range(0, len(events), 1000):
                post(client, "/events", events=events[start : start + 1000])
                post(client, "/features", rows=events[start : start + 50])
            figures[day] = psutil.Process(client.pid).memory_info().rss, size()
            publish(tmp_path, f"day{day}", events)
            health_once(client, publication=day + 1)

    print({day: figures[day] for day in (1, 5, 10, 20, 30)})
    assert all(late < 1.1 * early for early, late in zip(figures[5], figures[30], strict=True))
