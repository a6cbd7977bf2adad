"""Folders in this process's memory, for a fit that must not touch the disk.

A file there is the object that was put in: bytes, or Arrow data that was never serialised.
"""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

_SCHEME = "in-memory://"
_folders: dict[str, dict[str, Any]] = {}


@contextmanager
def folder() -> Iterator[str]:
    """The URI of a new, empty folder, which lasts as long as the block."""
    name = uuid4().hex
    _folders[name] = {}
    try:
        yield _SCHEME + name
    finally:
        del _folders[name]


def holds(uri: str) -> bool:
    """Whether a URI lies in such a folder."""
    return uri.startswith(_SCHEME) and _place(uri)[0] in _folders


def put(uri: str, content: Any) -> None:
    """Add or replace a file."""
    name, path = _place(uri)
    _folders[name][path] = content


def get(uri: str) -> Any:
    """The content of a file."""
    name, path = _place(uri)
    return _folders[name][path]


def exists(uri: str) -> bool:
    """Whether there is a file at a URI."""
    name, path = _place(uri)
    return path in _folders[name]


class NewFile(io.BytesIO):
    """A file of bytes, which appears in its folder as it is closed."""

    def __init__(self, uri: str) -> None:
        super().__init__()
        self._uri = uri

    def close(self) -> None:
        if not self.closed and holds(self._uri):
            put(self._uri, self.getvalue())
        super().close()


def _place(uri: str) -> tuple[str, str]:
    name, _, path = uri.removeprefix(_SCHEME).partition("/")
    return name, path
