"""The base of every reader whose files hold Arrow batches: a block is a range of rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.contents import HEADER_MARK
from shardmill.core.identity import digest
from shardmill.core.manifest import checksum_of
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Layout, Scan, Shard, require_few_cuts
from shardmill.errors import BadInput, explaining_damage
from shardmill.plugins.formats.table_schema import TableSchema, unpacked_schema
from shardmill.storage.store import FileRef
from shardmill.tables.format import RawRows, Reader, Wanted, require_all_rows, shapes_of
from shardmill.tables.nested import leaves, values_at
from shardmill.tables.rebatch import rebatch
from shardmill.tables.stored import stored_types

BLOCK_ROWS = 32_768
BLOCK_BYTES = 16 << 20


class BatchReader(Reader):
    """A reader that needs only `batches`.

    Where a format has an index, override `schema`, `sizes` and `batches_from` to use it.
    """

    @abstractmethod
    def batches(self, uri: str) -> Iterable[pa.RecordBatch]:
        """All rows of a file, in batches of any size and of one schema."""

    def schema(self, uri: str) -> pa.Schema:
        """The names and types of a file's columns."""
        return next((batch.schema for batch in self.batches(uri)), pa.schema([]))

    def sizes(self, uri: str) -> Iterable[tuple[int, int]]:
        """The rows of each part of a file, and about how many bytes they take in memory."""
        return ((len(batch), batch.nbytes) for batch in self.batches(uri))

    def batches_from(self, uri: str, columns: list[str], row: int) -> Iterator[pa.RecordBatch]:
        """Some columns, from one row to the end of the file."""
        return skipping(row, (batch.select(columns) for batch in self.batches(uri)))

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        with self._explaining_damage(file):
            schema = self.schema(file.uri) if file.size else pa.schema([])
        dialect: dict[str, Any] = {}
        if (table := _table_schema(file)) and schema:
            stored, schema = schema, table.conform(pa.RecordBatch.from_pylist([], schema)).schema
            if not schema:
                raise BadInput(
                    f"{file.uri} has none of its table's columns, by their ids or stored names. "
                    "Export the table's snapshot to Parquet, and give that."
                )
            if schema != stored:  # so that no shard is taken from the cache after a rename
                dialect["table"] = digest(file.table_schema)
        columns = list(leaves(schema))
        paths = {leaf.name: leaf.path for leaf in columns if len(leaf.path) > 1}
        types = {leaf.name: leaf.type for leaf in columns}
        return Layout(
            columns=tuple(leaf.name for leaf in columns),
            dialect=dialect | ({"paths": paths, "stored": schema.names} if paths else {}),
            shapes=shapes_of(types),
            types=stored_types(types),
        )

    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        with self._explaining_damage(file):
            sizes = list(self.sizes(file.uri)) if file.size else []
        ranges = pairwise(_cuts(sizes, rows_per_shard, self._block_scale(sizes)))
        blocks = tuple(Block(start, end, start, end - start, 0) for start, end in ranges)
        checksum = checksum_of(file.uri)
        if (table := _table_schema(file)) and table.has_column_mapping:
            # So that `--append` sees a rename or a drop, as it sees a changed header.
            checksum += HEADER_MARK + digest(layout.columns)
        return Scan(checksum=checksum, blocks=blocks)

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        nested = shard.layout.dialect.get("paths", {})
        paths = {n: nested.get(key, [key]) for n, key in shard.layout.stored_names(columns).items()}
        with self._explaining_damage(shard.file):
            distinct = list(dict.fromkeys(path[0] for path in paths.values()))
            batches = self._batches_of(shard.file, distinct, shard.blocks[0].start)
            regrouped = rebatch(batches, [block.rows for block in shard.blocks])
            for block in shard.blocks:
                batch = next(regrouped, pa.record_batch({}))
                require_all_rows(shard.file.uri, block, len(batch))
                arrays = {name: values_at(batch[top], rest) for name, (top, *rest) in paths.items()}
                yield partial(RawRows, block, arrays)

    def _block_scale(self, sizes: list[tuple[int, int]]) -> int:
        """How many times the usual size the blocks of a file with these parts have."""
        return 1

    def _batches_of(self, file: FileRef, columns: list[str], row: int) -> Iterator[pa.RecordBatch]:
        """What `batches_from` gives, but by the names and in the types of the file's table."""
        if not (table := _table_schema(file)):
            return self.batches_from(file.uri, columns, row)
        stored = table.stored_names(self.schema(file.uri))
        return map(table.conform, self.batches_from(file.uri, [stored[n] for n in columns], row))

    def _explaining_damage(self, file: FileRef) -> AbstractContextManager[None]:
        kind = type(self).__name__.removesuffix("Reader").lower()
        problem = f"{file.uri} is not a whole {kind} file"
        return explaining_damage(problem, "Fetch or write it again", pa.ArrowException, ValueError)


def with_whole_structs(layout: Layout) -> Layout:
    """A layout with the columns as the file stores them, for copying its rows."""
    if "paths" not in layout.dialect:
        return layout
    columns = (*layout.dialect["stored"], *layout.constants)
    dialect = {key: value for key, value in layout.dialect.items() if key == "table"}
    return layout.model_copy(update={"columns": columns, "dialect": dialect})


def _table_schema(file: FileRef) -> TableSchema | None:
    return unpacked_schema(file.table_schema) if file.table_schema else None


def _cuts(sizes: list[tuple[int, int]], rows_per_shard: int, scale: int) -> list[int]:
    """The rows at which blocks begin and end, so that none has too many rows or bytes."""
    row_ends, byte_ends = np.cumsum([(0, 0), *sizes], axis=0).T
    rows = int(row_ends[-1])
    require_few_cuts(rows // rows_per_shard)
    most_rows, most_bytes = scale * BLOCK_ROWS, scale * BLOCK_BYTES
    cuts = {*range(0, rows, most_rows), *range(0, rows, rows_per_shard), rows}
    for low, high in pairwise(np.interp(sorted(cuts), row_ends, byte_ends)):
        inner = np.arange(low + most_bytes, high, most_bytes)
        cuts.update(np.interp(inner, byte_ends, row_ends).astype(int).tolist())
    return sorted(cuts)


def skipping(rows: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The batches without their first `rows` rows."""
    for batch in batches:
        if rows < len(batch):
            yield batch.slice(max(rows, 0))
        rows -= len(batch)
