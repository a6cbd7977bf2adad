"""Parquet files of numbers and lists of them, whose pages any thread can encode.

Arrow's writer works on one thread for each file, and takes five times as long over ids. Field
numbers and constants are those of parquet.thrift.
"""

import base64
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.output_file import OutputFile
from shardmill.kernels.buffers import Array, allocate, items_of, values_of
from shardmill.kernels.deltas import (
    TOO_WIDE,
    mark_list_starts,
    most_bytes,
    pack_definitions,
    pack_deltas,
)
from shardmill.kernels.matrices import SideBySide
from shardmill.plugins.formats.thrift import Long, struct, struct_type, varint
from shardmill.tables.format import Features, row_count

MAGIC = b"PAR1"
PAGE_VALUES = 1 << 18
PHYSICAL_TYPES = {pa.int32(): 1, pa.int64(): 2, pa.float32(): 4, pa.float64(): 5}
PLAIN, RLE, DELTA_BINARY_PACKED = 0, 3, 5
UNCOMPRESSED, SNAPPY = 0, 1
OPTIONAL, REPEATED = 1, 2
DATA_PAGE, LIST = 0, 3

_Footer = struct_type(version=1, schema=2, rows=3, row_groups=4, metadata=5, created_by=6)
_Element = struct_type(type=1, repetition=3, name=4, children=5, converted_type=6, logical_type=10)
_KeyValue = struct_type(key=1, value=2)
_RowGroup = struct_type(columns=1, plain_size=2, rows=3)
_ColumnChunk = struct_type(file_offset=2, metadata=3)
_Chunk = struct_type(type=1, encodings=2, path=3, codec=4, values=5, plain_size=6, size=7, start=9)
_PageHeader = struct_type(type=1, plain_size=2, size=3, data_page=5)
_DataPage = struct_type(values=1, encoding=2, definition_encoding=3, repetition_encoding=4)


class Page(NamedTuple):
    """One encoded data page."""

    header: bytes
    body: Any
    plain_size: int
    encoding: int
    # Values and empty lists.
    places: int


class Pages(NamedTuple):
    """A batch, encoded: the pages of each column."""

    schema: pa.Schema
    num_rows: int
    columns: list[list[Page]]

    @property
    def nbytes(self) -> int:
        """The size of all pages, as stored."""
        return sum(len(page.body) for pages in self.columns for page in pages)


class _Leaf(NamedTuple):
    """How a field's values are stored."""

    name: str
    item: pa.DataType
    is_list: bool

    @classmethod
    def of(cls, field: pa.Field) -> "_Leaf":
        if (
            pa.types.is_fixed_size_list(field.type)
            or pa.types.is_list(field.type)
            or pa.types.is_large_list(field.type)
        ):
            return cls(field.name, field.type.value_type, True)
        return cls(field.name, field.type, False)

    @property
    def codec(self) -> int:
        return UNCOMPRESSED if pa.types.is_integer(self.item) else SNAPPY

    @property
    def path(self) -> list[str]:
        return [self.name, "list", "element"] if self.is_list else [self.name]

    @property
    def schema_elements(self) -> list[dict[int, Any]]:
        leaf = _Element(type=PHYSICAL_TYPES[self.item], repetition=OPTIONAL, name=self.path[-1])
        if not self.is_list:
            return [leaf]
        as_list = {"converted_type": LIST, "logical_type": {LIST: {}}}
        outer = _Element(repetition=OPTIONAL, name=self.name, children=1, **as_list)
        return [outer, _Element(repetition=REPEATED, name="list", children=1), leaf]


def holds_only_numbers(features: Features) -> bool:
    """Whether `encode_pages` can take these features."""
    fields = (pa.field(name, columns[0].type) for name, columns in features.items())
    return all(_Leaf.of(field).item in PHYSICAL_TYPES for field in fields)


def encode_pages(features: Features) -> Pages:
    """The pages of features that have no nulls."""
    fields, pages = [], []
    for name, columns in features.items():
        kind = columns[0].type
        if len(columns) == 1 and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
            fields.append(pa.field(name, kind))
            pages.append(list(_ragged_pages(_Leaf.of(fields[-1]), columns[0])))
            continue
        matrix = SideBySide(columns)
        if len(columns) > 1:
            kind = pa.list_(pa.from_numpy_dtype(matrix.dtype), matrix.width)
        fields.append(pa.field(name, kind))
        pages.append(list(_fixed_pages(_Leaf.of(fields[-1]), matrix)))
    return Pages(pa.schema(fields), row_count(features), pages)


class PageWriter:
    """A Parquet file, written from pages that are already encoded."""

    def __init__(self, file: OutputFile, schema: pa.Schema) -> None:
        self._file = file
        self._schema = schema
        self._leaves = list(map(_Leaf.of, schema))
        self._groups: list[dict[int, Any]] = []
        self._rows = 0
        file.write(MAGIC)

    def write_group(self, batches: list[Pages]) -> None:
        """Write batches as one row group."""
        rows = sum(batch.num_rows for batch in batches)
        chunks, plain_sizes = [], []
        for place, leaf in enumerate(self._leaves):
            pages = [page for batch in batches for page in batch.columns[place]]
            start = self._file.tell()
            for page in pages:
                self._file.write(page.header)
                self._file.write(page.body)
            plain_sizes.append(sum(len(page.header) + page.plain_size for page in pages))
            metadata = _Chunk(
                type=PHYSICAL_TYPES[leaf.item],
                encodings=[RLE, *sorted({page.encoding for page in pages})],
                path=leaf.path,
                codec=leaf.codec,
                values=Long(sum(page.places for page in pages)),
                plain_size=Long(plain_sizes[-1]),
                size=Long(self._file.tell() - start),
                start=Long(start),
            )
            chunks.append(_ColumnChunk(file_offset=Long(0), metadata=metadata))
        group = _RowGroup(columns=chunks, plain_size=Long(sum(plain_sizes)), rows=Long(rows))
        self._groups.append(group)
        self._rows += rows

    def close(self) -> None:
        """Write the footer."""
        root = _Element(name="schema", children=len(self._leaves))
        # From this, Arrow learns the lists' sizes.
        arrow_schema = base64.b64encode(self._schema.serialize()).decode()
        fields = _Footer(
            version=2,
            schema=[root, *(each for leaf in self._leaves for each in leaf.schema_elements)],
            rows=Long(self._rows),
            row_groups=self._groups,
            metadata=[_KeyValue(key="ARROW:schema", value=arrow_schema)],
            created_by="shardmill",
        )
        footer = struct(fields)
        self._file.write(footer + len(footer).to_bytes(4, "little") + MAGIC)


def _ragged_pages(leaf: _Leaf, column: pa.Array) -> Iterator[Page]:
    """Lists of any length, in pages of whole rows."""
    offsets, items = items_of(column)
    values, step = values_of(items), max(PAGE_VALUES * len(column) // max(len(items), 1), 1)
    for at in range(0, len(column), step):
        own = offsets[at : at + step + 1]
        yield _page(leaf, values[own[0] : own[-1]], *_ragged_levels(np.diff(own)))


def _fixed_pages(leaf: _Leaf, matrix: SideBySide) -> Iterator[Page]:
    """Numbers or lists of one length, in pages that are encoded while they are in the cache."""
    step = max(PAGE_VALUES // max(matrix.width, 1), 1)
    for at in range(0, matrix.rows if matrix.width else 0, step):
        values = matrix.values(at, at + step)
        levels = _levels(len(values), matrix.width if leaf.is_list else None)
        yield _page(leaf, values, levels, len(values))


def _page(leaf: _Leaf, values: Array, levels: bytes, places: int) -> Page:
    plain: bytes | memoryview
    if leaf.codec == UNCOMPRESSED and len(values) and (deltas := _delta_page(levels, values)):
        encoding, plain = DELTA_BINARY_PACKED, deltas
    else:
        encoding, plain = PLAIN, levels + values.tobytes()
    body = pa.compress(plain, "snappy") if leaf.codec == SNAPPY else plain
    data = _DataPage(
        values=places, encoding=encoding, definition_encoding=RLE, repetition_encoding=RLE
    )
    header = struct(
        _PageHeader(type=DATA_PAGE, plain_size=len(plain), size=len(body), data_page=data)
    )
    return Page(header, body, len(plain), encoding, places)


def _delta_page(levels: bytes, values: Array) -> memoryview | None:
    """The levels and then the integers' differences, unless those are too wide."""
    out = allocate(len(levels) + most_bytes(len(values)), np.uint8)
    out[: len(levels)] = np.frombuffer(levels, np.uint8)
    size = pack_deltas(values, out, len(levels))
    if size == TOO_WIDE:
        return None
    if 2 * size > len(out):  # a copy would free too little
        return out[:size].data
    page = allocate(size, np.uint8)
    page[:] = out[:size]
    return page.data


@lru_cache(maxsize=16)
def _levels(count: int, list_size: int | None) -> bytes:
    """Which values continue a list, then that none is null: each as a single run."""
    runs = [varint(count << 1) + bytes([3 if list_size else 1])]
    if list_size:
        eight_rows = np.packbits(np.arange(8 * list_size) % list_size > 0, bitorder="little")
        groups = (count + 7) // 8
        bits = (eight_rows.tobytes() * (groups // list_size + 1))[:groups]
        runs.insert(0, varint(groups << 1 | 1) + bits)
    return _with_sizes(runs)


def _ragged_levels(lengths: Array) -> tuple[bytes, int]:
    """The levels of lists with these lengths, and the number of places that they take."""
    places = int(np.maximum(lengths, 1).sum())
    bits, runs = np.full((places + 7) // 8, 0xFF, np.uint8), allocate(6 * len(lengths), np.uint8)
    mark_list_starts(lengths, bits)
    definitions = runs[: pack_definitions(lengths, runs)].tobytes()
    return _with_sizes([varint(len(bits) << 1 | 1) + bits.tobytes(), definitions]), places


def _with_sizes(runs: list[bytes]) -> bytes:
    return b"".join(len(run).to_bytes(4, "little") + run for run in runs)
