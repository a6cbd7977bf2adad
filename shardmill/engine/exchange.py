"""The exchange, which moves rows between tasks through work files.

Each sending task `scatter`s its rows into numbered partitions, and returns where they lie. The
flow calls `gather` on those results, and hands each receiving task its own `Partition`s alone. That
task reads them as they were sent, or with `read_sorted` in any order and in bounded memory.
"""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.finishing import FinishesOnExit
from shardmill.core.grouping import packed
from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.kernels.buffers import Array, column_of
from shardmill.storage import in_memory, store

# About the most bytes of rows that a scatter holds, and that are sorted in one go.
SCATTER_BYTES, SORT_BYTES = 64 << 20, 256 << 20
SORTED_BLOCK_ROWS = 32_768
CACHED_ROWS, PIECE_ROWS = 32_768, 1024

# The offset and size of a table in its file.
Span = tuple[int, int]
# Gives a table's row indices in sorted order. Rows that tie may be read in any order.
Order = Callable[[pa.Table], Array]


class ByteRange(NamedTuple):
    """One table in a work file, which a task fetches with one ranged read."""

    file: StoredFile
    offset: int
    size: int

    def read(self, root: str) -> pa.Table:
        """Fetch the table."""
        if in_memory.holds(uri := self.file.uri(root)):
            if isinstance(held := in_memory.get(uri), list):
                return held[self.offset]
            content = pa.py_buffer(held).slice(self.offset, self.size)
        else:
            content = pa.allocate_buffer(self.size)
            store.read_into(uri, self.offset, memoryview(content))
        return pa.ipc.open_stream(content).read_all()


class Partition(NamedTuple):
    """The rows that were sent to one partition, in the order of their senders."""

    ranges: list[ByteRange]
    rows: int

    def read(self, root: str, schema: pa.Schema) -> pa.Table:
        """Fetch the columns in `schema` of all the rows, of which there may be none."""
        tables = (each.read(root).select(schema.names) for each in self.ranges)
        return pa.Table.from_batches([b for table in tables for b in table.to_batches()], schema)


class Scattered(Model):
    """Where one task's scattered rows lie: each block's partition, rows, offset and size."""

    file: StoredFile
    partitions: int
    blocks: list[tuple[int, int, int, int]]


def write_tables(
    task: TaskContext, name: str, tables: Iterable[pa.Table | pa.RecordBatch]
) -> list[Span]:
    """Lay tables end to end in a new work file, and give the span of each.

    A small one is quicker to write as a batch, which must then have no dictionary column.
    """
    if in_memory.holds(task.root):  # the file is their list, and an offset is a place in it
        held = [t if isinstance(t, pa.Table) else pa.Table.from_batches([t]) for t in tables]
        sizes = [table.get_total_buffer_size() for table in held]
        task.hold(name, "work", held, sum(sizes))
        return list(enumerate(sizes))
    spans = []
    with task.create(name, "work") as file:
        for table in tables:
            spans.append(_append(file, table))
            task.pool.check()
    return spans


def joined(tables: Iterable[pa.Table]) -> pa.Table:
    """Tables as one, in one piece. A column of nulls takes the type that it has in the others."""
    return pa.concat_tables(tables, promote_options="default").combine_chunks()


class Scatterer(FinishesOnExit):
    """A new work file that takes rows by partition. A partition's rows keep their order."""

    def __init__(self, task: TaskContext, name: str, partitions: int) -> None:
        self._task, self._name, self._partitions = task, name, partitions
        self._held: list[tuple[pa.Table, Array]] = []
        self._held_bytes = 0
        self._blocks: list[tuple[int, int, int, int]] = []
        self._stack = ExitStack()

    def __enter__(self) -> "Scatterer":
        self._file = self._stack.enter_context(self._task.create(self._name, "work"))
        return self

    def add(self, table: pa.Table, numbers: Array) -> None:
        """Send each row to the partition with its number."""
        self._held.append((table, narrowed(numbers, self._partitions)))
        self._held_bytes += table.get_total_buffer_size()
        if self._held_bytes >= SCATTER_BYTES:
            self._flush()

    def add_grouped(self, table: pa.Table, counts: Array) -> None:
        """Send a table's first rows, which are in order of partitions that get so many each."""
        numbers = narrowed(np.arange(len(counts)), self._partitions).repeat(counts)
        self.add(table[: len(numbers)], numbers)

    def result(self) -> Scattered:
        """Where the rows lie, once the file is closed."""
        file = self._task.file(self._name)
        return Scattered(file=file, partitions=self._partitions, blocks=self._blocks)

    def _finish(self) -> None:
        self._flush()

    def _flush(self) -> None:
        if not self._held:
            return
        held, self._held, self._held_bytes = self._held, [], 0
        pieces: dict[int, list[pa.Table]] = {}
        # Rows are grouped a few at a time, which the processor's cache can hold.
        size = max(CACHED_ROWS, PIECE_ROWS * self._partitions)
        for group in packed(held, lambda part: len(part[0]), size):
            table = joined(table for table, _ in group)
            for number, piece in _by_partition(table, np.concatenate([n for _, n in group])):
                pieces.setdefault(number, []).append(piece)
        for number in sorted(pieces):
            own = joined(pieces[number])
            self._blocks.append((number, len(own), *_append(self._file, own)))
            self._task.pool.check()


def narrowed(numbers: Array, partitions: int) -> Array:
    """Partitions' numbers in the narrowest type, which NumPy sorts by radix."""
    return numbers.astype(np.min_scalar_type(partitions), copy=False)


def _by_partition(table: pa.Table, numbers: Array) -> Iterator[tuple[int, pa.Table]]:
    if np.any(numbers[1:] < numbers[:-1]):
        order = np.argsort(numbers, kind="stable")
        table, numbers = table.take(column_of(order)), numbers[order]
    wanted = np.arange(int(numbers.max(initial=0)) + 1, dtype=numbers.dtype)
    return pieces_of(table, np.diff(np.searchsorted(numbers, wanted, "right"), prepend=0))


def pieces_of(table: pa.Table, counts: Array) -> Iterator[tuple[int, pa.Table]]:
    """Each partition that has any rows, with those, from rows in order of their partitions."""
    start = 0
    for number, rows in enumerate(counts.tolist()):
        if rows:
            yield number, table.slice(start, rows)
        start += rows


def scatter(
    task: TaskContext, name: str, partitions: int, parts: Iterable[tuple[pa.Table, Array]]
) -> Scattered:
    """Write tables to a new work file by partition. Each comes with its rows' partitions."""
    with Scatterer(task, name, partitions) as scatterer:
        for part in parts:
            scatterer.add(*part)
    return scatterer.result()


def gather(senders: Sequence[Scattered]) -> list[Partition]:
    """Each partition's share of what several tasks scattered alike. No row is read."""
    ranges: list[list[ByteRange]] = [[] for _ in range(senders[0].partitions)]
    counts = [0] * len(ranges)
    for sender in senders:
        for number, rows, offset, size in sender.blocks:
            ranges[number].append(ByteRange(sender.file, offset, size))
            counts[number] += rows
    return list(map(Partition, ranges, counts))


def read_sorted(
    task: TaskContext,
    partition: Partition,
    order: Order,
    rows: slice = slice(None),
    max_bytes: int = SORT_BYTES,
) -> Iterator[pa.Table]:
    """Read a partition in order, in blocks. `rows` picks a stretch of the sorted rows.

    A partition of over `max_bytes` is sorted in runs, which wait in temporary files.
    """

    def in_order(ranges: list[ByteRange], kept: slice, step: int) -> Iterator[pa.Table]:
        table = joined(each.read(task.root) for each in ranges)
        indices = order(table)[kept]
        for start in range(0, len(indices), step):
            yield table.take(column_of(indices[start : start + step]))

    groups = packed(partition.ranges, lambda each: each.size, max_bytes)
    if len(groups) == 1:
        yield from in_order(groups[0], rows, SORTED_BLOCK_ROWS)
        return
    with ExitStack() as stack:
        runs = []
        # The merge holds a block or two of every run, and a sorted copy of them.
        step = max(partition.rows // (4 * len(groups) ** 2 or 1), 1)
        for ranges in groups:
            file = stack.enter_context(tempfile.TemporaryFile())
            spans = [_append(file, block) for block in in_order(ranges, slice(None), step)]
            runs.append(_read_back(file, spans))
        yield from merge_sorted(task, runs, order, rows)


def merge_sorted(
    task: TaskContext, runs: Sequence[Iterator[pa.Table]], order: Order, rows: slice = slice(None)
) -> Iterator[pa.Table]:
    """Merge sorted runs, holding up to two blocks of each. `rows` picks a stretch of them all."""
    # The runs that may have more, each with the size of its latest block.
    unfinished = dict.fromkeys(range(len(runs)), 0)
    held: list[pa.Table] = []
    run_of, passed = np.zeros(0, np.int64), 0
    while unfinished and (rows.stop is None or passed < rows.stop):
        task.pool.check()
        in_hand, owners = np.bincount(run_of, minlength=len(runs)), [run_of]
        for number in [at for at, size in unfinished.items() if in_hand[at] <= size // 2]:
            if (block := next(runs[number], None)) is None:
                del unfinished[number]
                continue
            unfinished[number] = len(block)
            held.append(block)
            owners.append(np.full(len(block), number))
        if not held:
            return
        table = joined(held)
        indices = order(table)
        table, run_of = table.take(column_of(indices)), np.concatenate(owners)[indices]
        # Nothing unread can come before the last row in hand of its own run.
        ends = np.zeros(len(runs), np.int64)
        np.maximum.at(ends, run_of, np.arange(1, len(table) + 1))
        safe = min((int(ends[number]) for number in unfinished), default=len(table))
        start, stop, _ = rows.indices(passed + safe)
        if stop > (start := max(start, passed)):
            yield table.slice(start - passed, stop - start)
        held, run_of, passed = [table.slice(safe)], run_of[safe:], passed + safe


def _append(file: BinaryIO, table: pa.Table | pa.RecordBatch) -> Span:
    start = file.tell()
    if isinstance(table, pa.RecordBatch):  # a stream would call Python for every buffer
        file.write(table.schema.serialize())
        file.write(table.serialize())
    else:
        with pa.ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)
    return start, file.tell() - start


def _read_back(file: BinaryIO, spans: list[Span]) -> Iterator[pa.Table]:
    file.seek(0)
    for _, size in spans:
        yield pa.ipc.open_stream(file.read(size)).read_all()
