"""What every store of observed events does. Each is a numbered log that readers follow."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from shardmill.core.base import Model

STORE_VERSION = 1
# The most events that one read gives.
PAGE = 5000


class StoredEvent(NamedTuple):
    """One event, with its place in the store."""

    number: int
    id: str
    # JSON of its log's name, which is empty for the main log, and of its values by column.
    content: str


class Header(Model):
    """Whose events a store has, and which of them a publication has taken over."""

    format_version: int = STORE_VERSION
    # The dataset's folder, which a new fit keeps, and the digest of its fit, which a copy keeps.
    place: str = ""
    origin: str = ""
    # The latest publication, and by log the time up to which it has the events.
    publication: int = 0
    ends: dict[str, int] = {}
    # The highest number of an event that was removed.
    removed: int = 0


class EventStore(ABC):
    """Any number of threads and processes may use one at once."""

    # What messages call it.
    name: str
    # Whether it lies outside the dataset, so that another could be given the same one.
    is_shared: bool

    @abstractmethod
    def add(self, events: Sequence[tuple[str, str]]) -> int:
        """Store all of some ids and contents, or none. Gives how many of the ids were new."""

    @abstractmethod
    def read(self, after: int) -> tuple[list[StoredEvent], str | None]:
        """A page of the events after some number, and the header's JSON as it was then."""

    @abstractmethod
    def remove(self, ids: Sequence[str], header: Header) -> None:
        """Erase some events, and replace the header."""
