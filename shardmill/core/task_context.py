"""What a task may do while it runs: make files, use the cores, and report progress."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import BinaryIO

from shardmill.core.manifest import Role, StoredFile
from shardmill.core.output_file import OutputFile, uncached_file
from shardmill.core.pool import Item, Result, WorkerPool
from shardmill.storage import in_memory, store


class TaskContext:
    """One attempt at one task. Its files lie in `folder`, under `root`, until published."""

    def __init__(
        self,
        root: str,
        folder: str,
        pool: WorkerPool | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.root = root
        self.pool = pool or WorkerPool()
        # Call with the share of this task, from 0 to 1, that has just been done.
        self.advance = advance
        self._folder = folder
        self._files: list[StoredFile] = []

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Apply a function on every core, and give the results in order."""
        return self.pool.map(function, items)

    @contextmanager
    def create(self, name: str, role: Role, split: str | None = None) -> Iterator[OutputFile]:
        """A new file, which joins the task's result only if the block ends cleanly."""
        staged_at = store.join(self._folder, name)
        with _local_path(store.join(self.root, staged_at)) as path:
            is_final = role == "shard" and store.is_local(self.root)
            with OutputFile(path, stays_cached=not is_final) as file:
                yield file
            stored = StoredFile(
                name=name,
                role=role,
                bytes=store.stat(path).size,
                checksum=file.checksum(),
                rows=file.rows,
                split=split,
                staged_at=staged_at,
                blocks=file.blocks.text() if file.blocks else None,
            )
        self._files.append(stored)

    @contextmanager
    def scratch(self, name: str) -> Iterator[BinaryIO]:
        """A file beside the task's others that no result names, so that it may be removed."""
        with (
            _local_path(store.join(self.root, self._folder, name)) as path,
            io.BufferedWriter(uncached_file(path)) as file,
        ):
            yield file

    def write(self, name: str, role: Role, content: bytes) -> None:
        """Make a file with this content."""
        with self.create(name, role) as file:
            file.write(content)

    def hold(
        self, name: str, role: Role, content: object, size: int, rows: int | None = None
    ) -> None:
        """In a folder in memory, make a file that is an object as it stands."""
        staged_at = store.join(self._folder, name)
        in_memory.put(store.join(self.root, staged_at), content)
        # Its place tells it from every other file, which is all that a run asks of a checksum.
        self._files.append(
            StoredFile(
                name=name, role=role, bytes=size, checksum=staged_at, rows=rows, staged_at=staged_at
            )
        )

    def copy(self, name: str, role: Role, source: str) -> None:
        """Make a copy of a file."""
        with store.open_read(source) as original, self.create(name, role) as file:
            shutil.copyfileobj(original, file, 1 << 22)

    def read(self, file: StoredFile) -> bytes:
        """A file that an earlier task made."""
        return store.read_bytes(file.uri(self.root))

    def file(self, name: str) -> StoredFile:
        """A file that this task has finished."""
        return next(file for file in self._files if file.name == name)

    def names_from(self, count: int) -> list[str]:
        """The names of the files that were finished after the first so many."""
        return [file.name for file in self._files[count:]]

    @property
    def files(self) -> tuple[StoredFile, ...]:
        """The files made so far, by name."""
        return tuple(sorted(self._files, key=lambda file: file.name))


@contextmanager
def _local_path(uri: str) -> Iterator[str]:
    if in_memory.holds(uri):
        yield uri
        return
    if store.is_local(uri):
        os.makedirs(store.parent(uri), exist_ok=True)
        yield uri
        return
    with tempfile.NamedTemporaryFile() as draft:
        yield draft.name
        store.copy_in(draft.name, uri)
