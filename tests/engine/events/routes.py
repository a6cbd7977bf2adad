"""Limits under which a small log takes each of the routes that large ones do."""

from contextlib import contextmanager
from unittest import mock

import pytest

from shardmill.engine.events import aggregating, codebooks, walking
from shardmill.stages.ctr import events

# A small chunk makes many partitions, and keys that are too large for memory.
_SMALL_CHUNKS = {(aggregating, "CHUNK_ROWS"): 6, (aggregating, "SORT_BYTES"): 1200}
_NO_WALK = {(events.KeyedStreams, "_walk"): mock.Mock(return_value=None)}
_ROUNDS = {(walking, "ROUND_BYTES"): 200, (aggregating, "CHUNK_ROWS"): 12}
ROUTES = {
    "one round": {},
    "rounds": _ROUNDS,
    "heavy keys": _SMALL_CHUNKS,
    "state too large": _ROUNDS | {(walking, "STATE_BYTES"): 0},
    "exchange": _NO_WALK,
    "chunks": _NO_WALK | _SMALL_CHUNKS,
    "text and lists": _NO_WALK | {(codebooks, "VOCABULARY_BYTES"): 0, (events, "SHARED_BYTES"): 0},
}


@contextmanager
def taking(route):
    with pytest.MonkeyPatch.context() as patch:
        for (owner, name), value in ROUTES[route].items():
            patch.setattr(owner, name, value)
        yield
