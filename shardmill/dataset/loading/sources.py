"""What a loader reads from: rows in numbered blocks, each of which can be read alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import Manifest
from shardmill.dataset.loading.block_table import BlockTable, OpenBlock
from shardmill.dataset.loading.order import Blocks
from shardmill.dataset.membership import read_description, read_membership
from shardmill.dataset.shards import stored_schema, with_absent, writer_of
from shardmill.errors import BadInput, explaining_damage
from shardmill.kernels.buffers import Array, column_of
from shardmill.tables.format import BlockWriter, StoredRows
from shardmill.tables.schema import Schema, arrow_schema, is_fixed_numbers

# Rows whose membership of a bag is read at a time.
_BAG_ROWS = 1 << 24


class Source(ABC):
    """Rows of one schema. Many threads read at once, each its own block."""

    schema: Schema
    blocks: Blocks
    # Plain data that differs whenever the rows or the blocks do.
    identity: object

    @abstractmethod
    def read(self, block: int) -> Iterator[StoredRows]:
        """A block's rows in order."""


class Shards(Source):
    """The rows of published shards, in any format."""

    def __init__(self, table: BlockTable, manifest: Manifest, schema: Schema | None = None) -> None:
        self.table, self._manifest = table, manifest
        self.schema = schema or manifest.details["schema"]
        self.identity = table.identity, [feature["name"] for feature in self.schema]
        row_bytes = np.full(len(table.rows), sum(map(_fixed_bytes, self.schema)))
        if not all(map(is_fixed_numbers, self.schema)):
            row_bytes += table.variable_bytes // np.maximum(table.rows, 1)
        self.blocks = Blocks(table.rows, row_bytes, table.shards)

    def read(self, block: int) -> Iterator[StoredRows]:
        given = 0
        while True:
            with self.table.open(block) as stored:
                try:
                    for rows in islice(self._counted(stored, block), given, None):
                        if stored.has_moved():  # these may be the rows of the file in its place
                            break
                        yield rows
                        given += 1
                    else:
                        return
                except (BadInput, OSError):
                    if not stored.has_moved():
                        raise

    def _counted(self, stored: OpenBlock, block: int) -> Iterator[StoredRows]:
        left = int(self.blocks.rows[block])
        problem, advice = f"{stored.uri} cannot be read", "Load the dataset again, or verify it"
        with explaining_damage(problem, advice, pa.ArrowException, ValueError):
            for rows in self._decode(stored, self.table.is_indexed(block)):
                if (left := left - len(rows)) < 0:
                    break
                yield rows
        if left:
            raise BadInput(f"{stored.uri} has other rows than the manifest says. {advice}.")

    def _decode(self, stored: OpenBlock, is_indexed: bool) -> Iterator[StoredRows]:
        writer, absent = writer_of(self._manifest), stored.shard.absent
        schema = stored_schema(self.schema, absent)
        if is_indexed and isinstance(writer, BlockWriter):
            parts = writer.read_block(stored, schema)
        else:
            parts = writer.read(stored.uris(), schema)
        complete = partial(with_absent, schema=self.schema, absent=absent)
        for rows in parts:
            if isinstance(rows, pa.RecordBatch) and rows.schema != schema:
                rows = rows.cast(schema)
            yield _Mapped(rows, complete) if absent else rows


class Bag(NamedTuple):
    """One side of one bag, in the output of `shardmill bag`."""

    folder: str
    number: int
    side: str


class BagSide(Source):
    """The rows of a source that are on one side of a bag."""

    def __init__(self, source: Source, bag: Bag) -> None:
        self._source, self._bag, self.schema = source, bag, source.schema
        self._starts = np.r_[0, np.cumsum(source.blocks.rows)]
        kept_before = np.zeros(len(self._starts), np.int64)
        for start in range(0, max(self._starts[-1], 1), _BAG_ROWS):
            counts = self._membership(start, min(start + _BAG_ROWS, self._starts[-1]))
            kept_before += _places(counts).searchsorted(self._starts - start)
        self.blocks = source.blocks._replace(rows=np.diff(kept_before))
        drawn = read_description(bag.folder).model_dump(exclude={"bags"})
        self.identity = source.identity, drawn, bag.number, bag.side

    def read(self, block: int) -> Iterator[StoredRows]:
        counts = self._membership(*self._starts[block : block + 2])
        if counts.sum() != self.blocks.rows[block]:
            raise BadInput(f"The bags in {self._bag.folder} have changed. Make the loader again.")
        for rows in self._source.read(block):
            yield _Chosen(rows, _places(counts[: len(rows)]))
            counts = counts[len(rows) :]

    def _membership(self, start: int, stop: int) -> Array:
        return read_membership(*self._bag, int(start), int(stop), rows=int(self._starts[-1]))


def _places(counts: Array) -> Array:
    """Each row's index, as often as it was drawn."""
    drawn = np.flatnonzero(counts)
    return drawn.repeat(counts[drawn])


def taken(rows: StoredRows, indices: Array) -> pa.RecordBatch:
    """Some rows, by indices that never fall, as a batch."""
    if not isinstance(rows, pa.RecordBatch):
        return rows.take(indices)
    is_as_wide = len(indices) and indices[-1] - indices[0] == len(indices) - 1
    if is_as_wide and np.diff(indices).all():
        return rows.slice(indices[0], len(indices))
    return rows.take(column_of(indices))


@dataclass
class _Mapped:
    """Rows that a function changes once they are taken."""

    rows: StoredRows
    function: Callable[[pa.RecordBatch], pa.RecordBatch]

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Array) -> pa.RecordBatch:
        return self.function(taken(self.rows, indices))


@dataclass
class _Chosen:
    """Some of other rows."""

    rows: StoredRows
    places: Array

    def __len__(self) -> int:
        return len(self.places)

    def take(self, indices: Array) -> pa.RecordBatch:
        return taken(self.rows, self.places[indices])


def _fixed_bytes(feature: dict[str, object]) -> int:
    """What a feature takes in every row: its values, or else their offset."""
    if not is_fixed_numbers(feature):
        return 4
    kind = arrow_schema([feature]).types[0]
    bits = getattr(kind, "value_type", kind).bit_width
    return int(getattr(kind, "list_size", 1) * max(bits // 8, 1))
