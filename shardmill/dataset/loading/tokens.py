"""The ids of a tokenized dataset: Megatron's documents, and windows of one length."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import Manifest
from shardmill.dataset.loading.block_table import BlockTable, OpenBlock
from shardmill.dataset.loading.fetching import chunks
from shardmill.dataset.loading.order import Blocks
from shardmill.dataset.loading.sources import Shards, Source, taken
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array
from shardmill.tables.format import StoredRows
from shardmill.tables.schema import arrow_schema

IDS_FEATURE = "ids"
ID_BYTES = 4
# Megatron stores the ids of a smaller vocabulary in two bytes.
WIDE_VOCABULARY = 65500


class Documents(Shards):
    """Tokenized documents in a format of records, which are also one stream of ids."""

    def ids(self, block: int) -> Iterator[Array]:
        """A block's ids, with the documents back to back."""
        for rows in self.read(block):
            yield buffers.values_of(taken(rows, np.arange(len(rows)))[IDS_FEATURE].flatten())

    def count_ids(self, block: int) -> int:
        """The ids in a block. Without an index, that takes reading it."""
        if self.table.is_indexed(block):
            return int(self.table.variable_bytes[block]) // ID_BYTES
        return sum(map(len, self.ids(block)))


class MegatronDocuments(Documents):
    """The documents in Megatron's `.bin`. Each ends in its own id, so `.idx` is not needed."""

    def __init__(self, table: BlockTable, manifest: Manifest) -> None:
        super().__init__(table, manifest, [{"name": IDS_FEATURE, "type": "int32", "shape": [None]}])
        self._dtype = np.dtype("<u2" if manifest.details["vocab_size"] < WIDE_VOCABULARY else "<i4")
        self._end_of_document = manifest.details["eod"]
        self._counts = table.stored_bytes() // self._dtype.itemsize
        row_bytes = ID_BYTES * (1 + self._counts // np.maximum(table.rows, 1))
        self.blocks = self.blocks._replace(row_bytes=row_bytes)

    def ids(self, block: int) -> Iterator[Array]:
        with self.table.open(block) as stored:
            yield from self._ids_in(stored)

    def count_ids(self, block: int) -> int:
        return int(self._counts[block])

    def _ids_in(self, stored: OpenBlock) -> Iterator[Array]:
        for chunk in chunks(stored.uris()[0], stored.extents[0][0]):
            yield chunk.view(self._dtype).astype(np.int32)

    def _decode(self, stored: OpenBlock, is_indexed: bool) -> Iterator[StoredRows]:
        waiting: list[Array] = []
        for ids in self._ids_in(stored):
            if len(ends := np.flatnonzero(ids == self._end_of_document) + 1):
                whole = np.concatenate([*waiting, ids[: ends[-1]]])
                offsets = np.r_[0, ends + len(whole) - ends[-1]]
                column = buffers.list_column(offsets, buffers.column_of(whole))
                yield pa.RecordBatch.from_arrays([column], schema=arrow_schema(self.schema))
                waiting, ids = [], ids[ends[-1] :]
            waiting.append(ids)


class TokenWindows(Source):
    """The stream of all ids, cut into rows of one length. Each goes with the block it starts in."""

    def __init__(self, documents: Documents, length: int) -> None:
        self._documents, self._length = documents, length
        counts = [documents.count_ids(block) for block in range(len(documents.blocks.rows))]
        self._starts = np.cumsum([0, *counts])
        self._first_windows = np.minimum(-(-self._starts // length), self._starts[-1] // length)
        self.schema = [{"name": IDS_FEATURE, "type": "int32", "shape": [length]}]
        self.identity = documents.identity, length
        row_bytes = np.full(len(counts), ID_BYTES * length)
        self.blocks = Blocks(np.diff(self._first_windows), row_bytes, documents.blocks.shards)

    def read(self, block: int) -> Iterator[StoredRows]:
        skipped = int(self._first_windows[block] * self._length - self._starts[block])
        left, waiting = int(self.blocks.rows[block]), np.zeros(0, np.int32)
        for later in range(block, len(self.blocks.rows)):
            for ids in self._documents.ids(later):
                waiting = np.concatenate([waiting, ids[skipped:]])
                skipped = max(skipped - len(ids), 0)
                if count := min(len(waiting) // self._length, left):
                    ready, waiting = np.split(waiting, [count * self._length])
                    yield buffers.batch_of([ready.reshape(count, -1)], arrow_schema(self.schema))
                    if not (left := left - count):
                        return
