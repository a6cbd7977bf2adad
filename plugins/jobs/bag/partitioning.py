"""Partitioning an input shard's rows into a work file for each side of each bag, in one read.

For a text table, such a file has its rows' own bytes. Any other is an Arrow stream.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from operator import call

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.output_file import OutputFile
from shardmill.core.table import TableInput
from shardmill.core.task_context import TaskContext
from shardmill.dataset.membership import SIDES, Side, on_side, read_counts
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.columnar import with_whole_structs
from shardmill.plugins.formats.row_text import TEXT_SUFFIXES, RowText, read_row_text
from shardmill.plugins.jobs.bag.counting import COUNT_TYPE
from shardmill.plugins.jobs.bag.published import DatasetShard, InputShard
from shardmill.storage import store
from shardmill.tables.scanning import reader_of

# Arrow cannot take rows from views, which Polars writes.
_TAKEABLE = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def side_name(bag: int, side: Side) -> str:
    """The stem of one side's file."""
    return f"bag-{bag}/{side}"


def partition_shard(
    task: TaskContext,
    part: InputShard,
    table: TableInput,
    skipped: StoredFile,
    memberships: Sequence[StoredFile],
    first_row: int,
    strip_qid: bool,
) -> TaskResult:
    """Partition an input shard's good rows. `strip_qid` leaves out LETOR's qids."""
    bad_rows = np.frombuffer(task.read(skipped), COUNT_TYPE)
    rows_read, start = 0, first_row
    with ExitStack() as stack:
        sides = [
            [_SideFile(stack, task.create(side_name(bag, side), "work")) for side in SIDES]
            for bag in range(len(memberships))
        ]
        for block in _blocks(task, part, table, strip_qid):
            size = len(block.starts if isinstance(block, RowText) else block)
            good = np.flatnonzero(np.isin(np.arange(size), bad_rows - rows_read, invert=True))
            for membership, files in zip(memberships, sides, strict=True):
                counts = read_counts(membership.uri(task.root), start, start + len(good))
                for side, file in zip(SIDES, files, strict=True):
                    file.add(block, good.repeat(on_side(counts, side)))
            rows_read, start = rows_read + size, start + len(good)
            task.advance(size / part.rows)
    return TaskResult()


class _SideFile:
    """The work file of one side of one bag."""

    def __init__(self, stack: ExitStack, creation: AbstractContextManager[OutputFile]) -> None:
        self._stack = stack
        self._file = stack.enter_context(creation)
        self._file.rows = 0
        self._stream: pa.ipc.RecordBatchStreamWriter | None = None

    def add(self, block: RowText | pa.RecordBatch, rows: Array) -> None:
        """Append some of a block's rows."""
        self._file.rows = (self._file.rows or 0) + len(rows)
        if isinstance(block, RowText):
            self._file.write(block.joined(rows))
            return
        if self._stream is None:
            self._stream = self._stack.enter_context(pa.ipc.new_stream(self._file, block.schema))
        self._stream.write_batch(block.take(rows))


def _blocks(
    task: TaskContext, part: InputShard, table: TableInput, strip_qid: bool
) -> Iterator[RowText | pa.RecordBatch]:
    if isinstance(part, DatasetShard):
        yield from part.read_batches()
        return
    if part.layout.format in TEXT_SUFFIXES:
        yield from task.map(call, read_row_text(part, table.encoding, bare=strip_qid))
    else:
        part = part.model_copy(update={"layout": with_whole_structs(part.layout)})
        columns = {name: at for at, name in enumerate(part.layout.columns)}
        for read in reader_of(part.layout.format, table).read(part, columns):
            yield pa.record_batch(
                {name: c.cast(_TAKEABLE.get(c.type, c.type)) for name, c in read().columns.items()}
            )
    store.require_unchanged(part.file)
