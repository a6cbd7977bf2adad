"""What the readers of Parquet and Arrow files share: blocks are ranges of rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.manifest import checksum_of
from shardmill.core.pool import WorkerPool
from shardmill.core.store import FileRef
from shardmill.core.table import MAX_COLUMNS, Block, Layout, Scan, Shard
from shardmill.engine.format import RawRows, Reader, Wanted

BLOCK_ROWS = 32_768


class ColumnarReader(Reader):
    format: str

    @abstractmethod
    def names(self, uri: str) -> list[str]: ...

    @abstractmethod
    def count(self, uri: str) -> int: ...

    @abstractmethod
    def batches(self, uri: str, columns: list[str], first_row: int) -> Iterator[pa.RecordBatch]:
        """Batches of any size, from a row to the end of the file."""

    def describe(self, file: FileRef, wanted: Wanted) -> Layout:
        with self._explaining_damage(file):
            columns = self.names(file.uri) if file.size else []
        if len(columns) > MAX_COLUMNS:
            raise BadInput(
                f"{file.uri} has {len(columns):,} columns; the limit is {MAX_COLUMNS:,}."
            )
        return Layout(format=self.format, columns=tuple(columns))

    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        with self._explaining_damage(file):
            rows = self.count(file.uri) if file.size else 0
        cuts = sorted({*range(0, rows, BLOCK_ROWS), *range(0, rows, rows_per_shard), rows})
        blocks = tuple(Block(start, end, start, end - start, 0) for start, end in pairwise(cuts))
        return Scan(checksum=checksum_of(file.uri), blocks=blocks)

    def read(self, shard: Shard, columns: Mapping[str, int]) -> Iterator[Callable[[], RawRows]]:
        stored = {name: shard.layout.columns[at] for name, at in columns.items()}
        with self._explaining_damage(shard.file):
            distinct = list(dict.fromkeys(stored.values()))
            batches = self.batches(shard.file.uri, distinct, shard.blocks[0].start)
            waiting = pa.Table.from_batches([next(batches)])
            for block in shard.blocks:
                while len(waiting) < block.rows:
                    waiting = pa.Table.from_batches([*waiting.to_batches(), next(batches)])
                yield partial(_rows, block, stored, waiting.slice(0, block.rows))
                waiting = waiting.slice(block.rows)

    @contextmanager
    def _explaining_damage(self, file: FileRef) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, StopIteration) as error:
            # Arrow reports damaged content as a bare OSError with no error number.
            if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
                raise
            raise BadInput(
                f"{file.uri} is not a whole {self.format} file ({error}). Fetch or write it again."
            ) from None


def _rows(block: Block, stored: Mapping[str, str], table: pa.Table) -> RawRows:
    return RawRows(block, {name: table[column].combine_chunks() for name, column in stored.items()})


def skipping(rows: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if rows < len(batch):
            yield batch.slice(max(rows, 0))
        rows -= len(batch)
