"""The block store: what one pass has parsed, kept for the later passes of the same run.

It holds files of named parts, in memory within a budget and on a local disk beyond it. It only
saves time, so no cache key and no result depends on it: without it, the input is read again.
"""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardmill.kernels.buffers import Array, allocate
from shardmill.storage import store
from shardmill.storage.direct_io import ALIGNMENT, DirectFile, read_direct

# Each array of a part starts on a cache line.
_LINE = 64


class Part(NamedTuple):
    """Some arrays by name, and small facts about them that JSON can hold."""

    arrays: dict[str, Array]
    facts: Any = None


# The call that reads each part of a file, by the part's name.
Parts = Mapping[str, Callable[[], Part]]


class _Place(NamedTuple):
    """Where a part lies in a file on disk, with the name, type, start and end of each array."""

    offset: int
    size: int
    checksum: int
    arrays: list[tuple[str, str, int, int]]
    facts: Any


class BlockStore:
    """One run's disposable files. Up to `memory` bytes are held, and the rest go to `folder`."""

    # In a cache key, the same as having none.
    cache_identity = None

    def __init__(self, folder: str | None, memory: float) -> None:
        self._folder = folder
        self._room = memory
        self._lock = threading.Lock()
        self._files: dict[str, Parts] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process shares only the disk."""
        return BlockStore, (self._folder, 0)

    def has_room(self, size: int) -> bool:
        """Whether a file of about this size would be kept."""
        return self._folder is not None or size <= self._room

    @contextmanager
    def create(self, name: str, size: int) -> Iterator[Callable[[str, Part], None]]:
        """A new file of about `size` bytes, as the function with which any thread adds a part.

        The file is there once the block has ended cleanly.
        """
        with self._lock:
            is_held = size <= self._room
            self._room -= size if is_held else 0
        if is_held:
            held: dict[str, Callable[[], Part]] = {}
            yield lambda key, part: held.update({key: lambda: part})
            self._files[name] = held
        elif self._folder:
            with _spilled(store.join(self._folder, name)) as add:
                yield add
        else:
            yield lambda key, part: None

    def write(self, name: str, parts: Mapping[str, Part]) -> None:
        """Make a file of parts that are all at hand."""
        size = sum(array.nbytes for part in parts.values() for array in part.arrays.values())
        with self.create(name, size) as add:
            for key, part in parts.items():
                add(key, part)

    def open(self, name: str) -> Parts | None:
        """A file's parts, if it is there."""
        if not self._folder or (name in self._files and _is_held(self._files[name])):
            return self._files.get(name)
        if not os.path.exists(path := store.join(self._folder, name)):
            return None
        if name not in self._files:
            places = json.loads(store.read_bytes(f"{path}.json"))
            self._files[name] = _OnDisk(
                (key, partial(_read, path, _Place(*place))) for key, place in places.items()
            )
        return self._files[name]

    def remove(self, name: str) -> None:
        """Let go of a file that no later pass needs."""
        self._files.pop(name, None)
        if self._folder:
            # Freeing a large file can keep the caller waiting for the disk.
            threading.Thread(target=store.remove, args=[store.join(self._folder, name)]).start()


class _OnDisk(dict[str, Callable[[], Part]]):
    """The parts of a file that was spilled."""


def _is_held(parts: Parts) -> bool:
    return not isinstance(parts, _OnDisk)


@contextmanager
def _spilled(path: str) -> Iterator[Callable[[str, Part], None]]:
    places: dict[str, _Place] = {}
    writing = threading.Lock()

    def add(key: str, part: Part) -> None:
        content, arrays = _packed(part.arrays)
        checksum = xxhash.xxh3_64_intdigest(content.data)
        with writing:
            places[key] = _Place(file.tell(), len(content), checksum, arrays, part.facts)
            while len(content):
                content = content[file.write(content.data) :]

    with store.replacing(path) as draft:
        with DirectFile(draft) as file:
            yield add
        store.write_bytes(f"{path}.json", json.dumps(places).encode())


def _packed(arrays: Mapping[str, Array]) -> tuple[Array, list[tuple[str, str, int, int]]]:
    places, size = [], 0
    for name, array in arrays.items():
        places.append((name, array.dtype.str, size, size + array.nbytes))
        size += -(-array.nbytes // _LINE) * _LINE
    content = allocate(size, np.uint8)
    for (_, kind, start, end), array in zip(places, arrays.values(), strict=True):
        content[start:end].view(kind)[:] = array
    return content, places


def _read(path: str, place: _Place) -> Part:
    space = allocate(place.size + 3 * ALIGNMENT, np.uint8)
    content = read_direct(path, place.offset, place.size, space)
    if xxhash.xxh3_64_intdigest(content.data) != place.checksum:
        with suppress(FileNotFoundError):
            os.remove(path)
        raise OSError(f"{path} is damaged. The next attempt reads the input instead.")
    content.setflags(write=False)
    arrays = {name: content[start:end].view(kind) for name, kind, start, end in place.arrays}
    return Part(arrays, place.facts)
