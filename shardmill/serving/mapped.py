"""Indexes that are derived from an output's tables once, and then mapped by every process.

Each is an Arrow IPC file of one row, with a list for each of its arrays. It is named by the
checksums of the tables that it was made from, so it can be neither stale nor another dataset's.
A checksum of its own follows it, and a file that does not match that is made again.
"""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from shardmill.core.home import home
from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile, new_checksum, require_intact
from shardmill.core.workspace import Workspace
from shardmill.errors import ShardmillError
from shardmill.kernels.buffers import column_of
from shardmill.storage import store
from shardmill.storage.locks import exclusive

# Part of each file's name. Raise it when a layout changes, that of `TokenTable` included.
INDEX_VERSION = 3
CHECKSUM_BYTES = 8
READ_BYTES = 1 << 18
# Tables that are stored in fewer bytes are indexed in memory, which is quicker than a file.
SMALLEST_MAPPED = 1 << 16
Arrays = dict[str, pa.Array]

logger = logging.getLogger("shardmill")


def remove_derived_files(root: str) -> None:
    """Delete all that serving has derived from an output, there and in this user's home."""
    for folder in _folders_of(store.absolute(root)):
        with suppress(FileNotFoundError, NotADirectoryError), exclusive(folder):
            _remove_all_but(folder, set())


class Indexes:
    """The derived files of one publication of an output."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._folders = _folders_of(root)
        self._used: set[str] = set()

    def get(
        self, sources: Sequence[StoredFile], kind: object, make: Callable[[], Arrays]
    ) -> Arrays:
        """The arrays that `make` derives from some tables. `kind` is all else they depend on."""

        def checked() -> Arrays:
            require_intact(sources, self._root)
            return make()

        if sum(file.bytes for file in sources) < SMALLEST_MAPPED:
            return checked()
        checksums = [file.checksum for file in sources]
        name = (
            f"{checksums[0].partition(':')[2]}-{digest([checksums, kind])}.v{INDEX_VERSION}.arrow"
        )
        self._used.add(name)
        for folder in self._folders:
            if arrays := _mapped(os.path.join(folder, name)):
                return arrays
        for folder in self._folders:
            with suppress(OSError):  # it is read-only or full
                return _made_once(folder, name, checked)
        arrays = checked()
        logger.warning(
            "No index of %s can be written, so each process builds its own. "
            "Set SHARDMILL_HOME to a folder with room.",
            sources[0].uri(self._root),
        )
        return arrays

    def remove_others(self) -> None:
        """Delete the files of other publications. A process that has one mapped keeps its pages."""
        for folder in self._folders:
            with suppress(OSError):
                if set(os.listdir(folder)) - self._used:
                    with exclusive(folder):
                        _remove_all_but(folder, self._used)


def place_of(root: str) -> str:
    """One spelling of a dataset's location."""
    return os.path.realpath(root) if store.is_local(root) else root.rstrip("/")


def _folders_of(root: str) -> list[str]:
    """Where an output's indexes may lie, in order of preference."""
    folders = [Workspace(root).work_uri("serving")] if store.is_local(root) else []
    with suppress(ShardmillError):  # the user has no home
        folders.append(str(home() / "serving" / digest(place_of(root))))
    return folders


def _remove_all_but(folder: str, names: set[str]) -> None:
    for name in set(os.listdir(folder)) - names:
        store.remove(os.path.join(folder, name))


def _made_once(folder: str, name: str, make: Callable[[], Arrays]) -> Arrays:
    """Write a file, unless a process that started at the same time has just done so."""
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, name)
    with exclusive(folder):
        if arrays := _mapped(path):
            return arrays
        with store.replacing(path, durable=True) as draft, open(draft, "wb") as file:
            _write(file, make())
            file.flush()
            file.write(_checksum(draft, file.tell()))
        return _read(path)


def _write(file: object, arrays: Arrays) -> None:
    lists = [
        pa.LargeListArray.from_arrays(column_of(np.array([0, len(array)])), array)
        for array in arrays.values()
    ]
    batch = pa.RecordBatch.from_arrays(lists, list(arrays))
    options = pa.ipc.IpcWriteOptions(allow_64bit=True)  # for over 2 GiB of tokens
    with pa.ipc.new_file(file, batch.schema, options=options) as writer:
        writer.write_batch(batch)


def _read(path: str) -> Arrays:
    with pa.memory_map(path) as file:
        content = file.read_buffer(file.size() - CHECKSUM_BYTES)
    batch = pa.ipc.open_file(content).get_batch(0)
    return {name: batch[name].values for name in batch.schema.names}


def _checksum(path: str, size: int) -> bytes:
    """The checksum of a file's first bytes. Mapping them would make all of them resident."""
    checksum = new_checksum()
    with open(path, "rb", buffering=0) as file:
        for start in range(0, size, READ_BYTES):
            checksum.update(file.read(min(READ_BYTES, size - start)))
    return checksum.digest()


def _mapped(path: str) -> Arrays | None:
    """A file's arrays, or None if it is absent or damaged."""
    with suppress(OSError, pa.ArrowInvalid), open(path, "rb") as file:
        size = file.seek(-CHECKSUM_BYTES, os.SEEK_END)
        if file.read() == _checksum(path, size):
            return _read(path)
    return None
