"""The threads that all of a run's tasks share, so that one shard can use every core."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from contextvars import copy_context
from typing import Any, TypeVar, cast

from shardmill.core import tracing
from shardmill.core.memory import MemoryBound
from shardmill.errors import Stopped

Item = TypeVar("Item")
Result = TypeVar("Result")
THREADS_PER_TASK = 4


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class WorkerPool:
    """A run's threads, with its memory bound, its stop signal, and what its tasks share."""

    def __init__(self, workers: int = 1, memory: int | None = None) -> None:
        self.workers = workers
        self.memory = MemoryBound(memory) if memory else None
        self.stopping = threading.Event()
        self._turns = threading.Semaphore(max(1, workers // THREADS_PER_TASK))
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="shardmill")
        self._stage = ""
        self._loading = threading.Lock()
        self._loaded: dict[str, Any] = {}

    def shared(self, key: str, load: Callable[[], Result]) -> Result:
        """Load something large once for all the tasks of a stage. The next key replaces it."""
        with self._loading:
            if key not in self._loaded:
                self._loaded.clear()
                self._loaded[key] = load()
            return cast(Result, self._loaded[key])

    def turn_for(self, calls: int) -> AbstractContextManager[object]:
        """Make a task with enough calls to keep its threads busy wait, and not add its memory."""
        return self._turns if self.workers > 1 and calls > 2 * THREADS_PER_TASK else nullcontext()

    def enter(self, stage: str) -> None:
        """Begin a stage, and let go of what was loaded for another."""
        if stage != self._stage:
            self._stage = stage
            self.forget()

    def forget(self) -> None:
        """Let go of what `shared` has loaded."""
        self._loaded.clear()

    def check(self) -> None:
        """Raise if the run was stopped or has passed its memory bound."""
        if self.stopping.is_set():
            raise Stopped("The run was stopped. The same command resumes it.")
        self.require_room(0)

    def require_room(self, size: int) -> None:
        """Refuse to load so many bytes if that would pass the memory bound."""
        if self.memory:
            self.memory.check(size)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply a function on every thread. Calls start and come back in order; none may nest."""
        pending: deque[Future[Result]] = deque()

        def call(item: Item) -> Result:
            with tracing.span(self._stage or "work", "block"):
                return function(item)

        try:
            for item in items:
                self.check()
                if self.workers == 1:
                    yield call(item)
                    continue
                # The context holds the storage's credentials.
                pending.append(self._pool.submit(copy_context().run, call, item))
                if len(pending) > self.workers + 1:
                    yield pending.popleft().result()
            while pending:
                self.check()
                yield pending.popleft().result()
        finally:
            # From the back, so that no call is left waiting for an earlier one that never starts.
            wait([future for future in reversed(pending) if not future.cancel()])

    def close(self) -> None:
        """End the threads."""
        self._pool.shutdown()
        self.forget()
