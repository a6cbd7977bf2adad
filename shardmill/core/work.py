"""What a task may do while it runs: make files, use the cores, and report progress."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from shardmill.core import store
from shardmill.core.crew import Crew, Item, Result
from shardmill.core.manifest import (
    Receipt,
    Role,
    StoredFile,
    checksum_of,
    checksum_text,
    new_checksum,
)

RELEASE_BYTES = 32 << 20


class OutputFile(io.BufferedWriter):
    """A file that sums its bytes on their way out. Set `rows` before it closes."""

    def __init__(self, path: str, is_read_again: bool = True) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.rows: int | None = None
        self._path = path
        self._checksum = new_checksum()
        self._rewritten = False
        self._releases = not is_read_again and hasattr(os, "posix_fadvise")
        self._cached = 0

    def write(self, content: Any, /) -> int:
        self._checksum.update(content)
        written = super().write(content)
        self._cached += written
        if self._cached >= RELEASE_BYTES and self._releases:
            # Sends the pages to disk and frees them. Left cached, they would push out the input.
            os.posix_fadvise(self.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            self._cached = 0
        return written

    def seek(self, offset: int, whence: int = 0, /) -> int:
        self._rewritten = True
        return super().seek(offset, whence)

    def checksum(self) -> str:
        return checksum_of(self._path) if self._rewritten else checksum_text(self._checksum)


class Work:
    """One attempt at one task. Its files lie in `folder`, under `root`, until published."""

    def __init__(
        self,
        root: str,
        folder: str,
        crew: Crew | None = None,
        advance: Callable[[float], None] = lambda share: None,
    ) -> None:
        self.root = root
        self.crew = crew or Crew()
        # Call with the share of this task, from 0 to 1, that has just been done.
        self.advance = advance
        self._folder = folder
        self._files: list[StoredFile] = []

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return self.crew.map(function, items)

    @contextmanager
    def create(self, name: str, role: Role, split: str | None = None) -> Iterator[OutputFile]:
        """A new file, which joins the receipt only if the block ends cleanly."""
        staged_at = store.join(self._folder, name)
        with _local_path(store.join(self.root, staged_at)) as path:
            is_final = role == "shard" and store.is_local(self.root)
            with OutputFile(path, is_read_again=not is_final) as file:
                yield file
            stored = StoredFile(
                name=name,
                role=role,
                bytes=os.path.getsize(path),
                checksum=file.checksum(),
                rows=file.rows,
                split=split,
                staged_at=staged_at,
            )
        self._files.append(stored)

    def write(self, name: str, role: Role, content: bytes) -> None:
        with self.create(name, role) as file:
            file.write(content)

    def copy(self, name: str, role: Role, source: str) -> None:
        with store.open_read(source) as original, self.create(name, role) as file:
            shutil.copyfileobj(original, file, 1 << 22)

    def read(self, file: StoredFile) -> bytes:
        """A file that an earlier task made."""
        return store.read_bytes(file.uri(self.root))

    def receipt(
        self, rows: int = 0, dropped: Mapping[str, int] | None = None, **facts: Any
    ) -> Receipt:
        drops = {reason: int(count) for reason, count in sorted((dropped or {}).items()) if count}
        files = tuple(sorted(self._files, key=lambda file: file.name))
        return Receipt(files=files, rows=rows, dropped=drops, facts=facts)


@contextmanager
def _local_path(uri: str) -> Iterator[str]:
    if store.is_local(uri):
        os.makedirs(store.parent(uri), exist_ok=True)
        yield uri
        return
    with tempfile.NamedTemporaryFile() as spool:
        yield spool.name
        store.copy_in(spool.name, uri)
