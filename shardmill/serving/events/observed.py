"""The events of a store that one publication lacks. Each process follows the store in memory."""

import json
import logging
import threading
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.base import require_readable
from shardmill.engine.batch import Batch
from shardmill.engine.clock import time_text
from shardmill.engine.engine import Engine
from shardmill.engine.events.keyed_aggregates import Aggregate, stored_aggregates
from shardmill.engine.side_table import key_of
from shardmill.errors import BadInput, ShardmillError, nearest_name
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import Plan
from shardmill.recipe.durations import nanoseconds_in
from shardmill.serving.events.index import By, EventIndex, Taken
from shardmill.serving.events.reader import EventReader
from shardmill.serving.events.store import PAGE, STORE_VERSION, EventStore, Header, StoredEvent
from shardmill.serving.request import EVENTS, Request

MAIN = ""
# An event that is further ahead has a wrong clock, and no publication would take it over.
FURTHEST_AHEAD = nanoseconds_in("7d")
CLOCK_SKEW = nanoseconds_in("1m")
# Stands for the time of an event that the recipe does not admit.
NO_TIME = np.iinfo(np.int64).min

logger = logging.getLogger("shardmill")


class Observation(NamedTuple):
    """What became of the events of one call.

    Attributes:
        added: Those that requests see from now on.
        repeated: Those whose id the store had already.
        published: Those that are not later than the dataset's last event of their log.
        dropped: Those that the recipe filters out, or that have a forgotten key.
    """

    added: int
    repeated: int
    published: int
    dropped: int


class Outdated(ShardmillError):
    """A later publication has taken over events that this one has not seen."""


class ObservedEvents:
    """Threads may share it."""

    def __init__(self, store: EventStore, engines: Mapping[str, Engine], own: Header) -> None:
        """`engines` has one for each log that a feature sees. `own` describes the publication."""
        self._store, self._own, self._plan = store, own, engines[MAIN].fitted.plan
        self.readers = {log: EventReader(engine) for log, engine in engines.items()}
        self._aggregates = {each.name: each for each in stored_aggregates(self._plan)}
        inner = {name: _inner_keys(self._plan, own) for name, own in self._aggregates.items()}
        self._plain = {name for name, keys in inner.items() if not keys}
        self._need_all = {n for n, keys in inner.items() if keys - self._keys_of(MAIN, [n])}
        plain = [own for name, own in self._aggregates.items() if name in self._plain]
        self._indexes = {
            log: EventIndex(
                reader,
                self._keys_of(log, self._aggregates),
                [each for each in plain if (each.log or MAIN) == log],
            )
            for log, reader in self.readers.items()
        }
        self._lock, self._last, self._header = threading.Lock(), 0, Header()
        self._header_text: str | None = None
        # The events that the store no longer needs, by id, with their numbers.
        self._obsolete: dict[str, int] = {}
        # The time of the newest event, in nanoseconds.
        self.newest = max(own.ends.values(), default=0)

    def __len__(self) -> int:
        return sum(map(len, self._indexes.values()))

    @property
    def present(self) -> int:
        """A time just after the newest event. One with a wrong clock must not empty all windows."""
        now = time.time_ns()
        is_simulated = any(end > now for end in self._own.ends.values())
        return (self.newest if is_simulated else min(self.newest, now + CLOCK_SKEW)) + 1

    def add(
        self, log: str, events: Request, event_id: str | None, required: Collection[str]
    ) -> Observation:
        """Store some events of one log. If one is bad, none is stored."""
        if not (reader := self.readers.get(log)):
            hint = nearest_name(log, filter(None, self.readers))
            raise BadInput(f"No history or window sees a log {log!r}. {hint}")
        if not (values := reader.as_text(events, required)):
            return Observation(0, 0, 0, 0)
        ids = _ids_of(events, log, event_id)
        batch = reader.batch(reader.table(values))
        if batch.rejects:
            raise BadInput(str(batch.rejects[0]))
        times = _times_of(batch, len(values))
        if times.max() > max(time.time_ns(), *self._own.ends.values(), 0) + FURTHEST_AHEAD:
            raise BadInput(
                f"{EVENTS}, row {times.argmax() + 1}: its time, {time_text(int(times.max()))}, is "
                "over a week ahead. Check its unit and its clock."
            )
        new, admitted = np.flatnonzero(self._is_new(log, times)), int((times > NO_TIME).sum())
        contents = [(ids[row], json.dumps([log, values[row]])) for row in new]
        added = self._store.add(contents) if contents else 0
        return Observation(added, len(new) - added, admitted - len(new), len(ids) - admitted)

    def are_plain(self, aggregates: Collection[str]) -> bool:
        """Whether what some aggregates take from an event depends on no other event."""
        return self._plain.issuperset(aggregates)

    def taken(self, aggregate: Aggregate, keys: pa.Array, earliest: int) -> list[Taken]:
        """The events of some distinct keys that a plain aggregate may show rows from a time on."""
        since = max(earliest - aggregate.reach, NO_TIME) if aggregate.reach else NO_TIME
        return self._indexes[aggregate.log or MAIN].taken(aggregate, keys, since)

    def seen_by(self, requests: Batch, aggregates: Collection[str]) -> dict[str, Batch]:
        """By log, the events that any aggregates need for some requests."""
        found, needs_all = {}, not self._need_all.isdisjoint(aggregates)
        for log, index in self._indexes.items():
            if len(index) and (own := self._keys_of(log, aggregates)):
                keys = {by: key_of(requests.rows, by, whole_only=True) for by in own}
                if batch := index.find(None if needs_all else keys):
                    found[log] = batch
        return found

    def catch_up(self, *, is_latest: bool = False) -> None:
        """Take in what has been stored since the last call, by any process."""
        with self._lock:
            while True:
                events, header = self._store.read(self._last)
                if header != self._header_text:
                    self._header, self._header_text = self._checked(header), header
                if self._is_outdated(is_latest):
                    raise Outdated(
                        "A later publication has taken over observed events that this one lacks. "
                        "Call `refresh`, or load the dataset again."
                    )
                if events:
                    self._take_in(events)
                    self._last = events[-1].number
                if len(events) < PAGE:
                    return

    def hand_over(self) -> None:
        """Remove the events that this publication has or turns away. It must be the latest."""
        self.catch_up(is_latest=True)
        with self._lock:
            removed = max([self._header.removed, *self._obsolete.values()])
            header = self._own.model_copy(update={"removed": removed})
            if self._is_superseded:
                header = self._header
            if self._obsolete or header != self._header:
                self._store.remove(list(self._obsolete), header)
                self._obsolete.clear()

    @property
    def _is_superseded(self) -> bool:
        """Whether some copy of the dataset has a later publication."""
        header, own = self._header, self._own
        return header.origin == own.origin and header.publication > own.publication

    def _is_outdated(self, is_latest: bool) -> bool:
        if self._header.removed <= self._last or (is_latest and not self._is_superseded):
            return False
        return any(end > self._own.ends.get(log, end) for log, end in self._header.ends.items())

    def _checked(self, text: str | None) -> Header:
        if text is None:
            return Header()
        require_readable(self._store.name, json.loads(text).get("format_version"), STORE_VERSION)
        header, own = Header.model_validate_json(text), self._own
        if self._store.is_shared and own.place != header.place and own.origin != header.origin:
            raise BadInput(
                f"{self._store.name} has the events of another dataset, {header.place}. Give each "
                "dataset a database of its own, as in redis://HOST:PORT/1."
            )
        return header

    def _take_in(self, events: Sequence[StoredEvent]) -> None:
        by_log: dict[str, list[tuple[StoredEvent, Any]]] = {}
        for event in events:
            log, values = json.loads(event.content)
            by_log.setdefault(log, []).append((event, values))
        for log, own in by_log.items():
            is_new = np.zeros(len(own), np.bool_)
            if reader := self.readers.get(log):
                batch = reader.batch(table := reader.table([values for _, values in own]))
                if batch.rejects:
                    logger.warning(
                        "%d stored events no longer suit the recipe.", len(batch.rejects)
                    )
                is_new = self._is_new(log, times := _times_of(batch, len(own)))
                self.newest = max(self.newest, int(times.max()))
                if is_new.all():
                    self._indexes[log].add(table, batch)
                elif is_new.any():
                    self._indexes[log].add(table.filter(pa.array(is_new)), None)
            self._obsolete |= {own[at][0].id: own[at][0].number for at in np.flatnonzero(~is_new)}

    def _is_new(self, log: str, times: Array) -> Array:
        return np.asarray(times > self._own.ends.get(log, NO_TIME))

    def _keys_of(self, log: str, aggregates: Collection[str]) -> set[By]:
        """The keys by which some aggregates see a log. A session's events are among its user's."""
        sessions = self._plan.recipe.sessions
        own = (self._aggregates[name] for name in aggregates)
        return {
            sessions.by if sessions and sessions.name in each.by else each.by
            for each in own
            if (each.log or MAIN) == log
        }


def _times_of(batch: Batch, count: int) -> Array:
    times = np.full(count, NO_TIME)
    times[batch.rows.input_row_numbers] = batch.times
    return times


def _ids_of(events: Request, log: str, column: str | None) -> list[str]:
    """Each event's id in the store. It is a hash, since the given one may hold a key."""
    if not column:
        return [uuid4().hex for _ in range(events.count)]
    given = events.text(column).to_pylist()
    for row, own in enumerate(given):
        if not own or not isinstance(own, str):
            raise BadInput(f"{EVENTS}, row {row + 1}, column {column}: expected the event's id.")
    return [xxhash.xxh3_128_hexdigest(f"{log} {own}".encode()) for own in given]


def _inner_keys(plan: Plan, aggregate: Aggregate) -> set[By]:
    """The keys of the sessions, histories and windows that an aggregate's events depend on."""
    node = next((each for each in plan.own_look_backs if each.aggregate == aggregate.name), None)
    if not node or not node.look_back:
        return set()
    keys = {each.look_back.by for each in node.inputs[0].lineage if each.look_back}
    tests = (name for test in getattr(node.look_back, "where", ()) for name in test.columns)
    read, sessions = {*aggregate.by, *node.inputs[0].columns_as(), *tests}, plan.recipe.sessions
    return keys | {sessions.by} if sessions and sessions.name in read else keys
