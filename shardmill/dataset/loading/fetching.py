"""A block's bytes from disk or object storage, checked before anything decodes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from shardmill.core.blocks import block_checksum
from shardmill.core.history import History
from shardmill.core.manifest import StoredFile, new_checksum
from shardmill.dataset.loading.cache import BlockCache
from shardmill.errors import BadInput, ShardmillError
from shardmill.kernels.buffers import Array, allocate
from shardmill.storage import store
from shardmill.storage.store import FileRef

_CHUNK_BYTES = 4 << 20
Found = TypeVar("Found")


class Extent(NamedTuple):
    """A range of a file's bytes, with the checksum from its block index."""

    start: int
    size: int
    checksum: int


class Fetcher:
    """Reads a dataset's files, through a cache if they are remote."""

    def __init__(self, root: str, cache: BlockCache | None) -> None:
        self.root = root
        self._cache = cache
        # By name, the files that a later publication has moved to the history.
        self._moved: dict[str, str] = {}

    def read(self, file: StoredFile, extent: Extent) -> Array:
        """The bytes of one extent."""

        def checked(uri: str) -> Array:
            content, checksum = _read(uri, extent.start, extent.size), new_checksum()
            checksum.update(content.data)
            if block_checksum(checksum) != extent.checksum:
                raise _damage(uri, extent)
            return content

        with self._copy(file, [extent]) as path:
            return checked(path) if path else self._wherever(file, checked)

    @contextmanager
    def opened(self, file: StoredFile, extents: Sequence[Extent]) -> Iterator[str | FileRef]:
        """A file with these extents intact: a copy's path, or the version that had them."""

        def checked(uri: str) -> FileRef:
            if not store.exists(uri) or (version := store.stat(uri)).size != file.bytes:
                raise BadInput(
                    f"{uri} is not as the manifest says. Load the dataset again, or verify it."
                )
            for extent in extents:
                if not _is_intact(uri, extent):
                    raise _damage(uri, extent)
            return version

        with self._copy(file, extents) as path:
            yield path or self._wherever(file, checked)

    def _wherever(self, file: StoredFile, read: Callable[[str], Found]) -> Found:
        """Read a file at the first of its places that has it. The error is that of the first."""
        try:
            return read(self._moved.get(file.name) or file.uri(self.root))
        except BadInput:
            for uri in History(self.root).places(file):
                with suppress(BadInput):
                    found, self._moved[file.name] = read(uri), uri
                    return found
            raise

    def _copy(
        self, file: StoredFile, extents: Sequence[Extent]
    ) -> AbstractContextManager[str | None]:
        if not (cache := self._cache):
            return nullcontext()

        def download(extent: Extent, path: str, uri: str) -> None:
            try:
                _download(uri, extent, path)
            except OSError as error:
                raise ShardmillError(
                    f"{uri} could not be copied to {cache.folder} ({error.strerror or error}). "
                    "Give another `cache_dir`, or a lower `cache_bytes`."
                ) from None
            if not _is_intact(path, extent):
                raise _damage(uri, extent)

        def mend(path: str) -> None:
            for extent in extents:
                if not _is_intact(path, extent):
                    self._wherever(file, partial(download, extent, path))

        # It ends as the file's name does, since a format's reader may go by that.
        ending = "".join(store.name(file.name)[-24:].partition(".")[1:])
        name = f"{_whole_checksum(file):016x}-{extents[0].start}{ending}"
        return cache.copy(name, sum(extent.size for extent in extents), mend)


def whole(file: StoredFile) -> Extent:
    """All of a file as one extent."""
    return Extent(0, file.bytes, _whole_checksum(file) & 0xFFFFFFFF)


def chunks(uri: str, extent: Extent) -> Iterator[Array]:
    """An extent, a few megabytes at a time."""
    end = extent.start + extent.size
    for start in range(extent.start, end, _CHUNK_BYTES):
        yield _read(uri, start, min(_CHUNK_BYTES, end - start))


def _whole_checksum(file: StoredFile) -> int:
    return int(file.checksum.partition(":")[2], 16)


def _read(uri: str, start: int, size: int) -> Array:
    content = allocate(size, np.uint8)
    try:
        return content[: store.read_into(uri, start, content.data)]
    except FileNotFoundError:
        raise BadInput(f"{uri} is missing. Load the dataset again, or verify it.") from None


def _download(uri: str, extent: Extent, path: str) -> None:
    """Copy an extent to its own place in a sparse file."""
    with open(path, "r+b") as copy:
        copy.seek(extent.start)
        for chunk in chunks(uri, extent):
            copy.write(chunk.data)


def _is_intact(uri: str, extent: Extent) -> bool:
    checksum = new_checksum()
    for chunk in chunks(uri, extent):
        checksum.update(chunk.data)
    return block_checksum(checksum) == extent.checksum


def _damage(uri: str, extent: Extent) -> BadInput:
    return BadInput(
        f"{uri} is not as the manifest says: bytes {extent.start:,} to "
        f"{extent.start + extent.size:,} fail their checksum. If the dataset was written again, "
        "load it again. Otherwise run `shardmill verify`, and then its job."
    )
