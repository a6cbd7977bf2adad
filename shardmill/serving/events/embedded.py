"""The default store of observed events: a SQLite file, for the processes of one machine."""

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from shardmill.errors import ShardmillError
from shardmill.serving.events.store import PAGE, EventStore, Header, StoredEvent
from shardmill.storage.locks import exclusive

BUSY_SECONDS = 30
# With AUTOINCREMENT no number comes twice, so a reader misses nothing after a removal.
TABLES = """
PRAGMA auto_vacuum = FULL;
PRAGMA journal_mode = WAL;
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, content TEXT NOT NULL
);
CREATE TABLE IF NOT EXISTS header (id INTEGER PRIMARY KEY, content TEXT NOT NULL);
"""


class EmbeddedStore(EventStore):
    """The file is made by the first event. What `add` has returned for is on the disk."""

    is_shared = False

    def __init__(self, path: str) -> None:
        self.name, self._local = path, threading.local()

    def add(self, events: Sequence[tuple[str, str]]) -> int:
        with self._transaction("IMMEDIATE") as database:
            query = "INSERT OR IGNORE INTO events (id, content) VALUES (?, ?)"
            return database.executemany(query, events).rowcount

    def read(self, after: int) -> tuple[list[StoredEvent], str | None]:
        if not os.path.exists(self.name):
            return [], None
        with self._transaction("DEFERRED") as database:
            query = "SELECT number, id, content FROM events WHERE number > ? ORDER BY 1 LIMIT ?"
            events = list(map(StoredEvent._make, database.execute(query, (after, PAGE))))
            header = database.execute("SELECT content FROM header").fetchone()
        return events, header[0] if header else None

    def remove(self, ids: Sequence[str], header: Header) -> None:
        if not os.path.exists(self.name):
            return
        with self._transaction("IMMEDIATE") as database:
            database.executemany("DELETE FROM events WHERE id = ?", zip(ids))
            database.execute("REPLACE INTO header VALUES (1, ?)", (header.model_dump_json(),))
        # The write-ahead log still has the pages as they were.
        if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise ShardmillError(f"{self.name} is kept busy by another process. Try again.")

    @contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        try:
            with (database := self._connection()):
                database.execute(f"BEGIN {kind}")
                yield database
        except (sqlite3.Error, OSError) as error:
            raise ShardmillError(f"The events in {self.name} cannot be used: {error}.") from None

    def _connection(self) -> sqlite3.Connection:
        """This thread's own. One that was inherited by a fork must be neither used nor closed."""
        by_process: dict[int, sqlite3.Connection] = vars(self._local)  # type: ignore[assignment]
        if os.getpid() not in by_process:
            os.makedirs(folder := os.path.dirname(self.name), exist_ok=True)
            database = sqlite3.connect(self.name, BUSY_SECONDS, isolation_level=None)
            database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
            # SQLite does not wait for another process that is turning the write-ahead log on.
            with exclusive(folder):
                database.executescript(TABLES)
            by_process[os.getpid()] = database
        return by_process[os.getpid()]
