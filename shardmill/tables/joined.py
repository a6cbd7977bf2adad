"""The shards of many small files as one block, since Python's work on a block is by the column."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby

import numpy as np
import pyarrow as pa

from shardmill.core.table import Block, Layout, Shard
from shardmill.kernels.buffers import Array
from shardmill.tables.format import RawRows
from shardmill.tables.rows import Reject, Source

# Twice what a block of one file may have.
MOST_CELLS, MOST_BYTES = 6 << 20, 32 << 20


class NotJoinable(Exception):
    """Some files' rows have turned out to need a block each."""


class JoinedShard(Shard):
    """Shards of one layout, read as one block with no lines. Its `file` is the first one's."""

    parts: tuple[Shard, ...]

    @cached_property
    def ends(self) -> Array:
        """Where each part's rows end in the block."""
        return np.cumsum([part.rows for part in self.parts])

    def located(
        self,
        rejects: Iterable[Reject],
        reads_of: Callable[[Shard], Iterator[Callable[[], RawRows]]],
    ) -> dict[int, list[Reject]]:
        """The block's bad rows by the place of their part, each with its own file and line."""
        found = {}
        for at, own in groupby(rejects, lambda each: int(self.ends.searchsorted(each.line))):
            part, before = self.parts[at], int(self.ends[at]) - self.parts[at].rows
            raw = next(reads_of(part))()
            sources = ((each, Source.of(raw, each.line - 1 - before)) for each in own)
            found[at] = [
                each._replace(file=part.file.shown, line=source.line, unit=source.unit)
                for each, source in sources
            ]
        return found


def joined(shards: Sequence[Shard]) -> JoinedShard | None:
    """Several shards as one, if each is one block, and all are read alike and fit in a block."""
    first, rows = shards[0], sum(shard.rows for shard in shards)
    size = sum(shard.blocks[0].end - shard.blocks[0].start for shard in shards)
    if len(shards) == 1 or rows * len(first.layout.columns) > MOST_CELLS or size > MOST_BYTES:
        return None
    reading = _reading(first.layout)
    if any(len(shard.blocks) > 1 or _reading(shard.layout) != reading for shard in shards):
        return None
    return JoinedShard.model_construct(
        name=f"{first.name} to {shards[-1].name}",
        file=first.file,
        checksum="",
        layout=first.layout,
        blocks=(Block(0, size, 0, rows, 1),),
        rows_before=first.rows_before + first.blocks[0].first_row,
        parts=tuple(shards),
    )


def concatenated(shard: JoinedShard, raws: Sequence[RawRows]) -> RawRows:
    """The block, from that of each part."""
    if any(raw.faults or raw.is_trimmed != raws[0].is_trimmed for raw in raws):
        raise NotJoinable
    try:
        columns = {n: pa.concat_arrays([raw.columns[n] for raw in raws]) for n in raws[0].columns}
    except pa.ArrowException:  # such as for integers of several widths
        raise NotJoinable from None

    def source_text(row: int) -> str:
        at = int(shard.ends.searchsorted(row, "right"))
        return Source.of(raws[at], row - int(shard.ends[at]) + raws[at].block.rows).text

    return RawRows(shard.blocks[0], columns, None, {}, source_text, raws[0].is_trimmed)


def _reading(layout: Layout) -> object:
    """What of a layout decides how rows are read. Each part brings its own constants."""
    return (
        *(layout.format, layout.columns, layout.decimal, layout.dialect),
        *(layout.shapes, layout.types, list(layout.constants)),
    )
