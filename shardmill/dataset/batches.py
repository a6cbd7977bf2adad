"""A split's rows, or those of one side of a bag, in batches of one size."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.manifest import Manifest
from shardmill.dataset.membership import read_description, read_membership
from shardmill.dataset.shards import chosen_split, read_shard, shards_of
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array


class Bag(NamedTuple):
    """One side of one bag, in the output of `shardmill bag`."""

    folder: str
    number: int
    side: str


class Selection:
    """The rows of a dataset that a trainer has asked for."""

    def __init__(
        self, root: str, manifest: Manifest, split: str | None, batch_size: int, bag: Bag | None
    ) -> None:
        if batch_size < 1:
            raise BadInput(f"`batch_size` must be at least 1, not {batch_size}.")
        self.root, self.manifest, self.batch_size, self.bag = root, manifest, batch_size, bag
        drawn_over = read_description(bag.folder).split if bag else None
        split = chosen_split(manifest, split or drawn_over)
        if drawn_over and split and split != drawn_over:
            raise BadInput(f"These bags were drawn over the split {drawn_over!r}, not {split!r}.")
        self.shards = shards_of(manifest, split)
        self.rows = sum(shard.rows for shard in self.shards)
        if bag:  # so that a mistake shows now, not at the first batch
            read_membership(*bag, 0, 0, rows=self.rows)

    def arrow_batches(self) -> Iterator[pa.RecordBatch]:
        """Read the rows in order, in batches of whatever size the shards give."""
        first = 0
        for shard in self.shards:
            for batch in read_shard(self.root, self.manifest, shard):
                start, first = first, first + len(batch)
                if self.bag:
                    batch = batch.filter(read_membership(*self.bag, start, first, rows=self.rows))
                yield batch

    def numpy_batches(self) -> Iterator[dict[str, Array]]:
        waiting: list[pa.RecordBatch] = []
        size = self.batch_size
        for batch in self.arrow_batches():
            waiting.append(batch)
            if (rows := sum(map(len, waiting))) >= size:
                joined, whole = pa.concat_batches(waiting), rows - rows % size
                arrays = as_numpy(joined.slice(0, whole))
                for start in range(0, whole, size):
                    yield {name: values[start : start + size] for name, values in arrays.items()}
                waiting = [joined.slice(whole)]
        if sum(map(len, waiting)):
            yield as_numpy(pa.concat_batches(waiting))


def as_numpy(batch: pa.RecordBatch) -> dict[str, Array]:
    return {name: array_of(batch[name]) for name in batch.schema.names}


def array_of(column: pa.Array) -> Array:
    """Lists of one length make a matrix; text and other lists make an array of objects."""
    if isinstance(column, pa.FixedSizeListArray):
        return array_of(column.flatten()).reshape(len(column), column.type.list_size)
    return np.array(buffers.values_of(column))
