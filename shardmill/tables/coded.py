"""Text as codes: each value's place in a dictionary of the distinct tokens."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import MAX_HEAP_BYTES, Array
from shardmill.tables.values import as_text

Value = TypeVar("Value")


class Dictionary:
    """The distinct tokens of a column in some rows, and what has been computed for each of them.

    `load` gives the tokens. Without it, the dictionary is still growing and has only its codes.
    `missing` is the code of the empty token, or -1.
    """

    def __init__(self, load: Callable[[], pa.Array] | None = None, missing: int = -1) -> None:
        self.missing = missing
        self.is_complete = load is not None
        self._load = load
        self._locks: dict[Hashable, threading.Lock] = {}
        self._results: dict[Hashable, Any] = {}

    def strings(self) -> pa.Array:
        """A complete dictionary's tokens, in the order of their codes."""
        assert self._load is not None
        return self._load()

    @property
    def tokens(self) -> pa.Array | None:
        """The tokens as text, unless they are not complete or are too long for one column."""

        def viewed() -> pa.Array | None:
            tokens = self._load() if self._load else None
            fits = tokens is not None and tokens.get_total_buffer_size() <= MAX_HEAP_BYTES
            return as_text(tokens) if fits else None

        return self.cached(None, viewed)

    def cached(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute something for each token once, however many threads and blocks ask for it."""
        if key not in self._results:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._results:
                    self._results[key] = compute()
        return cast(Value, self._results[key])


class Coded(NamedTuple):
    """A column of text as codes, all of which are below `size`."""

    codes: Array
    dictionary: Dictionary
    size: int

    def text(self) -> pa.Array | None:
        """The column as text again, if the dictionary's tokens are at hand."""
        tokens = self.dictionary.tokens
        return None if tokens is None else buffers.take(tokens, self.codes)
