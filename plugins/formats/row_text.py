"""The rows of a text table as the bytes that they were written with."""

import codecs
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from shardmill.core.table import MAX_ROW_BYTES, Block, Layout, Shard
from shardmill.kernels import delimited
from shardmill.kernels.buffers import Array
from shardmill.kernels.spans import joined_spans
from shardmill.plugins.formats import letor, libffm
from shardmill.plugins.formats.dialect import Dialect, padded
from shardmill.plugins.formats.lines import terminated
from shardmill.plugins.formats.streams import Chunk, TextSource
from shardmill.tables.format import require_all_rows

TEXT_SUFFIXES = {
    "delimited": ".csv",
    "jsonl": ".jsonl",
    letor.FORMAT: ".txt",
    libffm.FORMAT: ".txt",
}


class RowText(NamedTuple):
    """A block's text. `starts` and `ends` give each row's one span, or its several."""

    data: Array
    starts: Array
    ends: Array

    def joined(self, rows: Array) -> Array:
        """The bytes of some rows, end to end."""
        return joined_spans(self.data, self.starts[rows], self.ends[rows])


def suffix_of(layout: Layout) -> str:
    """The suffix of a file with a copy of a table's rows. A plugin's are copied to Parquet."""
    if layout.format not in TEXT_SUFFIXES:
        return ".arrow" if layout.format == "arrow" else ".parquet"
    return ".tsv" if layout.dialect["delimiter"] == "\t" else TEXT_SUFFIXES[layout.format]


def header_of(shard: Shard, encoding: str) -> bytes:
    """The row of column names, without any titles above it. Empty if there is none."""
    dialect = Dialect(**shard.layout.dialect)
    above = TextSource(shard.file, encoding).head(dialect.start) if dialect.start else b""
    lines = above.removeprefix(codecs.BOM_UTF8).split(dialect.newline.encode(), dialect.title_lines)
    return lines[-1]


def read_row_text(shard: Shard, encoding: str, *, bare: bool) -> Iterator[Callable[[], RowText]]:
    """One call per block, in order, to be made on any thread. `bare` is for LETOR alone."""
    ranges = ((block.start, block.end) for block in shard.blocks)
    chunks = TextSource(shard.file, encoding).chunks(ranges)
    for block, chunk in zip(shard.blocks, chunks, strict=False):
        yield partial(_split, shard, block, chunk, bare)


def _split(shard: Shard, block: Block, read: Callable[[], Chunk], bare: bool) -> RowText:
    if shard.layout.format == letor.FORMAT:
        lines = letor.split_block(shard.layout, block, read)
        return RowText(lines.data, *lines.spans(bare=bare))
    dialect = Dialect(**shard.layout.dialect)
    data, size = terminated(read(), dialect.newline)
    counted = data if dialect.is_plain else padded(dialect.for_counting(data[:size].tobytes()))[0]
    cuts = np.zeros((np.count_nonzero(data[:size] == ord(dialect.newline)) + 1, 3), np.int64)
    # With blocks of one byte, the scan cuts after every row and every blank line.
    limits = 1, 1, 1, MAX_ROW_BYTES
    state = np.zeros(delimited.STATE_SIZE, np.int64)
    made = delimited.count_rows(counted, size, *dialect.counting_syntax, limits, state, cuts[1:])
    edges, rows_so_far, _ = cuts[: made + 1].T
    rows = np.flatnonzero(np.diff(rows_so_far))
    require_all_rows(shard.file.uri, block, len(rows))
    return RowText(data, edges[rows], edges[rows + 1])
