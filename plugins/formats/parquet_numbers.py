"""Parquet files of numbers and fixed-size lists of them, whose pages any thread can encode.

Arrow's writer works on one thread for each file, and takes five times as long over ids. Field
numbers and constants are those of parquet.thrift.
"""

import base64
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.output_file import OutputFile
from shardmill.kernels.buffers import Array, allocate, values_of
from shardmill.kernels.deltas import TOO_WIDE, most_bytes, pack_deltas
from shardmill.plugins.formats.thrift import Long, struct, varint

MAGIC = b"PAR1"
PAGE_VALUES = 1 << 18
PHYSICAL_TYPES = {pa.int32(): 1, pa.int64(): 2, pa.float32(): 4, pa.float64(): 5}
PLAIN, RLE, DELTA_BINARY_PACKED = 0, 3, 5
UNCOMPRESSED, SNAPPY = 0, 1
OPTIONAL, REPEATED = 1, 2
DATA_PAGE, LIST = 0, 3


class Page(NamedTuple):
    header: bytes
    body: Any
    plain_size: int
    encoding: int


class Pages(NamedTuple):
    """A batch, encoded: the pages of each column."""

    schema: pa.Schema
    rows: int
    columns: list[list[Page]]

    @property
    def nbytes(self) -> int:
        return sum(len(page.body) for pages in self.columns for page in pages)


class _Leaf(NamedTuple):
    """How a field's values are stored."""

    name: str
    item: pa.DataType
    # None for one number a row.
    list_size: int | None

    @classmethod
    def of(cls, field: pa.Field) -> "_Leaf":
        if pa.types.is_fixed_size_list(field.type):
            return cls(field.name, field.type.value_type, field.type.list_size)
        return cls(field.name, field.type, None)

    @property
    def codec(self) -> int:
        return UNCOMPRESSED if pa.types.is_integer(self.item) else SNAPPY

    @property
    def path(self) -> list[str]:
        return [self.name, "list", "element"] if self.list_size else [self.name]

    @property
    def schema_elements(self) -> list[dict[int, Any]]:
        leaf = {1: PHYSICAL_TYPES[self.item], 3: OPTIONAL, 4: self.path[-1]}
        if not self.list_size:
            return [leaf]
        outer = {3: OPTIONAL, 4: self.name, 5: 1, 6: LIST, 10: {LIST: {}}}
        return [outer, {3: REPEATED, 4: "list", 5: 1}, leaf]


def holds_only_numbers(schema: pa.Schema) -> bool:
    return all(_Leaf.of(field).item in PHYSICAL_TYPES for field in schema)


def encode_pages(batch: pa.RecordBatch) -> Pages:
    """The batch has no nulls."""
    schema, columns = batch.schema, []
    for leaf, column in zip(map(_Leaf.of, schema), batch.columns, strict=True):
        values, width = values_of(column.flatten() if leaf.list_size else column), leaf.list_size
        step = max(PAGE_VALUES // (width or 1), 1) * (width or 1)
        columns.append([_page(leaf, values[at : at + step]) for at in range(0, len(values), step)])
    return Pages(schema, len(batch), columns)


class PageWriter:
    def __init__(self, file: OutputFile, schema: pa.Schema) -> None:
        self._file = file
        self._schema = schema
        self._leaves = list(map(_Leaf.of, schema))
        self._groups: list[dict[int, Any]] = []
        file.write(MAGIC)

    def write_group(self, batches: list[Pages]) -> None:
        rows = sum(batch.rows for batch in batches)
        chunks: list[dict[int, Any]] = []
        for place, leaf in enumerate(self._leaves):
            pages = [page for batch in batches for page in batch.columns[place]]
            start = self._file.tell()
            for page in pages:
                self._file.write(page.header)
                self._file.write(page.body)
            metadata = {
                1: PHYSICAL_TYPES[leaf.item],
                2: [RLE, *sorted({page.encoding for page in pages})],
                3: leaf.path,
                4: leaf.codec,
                5: Long(rows * (leaf.list_size or 1)),
                6: Long(sum(len(page.header) + page.plain_size for page in pages)),
                7: Long(self._file.tell() - start),
                9: Long(start),
            }
            chunks.append({2: Long(0), 3: metadata})
        self._groups.append({1: chunks, 2: Long(sum(c[3][6] for c in chunks)), 3: Long(rows)})

    def close(self) -> None:
        root = {4: "schema", 5: len(self._leaves)}
        # From this, Arrow learns the lists' sizes.
        arrow_schema = base64.b64encode(self._schema.serialize()).decode()
        footer = struct(
            {
                1: 2,
                2: [root, *(each for leaf in self._leaves for each in leaf.schema_elements)],
                3: Long(sum(group[3] for group in self._groups)),
                4: self._groups,
                5: [{1: "ARROW:schema", 2: arrow_schema}],
                6: "shardmill",
            }
        )
        self._file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)


def _page(leaf: _Leaf, values: Array) -> Page:
    levels = _levels(len(values), leaf.list_size)
    if leaf.codec == UNCOMPRESSED and (deltas := _delta_page(levels, values)):
        encoding, plain = DELTA_BINARY_PACKED, deltas
    else:
        encoding, plain = PLAIN, levels + values.tobytes()
    body = pa.compress(plain, "snappy") if leaf.codec == SNAPPY else plain
    data = {1: len(values), 2: encoding, 3: RLE, 4: RLE}
    header = struct({1: DATA_PAGE, 2: len(plain), 3: len(body), 5: data})
    return Page(header, body, len(plain), encoding)


def _delta_page(levels: bytes, values: Array) -> bytes | None:
    """The levels and then the integers' differences, unless those are too wide."""
    out = allocate(len(levels) + most_bytes(len(values)), np.uint8)
    out[: len(levels)] = np.frombuffer(levels, np.uint8)
    size = pack_deltas(values, out, len(levels))
    return None if size == TOO_WIDE else out[:size].tobytes()


def _levels(count: int, list_size: int | None) -> bytes:
    """Which values continue a list, then that none is null: each as a single run."""
    runs = [varint(count << 1) + bytes([3 if list_size else 1])]
    if list_size:
        eight_rows = np.packbits(np.arange(8 * list_size) % list_size > 0, bitorder="little")
        groups = (count + 7) // 8
        bits = (eight_rows.tobytes() * (groups // list_size + 1))[:groups]
        runs.insert(0, varint(groups << 1 | 1) + bits)
    return b"".join(len(run).to_bytes(4, "little") + run for run in runs)
