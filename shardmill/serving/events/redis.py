"""A store of observed events in Redis or Valkey, which servers on several machines share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from urllib.parse import urlsplit

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput, ShardmillError
from shardmill.serving.events.store import PAGE, EventStore, Header, StoredEvent

PASSWORD = "SHARDMILL_STORE_PASSWORD"
SECONDS = 10
# Each event's content by its id, the ids by their numbers, the last number, and the header.
KEYS = [f"{{shardmill}}:{name}" for name in ("contents", "order", "number", "header")]
# Numbers start at the clock's microseconds, so they still rise after the server has lost its data.
ADD = """
local now, added = redis.call('TIME'), 0
redis.call('SETNX', KEYS[3], now[1] .. string.format('%06d', now[2]))
for at = 1, #ARGV, 2 do
    if redis.call('HSETNX', KEYS[1], ARGV[at], ARGV[at + 1]) == 1 then
        redis.call('ZADD', KEYS[2], redis.call('INCR', KEYS[3]), ARGV[at])
        added = added + 1
    end
end
return added
"""
READ = """
local after, most = ARGV[1], ARGV[2]
local found = redis.call('ZRANGEBYSCORE', KEYS[2], after, '+inf', 'WITHSCORES', 'LIMIT', 0, most)
local contents = {}
for at = 1, #found, 2 do
    contents[#contents + 1] = redis.call('HGET', KEYS[1], found[at])
end
return {found, contents, redis.call('GET', KEYS[4]) or ''}
"""


def without_password(url: str) -> str:
    """A store's address as it may be shown and recorded."""
    parts = urlsplit(url)
    user, host = f"{parts.username}@" if parts.username else "", parts.netloc.rpartition("@")[2]
    settings = [each for each in parts.query.split("&") if each and "password" not in each]
    return f"{parts.scheme}://{user}{host}{parts.path}{'?' * bool(settings)}{'&'.join(settings)}"


class RedisStore(EventStore):
    """One database of the server holds one dataset's events."""

    is_shared = True

    def __init__(self, url: str) -> None:
        self._redis = import_extra("redis", "online")
        try:
            self.name = without_password(url)
            self._client = self._redis.Redis.from_url(
                url,
                password=os.environ.get(PASSWORD),
                decode_responses=True,
                socket_timeout=SECONDS,
                socket_connect_timeout=SECONDS,
            )
        except ValueError:
            raise BadInput("Give the store as redis://HOST:PORT/DATABASE, or rediss://.") from None
        self._add, self._read = map(self._client.register_script, (ADD, READ))

    def add(self, events: Sequence[tuple[str, str]]) -> int:
        with self._explained():
            return int(self._add(KEYS, list(chain.from_iterable(events))))

    def read(self, after: int) -> tuple[list[StoredEvent], str | None]:
        with self._explained():
            found, contents, header = self._read(KEYS, [f"({after}", PAGE])
        numbers = (int(float(score)) for score in found[1::2])
        return list(map(StoredEvent, numbers, found[::2], contents)), header or None

    def remove(self, ids: Sequence[str], header: Header) -> None:
        with self._explained():
            # First, so that a reader never misses events without being told.
            self._client.set(KEYS[3], header.model_dump_json())
            for start in range(0, len(ids), PAGE):  # the server does nothing else meanwhile
                page = ids[start : start + PAGE]
                self._client.pipeline().hdel(KEYS[0], *page).zrem(KEYS[1], *page).execute()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except self._redis.AuthenticationError:
            raise ShardmillError(f"{self.name} needs its password. Set {PASSWORD}.") from None
        except self._redis.RedisError as error:
            raise ShardmillError(f"The events in {self.name} cannot be used: {error}") from None
