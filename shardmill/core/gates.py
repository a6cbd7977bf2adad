"""Gates that threads pass in the order of their blocks."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class BrokenOff(Exception):
    """An earlier block has failed. That failure is the one to report."""


class Gates:
    """A row of gates, each of which lets one block through at a time, in the blocks' order."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._last: Turn | None = None

    def next_turn(self) -> "Turn":
        """The turn of the next block. One thread hands them all out."""
        self._last = Turn(self._count, self._last)
        return self._last


class Turn:
    """One block's way through the gates."""

    def __init__(self, count: int, before: "Turn | None") -> None:
        self._before = before
        self._passed = 0
        self._has_failed = False
        # Each is held until this block has passed that gate.
        self._locks = [threading.Lock() for _ in range(count)]
        for lock in self._locks:
            lock.acquire()

    def __enter__(self) -> None:
        """Wait at the next gate until the block before has passed it."""
        if self._before:
            self._before._locks[self._passed].acquire()
            if self._before._has_failed:
                raise BrokenOff

    def __exit__(self, kind: object, *error: object) -> None:
        if not kind:
            self._locks[self._passed].release()
            self._passed += 1

    @contextmanager
    def taken(self) -> Iterator[None]:
        """Guard all of the block's work, so that its failure leaves no later block waiting."""
        try:
            yield
        finally:
            self._has_failed, self._before = self._passed < len(self._locks), None
            for lock in self._locks[self._passed :]:
                lock.release()
