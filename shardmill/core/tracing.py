"""A timeline of a run's stages, tasks and blocks, as the Trace Event JSON that Perfetto opens."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import Context, ContextVar, copy_context
from typing import Any

from shardmill.errors import BadInput
from shardmill.storage import store

_START = b'{"traceEvents": ['
# A span's time is measured from here. A command imports this module as it starts.
_IMPORTED_AT = time.perf_counter_ns()


class Trace:
    """The spans that have ended so far. Any thread may add one."""

    def __init__(self) -> None:
        self._events: list[dict[str, Any]] = []
        self._threads: dict[int, str] = {}

    @contextmanager
    def span(self, name: str, category: str) -> Iterator[None]:
        """Record a block's wall time, and the CPU time of its thread."""
        start, cpu = time.perf_counter_ns(), time.thread_time_ns()
        try:
            yield
        finally:
            self.add(name, category, start, cpu)

    def add(self, name: str, category: str, start: int, cpu: int) -> None:
        """Record a span that ends now. It began at these nanoseconds of the two clocks."""
        thread = threading.get_native_id()
        self._threads[thread] = threading.current_thread().name
        nanoseconds = {
            "ts": start - _IMPORTED_AT,
            "dur": time.perf_counter_ns() - start,
            "tts": cpu,
            "tdur": time.thread_time_ns() - cpu,
        }
        place = {"ph": "X", "name": name, "cat": category, "pid": os.getpid(), "tid": thread}
        self._events.append(place | {key: each / 1000 for key, each in nanoseconds.items()})

    def take_over(self, other: "Trace") -> None:
        """Move another trace's spans into this one."""
        self._threads |= other._threads.copy()
        while other._events:
            self._events.append(other._events.pop())

    def to_json(self) -> bytes:
        names = [
            {
                "ph": "M",
                "name": "thread_name",
                "pid": os.getpid(),
                "tid": id_,
                "args": {"name": name},
            }
            for id_, name in self._threads.items()
        ]
        return json.dumps({"traceEvents": [*names, *self._events]}).encode() + b"\n"


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
# What a command does before its run, when it is not yet known whether there is a trace.
_early: ContextVar[Trace | None] = ContextVar("early_trace", default=None)


@contextmanager
def before_run() -> Iterator[Context]:
    """A context for a thread, whose spans join the trace of a run that begins within the block."""
    token, context = _early.set(trace := Trace()), copy_context()
    context.run(_current.set, trace)
    try:
        yield context
    finally:
        _early.reset(token)


def span(name: str, category: str) -> AbstractContextManager[None]:
    """Record a block in the run's trace, if it has one."""
    return trace.span(name, category) if (trace := _current.get()) else nullcontext()


@contextmanager
def traced(uri: str | None) -> Iterator[None]:
    """Trace a block to a file, also if the block fails. Only another trace is replaced."""
    if uri is None:
        yield
        return
    if store.exists(uri) and not _is_trace(uri):
        raise BadInput(f"{uri} exists and is no trace. Give `trace` another file.")
    trace = Trace()
    store.write_bytes(uri, trace.to_json())  # so that a bad place is found before the work
    trace.add("start-up", "stage", _IMPORTED_AT, 0)
    token = _current.set(trace)
    try:
        yield
    finally:
        _current.reset(token)
        trace.take_over(_early.get() or Trace())
        store.write_bytes(uri, trace.to_json())


def _is_trace(uri: str) -> bool:
    head = bytearray(len(_START))
    return (
        not store.is_folder(uri)
        and store.read_into(uri, 0, memoryview(head)) > 0
        and head == _START
    )
