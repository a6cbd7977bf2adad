"""Runs of adjacent rows with one key, such as queries or documents, across blocks and shards."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.kernels.buffers import Array

_SIZES_FILE, _SIZE_TYPE = "run-sizes", "<i8"


class BlockRuns(NamedTuple):
    """The rows in each run of one block, and digests of its first and last key, if it has keys."""

    sizes: Array
    ends: tuple[str, str] | None = None

    @classmethod
    def of(cls, keys: pa.Array) -> Self:
        """Find the runs of one or more keys, which are text or bytes."""
        starts = np.flatnonzero(np.r_[True, pc.not_equal(keys[1:], keys[:-1])])
        first, last = (xxhash.xxh3_128_hexdigest(keys[end].as_buffer()) for end in (0, -1))
        return cls(np.diff(starts, append=len(keys)), (first, last))


class ShardRuns(Model):
    """The runs of one input shard. `sizes` is the file for `read_sizes`."""

    count: int
    first_rows: int
    ends: tuple[str, str] | None
    sizes: StoredFile


class RunCounter:
    """Joins the runs of a shard's blocks, which come in order and are not empty."""

    def __init__(self) -> None:
        self._sizes = [np.empty(0, np.int64)]
        self._ends: tuple[str, str] | None = None

    def add(self, block: BlockRuns) -> bool:
        """Add a block, and tell whether its first run began in the block before."""
        continues = _meet(self._ends, block.ends)
        if continues:
            self._sizes[-1][-1] += block.sizes[0]
        if len(new := block.sizes[int(continues) :]):
            self._sizes.append(new)
        if block.ends:
            self._ends = (self._ends or block.ends)[0], block.ends[1]
        return continues

    def save(self, task: TaskContext) -> ShardRuns:
        """Store the runs' sizes, and give the rest."""
        sizes = np.concatenate(self._sizes)
        task.write(_SIZES_FILE, "work", sizes.astype(_SIZE_TYPE).tobytes())
        file, first_rows = task.file(_SIZES_FILE), int(sizes[:1].sum())
        return ShardRuns(count=len(sizes), first_rows=first_rows, ends=self._ends, sizes=file)


def continuing(shards: Iterable[ShardRuns | None]) -> Iterator[bool]:
    """Tell for each shard whether its first run began in an earlier one."""
    before = None
    for shard in shards:
        ends = shard.ends if shard else None
        yield _meet(before, ends)
        before = ends or before


def read_sizes(task: TaskContext, file: StoredFile) -> Array:
    """The rows in each run of one shard."""
    return np.frombuffer(task.read(file), _SIZE_TYPE)


def _meet(before: tuple[str, str] | None, after: tuple[str, str] | None) -> bool:
    return bool(before and after and before[1] == after[0])
