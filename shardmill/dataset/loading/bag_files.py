"""One side of a bag, from the output of `shardmill bag` itself."""

from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import Manifest, StoredFile, require_intact
from shardmill.core.pool import WorkerPool
from shardmill.core.table import TableInput
from shardmill.dataset.loading.order import Blocks
from shardmill.dataset.loading.sources import Source
from shardmill.dataset.loading.text_files import letor_rows
from shardmill.kernels import buffers
from shardmill.storage import store
from shardmill.tables import scanning, sharding
from shardmill.tables.evidence import LONG_NUMBER, TypeEvidence, numbers_in
from shardmill.tables.format import Wanted, features_of
from shardmill.tables.rows import Rows
from shardmill.tables.schema import arrow_schema, schema_of
from shardmill.tables.values import each_item

_BLOCK_ROWS = 1 << 16


class RowNumbers(Source):
    """The number of each row that was bagged, for bags whose rows were not written."""

    def __init__(self, rows: int) -> None:
        self.schema, self.identity = [{"name": "row", "type": "int64", "shape": []}], rows
        sizes = np.diff(np.arange(0, rows, _BLOCK_ROWS), append=rows)
        self.blocks = Blocks(sizes, np.full(len(sizes), 8), np.zeros(len(sizes), np.int64))

    def read(self, block: int) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch({"row": block * _BLOCK_ROWS + np.arange(self.blocks.rows[block])})


def written_side(root: str, manifest: Manifest, file: StoredFile) -> Source:
    """The rows that `--write-files` copied from a table."""
    if manifest.details.get("features"):
        return letor_rows(root, file)
    return TableFile(root, file, TableInput(**manifest.details.get("table", {})))


class TableFile(Source):
    """A table in any input format. A first pass finds the columns that hold only numbers."""

    def __init__(self, root: str, stored: StoredFile, options: TableInput) -> None:
        require_intact([stored], root)
        file, self._options = store.stat(stored.uri(root)), options
        layout = scanning.describe(file, options, Wanted())
        scan = scanning.scan(file, layout, options, _BLOCK_ROWS, WorkerPool())
        whole = sharding.cut_into_shards("side", file, layout, scan, _BLOCK_ROWS, 0)
        self._shards, self.identity = whole, stored.checksum
        sizes = np.array([shard.rows for shard in whole], np.int64)
        row_bytes = np.full(len(sizes), 8 * len(layout.columns) + file.size // (scan.rows or 1))
        self.blocks = Blocks(sizes, row_bytes, np.zeros(len(sizes), np.int64))
        found = [_evidence(rows) for block in range(len(whole)) for rows in self._rows(block)]
        self._kinds = {
            name: _kind(reduce(TypeEvidence.merge, (each[name] for each in found)))
            for name in (layout.columns if found else ())
        }
        self.schema = schema_of(features_of(self._typed(next(self._rows(0))))) if found else []

    def read(self, block: int) -> Iterator[pa.RecordBatch]:
        return (self._typed(rows).cast(arrow_schema(self.schema)) for rows in self._rows(block))

    def _rows(self, block: int) -> Iterator[Rows]:
        shard, layout = self._shards[block], self._shards[block].layout
        places = {name: at for at, name in enumerate(layout.columns)}
        for read in scanning.reader_of(layout.format, self._options).read(shard, places):
            yield Rows(shard.file.uri, read(), scanning.notation_of(self._options, layout))

    def _typed(self, rows: Rows) -> pa.RecordBatch:
        def as_string(items: pa.Array) -> pa.Array:
            return items.cast(pa.string())

        read: dict[str, Callable[[str], pa.Array]] = {
            "int64": rows.integers,
            "float64": rows.numbers,
            "string": lambda name: each_item(rows.text(name), as_string),
        }
        return pa.record_batch({name: read[kind](name) for name, kind in self._kinds.items()})


def _evidence(rows: Rows) -> dict[str, TypeEvidence]:
    found = {}
    for name, column in rows.columns.items():
        items = buffers.items_of(column)[1] if buffers.is_list(column) else column
        numbers = numbers_in(items, rows.notation)
        # A missing number needs NaN, which only floats have.
        is_float = pa.types.is_floating(items.type) or bool(np.isnan(numbers).any())
        found[name] = TypeEvidence.of(items, numbers).merge(TypeEvidence(has_fraction=is_float))
    return found


def _kind(found: TypeEvidence) -> str:
    if found.words or found.has_leading_zero or found.magnitude >= LONG_NUMBER:
        return "string"
    return "float64" if found.has_fraction else "int64"
