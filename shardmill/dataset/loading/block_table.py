"""The blocks of some shards, numbered in the order of their rows."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import numpy as np

from shardmill.core.blocks import parse_blocks
from shardmill.core.manifest import StoredFile
from shardmill.dataset.loading.fetching import Extent, Fetcher, whole
from shardmill.dataset.shards import PublishedShard
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.storage import store
from shardmill.storage.store import FileRef

# How much larger than in its file a shard's text and lists are taken to be, if nothing says.
_EXPANSION = 4


class BlockTable:
    """Each block's rows, variable bytes and shard. A shard that has no index is one block."""

    def __init__(self, shards: Sequence[PublishedShard], fetcher: Fetcher) -> None:
        self._shards, self._fetcher = shards, fetcher
        # For each shard, the index of each of its files.
        self._indexes = [
            [_index_of(file, fetcher.root) for file in shard.files]
            if all(file.blocks for file in shard.files)
            else []
            for shard in shards
        ]
        rows, sizes = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
        for shard, indexes in zip(shards, self._indexes, strict=True):
            if indexes:
                own = indexes[0][indexes[0]["rows"] > 0]
                rows.append(own["rows"].astype(np.int64))
                sizes.append(own["variable_bytes"].astype(np.int64))
            else:
                rows.append(np.array([shard.rows]))
                sizes.append(np.array([_EXPANSION * sum(file.bytes for file in shard.files)]))
        self.rows, self.variable_bytes = np.concatenate(rows), np.concatenate(sizes)
        self.shards = np.repeat(np.arange(len(shards)), [len(each) for each in rows[1:]])

    @property
    def identity(self) -> object:
        """All that the rows and their order depend on."""
        return [[(f.checksum, f.rows, f.blocks) for f in shard.files] for shard in self._shards]

    def is_indexed(self, block: int) -> bool:
        """Whether a block comes from an index, so that its `variable_bytes` are exact."""
        return bool(self._indexes[self.shards[block]])

    def stored_bytes(self) -> Array:
        """Each block's size in the first file of its shard."""
        sizes = [
            indexes[0]["bytes"][indexes[0]["rows"] > 0] if indexes else [shard.files[0].bytes]
            for shard, indexes in zip(self._shards, self._indexes, strict=True)
        ]
        return np.concatenate([np.zeros(0, np.int64), *sizes])

    @contextmanager
    def open(self, block: int) -> Iterator["OpenBlock"]:
        """One block. Any local copy of it is kept until the `with` block ends."""
        shard, indexes = self._shards[self.shards[block]], self._indexes[self.shards[block]]
        number = block - int(self.shards.searchsorted(self.shards[block]))
        extents = [_extents(index, number) for index in indexes]
        with ExitStack() as stack:
            yield OpenBlock(
                shard, number, extents or [[whole(f)] for f in shard.files], self._fetcher, stack
            )


@dataclass
class OpenBlock:
    """The `StoredBlock` that formats read."""

    shard: PublishedShard
    number: int
    # For each file, the block's own extent and then any footer.
    extents: list[list[Extent]]
    _fetcher: Fetcher
    _stack: ExitStack
    # The files that were checked where they lie, and are then opened by the format.
    _checked: list[FileRef] = field(default_factory=list)

    @property
    def uri(self) -> str:
        """The shard's first file, to name in messages."""
        return self.shard.files[0].uri(self._fetcher.root)

    def contents(self) -> list[Array]:
        pairs = zip(self.shard.files, self.extents, strict=True)
        return [self._fetcher.read(file, extents[0]) for file, extents in pairs]

    def uris(self) -> list[str]:
        pairs = zip(self.shard.files, self.extents, strict=True)
        opened = [self._stack.enter_context(self._fetcher.opened(*pair)) for pair in pairs]
        self._checked += [each for each in opened if isinstance(each, FileRef)]
        return [each.uri if isinstance(each, FileRef) else each for each in opened]

    def has_moved(self) -> bool:
        """Whether a publication may have replaced one of the files since it was checked."""
        try:
            for file in self._checked:
                store.require_unchanged(file)
        except (BadInput, FileNotFoundError):
            return True
        return False


def _index_of(file: StoredFile, root: str) -> Array:
    with suppress(ValueError):
        index = parse_blocks(file.blocks or "")
        if (index["rows"].sum(), index["bytes"].sum()) == (file.rows, file.bytes):
            return index
    raise BadInput(
        f"The manifest's blocks for {file.uri(root)} do not add up to its rows and bytes. "
        "Restore the manifest, or run the job again."
    )


def _extents(index: Array, number: int) -> list[Extent]:
    footer = [] if index["rows"][-1] else [len(index) - 1]
    return [
        Extent(int(index["bytes"][:at].sum()), int(index["bytes"][at]), int(index["checksum"][at]))
        for at in (np.flatnonzero(index["rows"])[number], *footer)
    ]
