"""Cutting a text file into blocks on row boundaries."""

import json
from abc import ABC
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import partial
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from shardmill.core.contents import HEADER_MARK
from shardmill.core.pool import WorkerPool
from shardmill.core.table import MAX_ROW_BYTES, Block, Layout, Scan, Shard, require_few_cuts
from shardmill.errors import BadInput
from shardmill.kernels import delimited
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.dialect import Dialect, padded
from shardmill.plugins.formats.streams import CHUNK_BYTES, Chunk, TextSource
from shardmill.storage.store import FileRef
from shardmill.tables.format import JoiningReader
from shardmill.tables.joined import JoinedShard

# Large enough to hide Python's cost per column. Twice this is slower again, and takes more memory.
BLOCK_BYTES = 16 << 20
BLOCK_CELLS = 3 << 20
TAIL_BYTES = 1 << 16
CHUNKS_AHEAD = 3


class Tail(NamedTuple):
    """The last bytes of a text, and where they start."""

    content: bytes
    start: int


class LineReader(JoiningReader, ABC):
    """The base of readers of text with a row on each line, whose layout has a `Dialect`."""

    def scan(self, file: FileRef, layout: Layout, rows_per_shard: int, pool: WorkerPool) -> Scan:
        source = TextSource(file, self.options.encoding)
        dialect = Dialect(**layout.dialect)
        at_end = partial(self.without_footer, file, layout)
        found = scan_lines(source, dialect, rows_per_shard, pool, at_end=at_end)
        if dialect.lines_before <= dialect.title_lines:
            return found
        header = xxhash.xxh3_64_hexdigest(json.dumps(layout.columns).encode())
        return found.model_copy(update={"checksum": f"{found.checksum}{HEADER_MARK}{header}"})

    def scan_start(self, file: FileRef, layout: Layout, rows: int) -> Scan:
        source = TextSource(file, self.options.encoding)
        dialect, at_end = Dialect(**layout.dialect), partial(self.without_footer, file, layout)
        return scan_lines(source, dialect, rows, WorkerPool(), one_shard=True, at_end=at_end)

    def without_footer(self, file: FileRef, layout: Layout, found: Scan, tail: Tail) -> Scan:
        """A whole file's scan, less any last lines that are not rows."""
        return found

    def chunks(self, shard: Shard) -> Iterator[tuple[Block, Callable[[], Chunk]]]:
        """Each block of a shard, with the call that reads its bytes."""
        if isinstance(shard, JoinedShard):
            return iter([(shard.blocks[0], partial(self._joined_text, shard))])
        source = TextSource(shard.file, self.options.encoding)
        reads = source.chunks((block.start, block.end) for block in shard.blocks)
        return zip(shard.blocks, reads, strict=False)

    def _joined_text(self, shard: JoinedShard) -> Chunk:
        newline, texts = shard.layout.dialect["newline"], list[Array]()
        for part in shard.parts:
            for _, read in self.chunks(part):
                data, size = terminated(read(), newline)
                texts.append(data[:size])
        return np.concatenate([*texts, np.zeros(delimited.PADDING, np.uint8)]), sum(map(len, texts))


def scan_lines(
    source: TextSource,
    dialect: Dialect,
    rows_per_shard: int,
    pool: WorkerPool,
    *,
    one_shard: bool = False,
    at_end: Callable[[Scan, Tail], Scan] = lambda found, tail: found,
) -> Scan:
    """Count a text's rows and cut it into blocks. With `one_shard`, stop after the first shard."""
    block_rows = max(1, BLOCK_CELLS // max(dialect.width, 8))
    limits = BLOCK_BYTES, block_rows, rows_per_shard, MAX_ROW_BYTES
    syntax = dialect.counting_syntax
    state = np.zeros(delimited.STATE_SIZE, np.int64)
    state[[delimited.POSITION, delimited.ROW_START, delimited.CUT_AT]] = dialect.start
    state[[delimited.LINES, delimited.ROW_LINE]] = dialect.lines_before
    cuts = [[dialect.start, 0, dialect.lines_before]]
    checksum = xxhash.xxh3_64()

    def feed(data: np.ndarray, size: int) -> None:
        most = size // block_rows + size // rows_per_shard + size // BLOCK_BYTES + 3
        found = np.empty((most, 3), np.int64)
        made = delimited.count_rows(data, size, *syntax, limits, state, found)
        if made < 0:
            cause = "a quote that never closes" if dialect.quoted else "missing line ends"
            raise BadInput(
                f"{source.file.uri}, line {state[delimited.ROW_LINE] + 1}: the row is longer than "
                f"the limit of {MAX_ROW_BYTES >> 20} MiB. Check for {cause}."
            )
        require_few_cuts(int(state[delimited.ROWS]) // rows_per_shard)
        cuts.extend(found[:made].tolist())

    unfinished = tail = b""
    ranges = ((start, start + CHUNK_BYTES) for start in count(dialect.start, CHUNK_BYTES))
    reads = source.chunks(ranges, keeps=not one_shard)
    if source.compression and pool.workers > 1 and source.file.size > CHUNK_BYTES:
        reads = _read_ahead(reads)
    # To hand one chunk to another thread would take longer than to read it.
    each = map if source.is_seekable and source.file.size <= CHUNK_BYTES else pool.map
    for (data, size), digest in each(_read_and_sum, reads):
        checksum.update(digest)
        tail = (tail + data[:size][-TAIL_BYTES:].tobytes())[-TAIL_BYTES:]
        if dialect.is_plain:
            feed(data, size)
        else:  # a chunk may end inside a delimiter or an escape
            text = unfinished + data[:size].tobytes()
            is_too_long = len(unfinished) > MAX_ROW_BYTES
            cut = len(text) if is_too_long else text.rfind(dialect.newline.encode()) + 1
            feed(*padded(dialect.for_counting(text[:cut])))
            unfinished = text[cut:]
        if one_shard and state[delimited.ROWS] > rows_per_shard:
            return Scan(checksum="", blocks=_blocks(cuts, cuts[-1][0]))
    if unfinished:
        feed(*padded(dialect.for_counting(unfinished)))
    end = int(state[delimited.POSITION])
    if state[delimited.MODE] == delimited.IN_QUOTES:
        raise BadInput(
            f"{source.file.uri}, line {state[delimited.ROW_LINE] + 1}: a quote opens and never "
            "closes. Close it, or set `quoted` to false if quotes are ordinary characters here. "
            'If they are written as \\", set `escape` to a backslash.'
        )
    if state[delimited.ROW_START] < end:
        feed(np.full(delimited.PADDING, ord(dialect.newline), np.uint8), 1)
    cuts.append([end, int(state[delimited.ROWS]), 0])
    blocks = _blocks(cuts, end)
    dropped = {"blank": int(state[delimited.BLANKS]), "above the header": dialect.title_lines}
    found = Scan(checksum=f"xxh3-chunks:{checksum.hexdigest()}", blocks=blocks, dropped=dropped)
    return at_end(found, Tail(tail, end - len(tail)))


def _blocks(cuts: list[list[int]], end: int) -> tuple[Block, ...]:
    return tuple(
        Block(start, min(stop, end), first_row, last_row - first_row, lines + 1)
        for (start, first_row, lines), (stop, last_row, _) in pairwise(cuts)
        if last_row > first_row
    )


def _read_ahead(reads: Iterator[Callable[[], Chunk]]) -> Iterator[Callable[[], Chunk]]:
    """Decompress on a thread that does nothing else, since no other can help with that."""
    with ThreadPoolExecutor(1, thread_name_prefix="shardmill-inflate") as thread:
        context = copy_context()

        def begin() -> Future[Callable[[], Chunk] | None]:
            return thread.submit(context.run, lambda: next(reads, None))

        pending = deque(begin() for _ in range(CHUNKS_AHEAD))
        while read := pending.popleft().result():
            pending.append(begin())
            yield read


def _read_and_sum(read: Callable[[], Chunk]) -> tuple[Chunk, bytes]:
    data, size = read()
    return (data, size), xxhash.xxh3_64_digest(data[:size].data) if size else b""


def terminated(chunk: Chunk, newline: str) -> Chunk:
    """A block whose last row ends as the others do."""
    data, size = chunk
    data[size:] = ord(newline)
    return data, size if size and data[size - 1] == ord(newline) else size + 1
