"""Parquet's columns of strings and numbers, decoded from their pages straight to views and values.

Arrow copies each string into an array that we would then turn into views, and it decodes a file's
blocks on one thread. Here only the reading goes in order. What is rare or damaged is left to Arrow.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.table import Shard
from shardmill.errors import FastPathMiss
from shardmill.kernels import parquet_pages as kernels
from shardmill.kernels import snappy
from shardmill.kernels.buffers import (
    MAX_HEAP_BYTES,
    NO_BYTES,
    Array,
    allocate,
    frozen,
    text_column,
)
from shardmill.storage import store
from shardmill.tables.parquet_files import open_parquet

# With fewer rows in a shard, or half as many in a row group, Python's part outweighs the gain.
LEAST_ROWS = 16_384
# How much of a column is read at a time, unless one page is larger.
WINDOW_BYTES = 1 << 20
PAGES_AT_ONCE = 256
# The numbers that parquet.thrift gives to kinds of pages and to encodings.
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE", "RLE_DICTIONARY", "BIT_PACKED"}
_CODECS = {"UNCOMPRESSED": None, "SNAPPY": "snappy", "ZSTD": "zstd"}
# The Arrow types whose values are stored as they are, with the type that stores them.
_NUMBERS = {
    **dict.fromkeys([pa.int32(), pa.uint32()], "INT32"),
    **dict.fromkeys([pa.int64(), pa.uint64()], "INT64"),
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
}
_STRINGS = pa.string(), pa.large_string(), pa.string_view()
_NO_DICTIONARY = np.zeros(0, np.uint8)


class Column(NamedTuple):
    """One column of a file, with its part of each row group that is to be read."""

    uri: str
    type: pa.DataType
    is_optional: bool
    trim: bool
    # Arrow's metadata of the column's chunks, each with the rows of its group.
    chunks: list[tuple[Any, int]]

    @property
    def is_text(self) -> bool:
        is_categorical = pa.types.is_dictionary(self.type)
        return (self.type.value_type if is_categorical else self.type) in _STRINGS

    @property
    def can_decode(self) -> bool:
        """Whether the footer shows nothing that is left to Arrow."""
        stored = "BYTE_ARRAY" if self.is_text else _NUMBERS.get(self.type)
        return all(
            (chunk.physical_type, chunk.num_values) == (stored, rows)
            and chunk.compression in _CODECS
            and _ENCODINGS.issuperset(chunk.encodings)
            and not chunk.file_path
            for chunk, rows in self.chunks
        )

    def reads(self, skip: int, sizes: Iterable[int]) -> Iterator[Callable[[], pa.Array]]:
        """For each run of rows after the first `skip`, the call that decodes it on any thread."""
        width = kernels.VIEW_BYTES if self.is_text else self.type.byte_width
        pages = (page for chunk in self.chunks for page in _data_pages(self, *chunk))
        page, left = None, 0
        for size in sizes:
            pieces, lacking = [], size
            while lacking:
                while not page or left <= 0:
                    if not (page := next(pages, None)):
                        raise FastPathMiss
                    left, skip = page.rows - skip, max(skip - page.rows, 0)
                pieces.append((page, page.rows - left, taken := min(left, lacking)))
                left, lacking = left - taken, lacking - taken
            yield partial(_decoded, self, width, pieces, size)


def decodable_columns(
    shard: Shard, columns: Mapping[str, int], trim: bool
) -> tuple[dict[str, Column], int]:
    """Those of a shard's columns that we decode, and the rows before it in its first row group.

    There are none if any other may hold text, since a block is trimmed as a whole or not at all.
    """
    if shard.rows < LEAST_ROWS or "table" in shard.layout.dialect:
        return {}, 0
    with open_parquet(shard.file.uri) as file:
        footer, schema = file.metadata, file.schema_arrow
        leaves = {leaf.path: (at, leaf) for at, leaf in enumerate(file.schema)}
    groups: list[Any] = []
    skip = first_row = 0
    for group in map(footer.row_group, range(footer.num_row_groups)):
        last_row = first_row + group.num_rows
        if max(first_row, shard.blocks[0].start) < min(last_row, shard.blocks[-1].end):
            skip = skip if groups else shard.blocks[0].start - first_row
            groups.append(group)
        first_row = last_row
    if not groups or sum(group.num_rows for group in groups) < LEAST_ROWS * len(groups) // 2:
        return {}, 0

    decodable, paths = {}, shard.layout.dialect.get("paths", {})
    for name, stored in shard.layout.stored_names(columns).items():
        if len(places := schema.get_all_field_indices(paths.get(stored, [stored])[0])) != 1:
            return {}, 0
        field = schema.field(places[0])
        if stored in leaves and not pa.types.is_nested(field.type):
            at, leaf = leaves[stored]
            chunks = [(group.column(at), group.num_rows) for group in groups]
            column = Column(shard.file.uri, field.type, leaf.max_definition_level > 0, trim, chunks)
            if column.can_decode:
                decodable[name] = column
                continue
        if _may_hold_text(field.type):
            return {}, 0
    return decodable, skip


def _may_hold_text(kind: pa.DataType) -> bool:
    if pa.types.is_nested(kind):
        return any(_may_hold_text(kind.field(at).type) for at in range(kind.num_fields))
    return not (pa.types.is_primitive(kind) or pa.types.is_decimal(kind))


class _Page:
    """A page as it is stored. `dictionary` is the page that its indices refer to, if it has any."""

    def __init__(
        self, facts: list[int], stored: Array, codec: str | None, is_optional: bool
    ) -> None:
        _, self.kind, size, _, self.rows, *details = facts
        self.dictionary: _Page | None = None
        self.encoding, self._levels = details[0], None
        if self.kind == DATA_PAGE_V2:  # whose levels are never compressed
            _, _, self.encoding, level_bytes, repetition_bytes, is_compressed = details
            if repetition_bytes or not 0 <= level_bytes <= len(stored):
                raise FastPathMiss
            if bool(level_bytes) != is_optional:
                raise FastPathMiss
            self._levels, stored = stored[:level_bytes], stored[level_bytes:]
            size, codec = size - level_bytes, codec if is_compressed else None
        elif self.kind == DICTIONARY_PAGE or not is_optional:
            self._levels = NO_BYTES
        elif details[1] != RLE:
            raise FastPathMiss
        if self.rows < 0 or not 0 <= size <= MAX_HEAP_BYTES:
            raise FastPathMiss
        self._stored, self._size, self._codec = stored, size, codec
        # Two threads may work either out at once, which is only wasteful.
        self._content: tuple[Array, Array] | None = None
        self._table: tuple[Array, Array | None] | None = None

    def content(self, *, keeps: bool) -> tuple[Array, Array]:
        """The bytes of its levels and of its values. With `keeps`, another block needs them too."""
        if self._content:
            return self._content
        data = _decompressed(self._stored, self._size, self._codec)
        if self._levels is not None:
            content = self._levels, data
        elif 4 < (end := 4 + int.from_bytes(data[:4].tobytes(), "little")) <= len(data):
            content = data[4:end], data[end:]
        else:
            raise FastPathMiss
        if keeps:
            self._content = content
        return content

    def table(self, width: int, trim: bool) -> tuple[Array, Array | None]:
        """A dictionary's values and one more of zeros, with any bytes that its views point into."""
        if not self._table:
            _, values = self.content(keeps=False)
            if 4 * self.rows > len(values):
                raise FastPathMiss
            table = np.zeros((self.rows + 1) * width, np.uint8)
            outputs = np.empty(self.rows, np.uint8), table[:-width]
            has_heap = self.rows and _decode(NO_BYTES, values, _NO_DICTIONARY, 0, trim, 0, *outputs)
            self._table = table, values if has_heap else None
        return self._table


def _data_pages(column: Column, chunk: Any, rows: int) -> Iterator[_Page]:
    """The pages that hold the rows of a column's chunk."""
    start, codec, dictionary = chunk.data_page_offset, _CODECS[chunk.compression], None
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    for facts, stored in _stored_pages(column.uri, start, start + chunk.total_compressed_size):
        page = _Page(facts, stored, codec, column.is_optional)
        if page.kind == DICTIONARY_PAGE and page.encoding in (PLAIN, PLAIN_DICTIONARY):
            if dictionary:
                raise FastPathMiss
            dictionary = page
            continue
        if page.encoding in (PLAIN_DICTIONARY, RLE_DICTIONARY):
            page.dictionary = dictionary
        is_known = page.dictionary or page.encoding == PLAIN
        if page.kind not in (DATA_PAGE, DATA_PAGE_V2) or not is_known or page.rows > rows:
            raise FastPathMiss
        yield page
        if not (rows := rows - page.rows):
            return
    raise FastPathMiss


def _stored_pages(uri: str, start: int, end: int) -> Iterator[tuple[list[int], Array]]:
    """The facts and the bytes of each page in a range of a file."""
    found, size = np.empty((PAGES_AT_ONCE, kernels.PAGE_FACTS), np.int64), WINDOW_BYTES
    while 0 <= start < end:
        window = allocate(min(size, end - start), np.uint8)
        if store.read_into(uri, start, window.data) < len(window):
            raise FastPathMiss
        if not (count := kernels.find_pages(frozen(window), found)):
            raise FastPathMiss
        used = 0
        for facts in found[:count].tolist():
            stop = facts[kernels.START] + facts[kernels.STORED_SIZE]
            if start + stop > end:
                raise FastPathMiss
            if stop <= len(window):
                yield facts, window[facts[kernels.START] : stop]
                used = stop
        # The next window has all of a page that this one cut short, and what follows it.
        start, size = start + used, stop - used + WINDOW_BYTES


def _decompressed(stored: Array, size: int, codec: str | None) -> Array:
    if not codec or not size:
        return stored[:size]
    if codec == "snappy":
        if (content := snappy.decompressed(stored, size)) is None:
            raise FastPathMiss
        return content
    try:
        return frozen(np.frombuffer(pa.Codec(codec).decompress(stored, size), np.uint8))
    except (OSError, pa.ArrowException):
        raise FastPathMiss from None


def _decode(*arguments: Any) -> bool:
    """Call `decode_page`. Gives whether it made views that point into the page's values."""
    if (outcome := kernels.decode_page(*arguments)) == kernels.UNUSUAL:
        raise FastPathMiss
    return outcome == kernels.HAS_LONG_TEXT


def _decoded(
    column: Column, width: int, pieces: Sequence[tuple[_Page, int, int]], rows: int
) -> pa.Array:
    """A column from some rows of some pages. A null string is an empty one."""
    out, present = allocate(rows * width, np.uint8), np.empty(rows, np.uint8)
    heaps: list[Array] = []
    bases: dict[_Page, int] = {}
    heap_bytes = row = 0
    for page, skip, count in pieces:
        levels, values = page.content(keeps=count < page.rows)
        source = page.dictionary or page
        table, heap = (
            source.table(width, column.trim) if page.dictionary else (_NO_DICTIONARY, None)
        )
        settings = skip, column.trim, bases.get(source, heap_bytes)
        outputs = present[row : row + count], out[row * width : (row + count) * width]
        heap = values if _decode(levels, values, table, *settings, *outputs) else heap
        if heap is not None and source not in bases:
            bases[source] = heap_bytes
            heaps.append(heap)
            if (heap_bytes := heap_bytes + len(heap)) > MAX_HEAP_BYTES:
                raise FastPathMiss
        row += count
    if width == kernels.VIEW_BYTES:
        heap = np.concatenate(heaps) if len(heaps) > 1 else next(iter(heaps), NO_BYTES)
        return text_column(out.view(np.uint64), heap)
    nulls = rows - np.count_nonzero(present)
    validity = pa.py_buffer(np.packbits(present, bitorder="little")) if nulls else None
    return pa.Array.from_buffers(column.type, rows, [validity, pa.py_buffer(out)], nulls)
