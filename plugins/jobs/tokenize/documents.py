"""Joining the input shards' ids into whole documents, and writing those."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.dataset.loading.tokens import IDS_FEATURE
from shardmill.engine.key_runs import ShardRuns, continuing, read_sizes
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.plugins.formats import megatron
from shardmill.plugins.formats.row_blocks import in_blocks
from shardmill.storage import store
from shardmill.tables.shard_files import Encoded, WriteResult, shard_files

TRAIN, VALIDATION = "train", "validation"
# A record is built in memory, and its readers parse it whole.
MAX_RECORD_IDS = 1 << 26
_BLOCK_IDS = 1 << 20


class RowFormat(Model):
    """The layout of a row of ids. `width` counts the id that ends the row."""

    width: int
    dtype: str
    eod: int

    @property
    def eor(self) -> int:
        return self.eod + 1

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize


class Documents(Model):
    """A work file of rows of ids, and its documents. `draws` has a number from 0 to 1 for each."""

    rows: int
    ids: StoredFile
    runs: ShardRuns
    draws: StoredFile | None


class Split(Model):
    """The documents whose draws lie from `low` up to `high`. With no name, all."""

    name: str | None = None
    low: float = 0
    high: float = 1

    def stem(self, name: str) -> str:
        """What a file of this split is named."""
        return f"{self.name}_{name}" if self.name else name

    def holds(self, task: TaskContext, documents: Documents) -> NDArray[np.bool_] | None:
        """Whether each of some documents is in this split, or None if there are no splits."""
        if not self.name:
            return None
        assert documents.draws
        draws = np.frombuffer(task.read(documents.draws), np.float64)
        return (draws >= self.low) & (draws < self.high)


class Segment(Model):
    """Some rows of one work file. `is_continued` if its last document goes on in the next."""

    name: str
    documents: Documents
    start: int
    stop: int
    is_continued: bool


def splits_for(validation: float | None) -> list[Split]:
    """The splits that hold out this share of the documents."""
    if not validation:
        return [Split()]
    return [Split(name=TRAIN, low=validation), Split(name=VALIDATION, high=validation)]


def whole_segments(by_name: Mapping[str, Documents]) -> list[Segment]:
    """A segment for each work file that has rows."""
    filled = [(name, each) for name, each in by_name.items() if each.rows]
    _, *joins = continuing(each.runs for _, each in filled)
    return [
        Segment(name=name, documents=each, start=0, stop=each.rows, is_continued=is_continued)
        for (name, each), is_continued in zip(filled, [*joins, False], strict=True)
    ]


def by_first_shard(segments: Sequence[Segment]) -> list[list[Segment]]:
    """Regroup the rows so that each document goes with the input shard in which it starts."""
    groups: list[list[Segment]] = []
    for segment in segments:
        head = segment.documents.runs.first_rows if groups and groups[-1][-1].is_continued else 0
        if head == segment.stop:
            groups[-1].append(segment)
            continue
        if head:
            groups[-1].append(segment.model_copy(update={"stop": head, "is_continued": False}))
        groups.append([segment.model_copy(update={"start": head})])
    return groups


def write_megatron(
    task: TaskContext, segments: Sequence[Segment], layout: RowFormat, split: Split
) -> TaskResult:
    """Write a split's documents as Megatron's pair of files."""

    def lengths() -> Iterator[NDArray[np.int64]]:
        carried = 0
        for segment in segments:
            sizes = read_sizes(task, segment.documents.runs.sizes) * layout.width
            sizes[0] += carried
            _require_at_most(int(sizes.max()), megatron.MAX_SEQUENCE_IDS, "Megatron's")
            carried = sizes[-1] if segment.is_continued else 0
            whole, holds = len(sizes) - segment.is_continued, split.holds(task, segment.documents)
            yield sizes[:whole] if holds is None else sizes[:whole][holds[:whole]]

    def document_ends(data: NDArray[np.uint8]) -> NDArray[np.intp]:
        last_ids = data.view(layout.dtype)[layout.width - 1 :: layout.width]
        return (np.flatnonzero(last_ids == layout.eod) + 1) * layout.row_bytes

    if not (documents := sum(map(len, lengths()))):
        return TaskResult()
    prefix = f"{split.name or 'table'}_text_document"
    with task.create(f"{prefix}.idx", "state") as file:
        megatron.write_index(file, np.dtype(layout.dtype), documents, lengths)
    with (
        task.create(f"{prefix}.bin", "shard", split.name) as file,
        in_blocks(file, document_ends) as store_rows,
    ):
        for rows in _read_rows(task, segments, layout, split):
            store_rows(rows)
        file.rows = documents
    return TaskResult()


def write_records(
    task: TaskContext,
    segments: Sequence[Segment],
    layout: RowFormat,
    split: Split,
    format_name: str,
) -> WriteResult:
    """Write an output shard with one record for each document."""
    with shard_files(task, format_name) as files:

        def encode(rows: NDArray[Any]) -> Encoded:
            offsets = np.r_[0, np.flatnonzero(rows[:, -1] == layout.eod) + 1] * layout.width
            _require_at_most(int(np.diff(offsets).max()), MAX_RECORD_IDS, "a record's")
            ids = buffers.column_of(rows.ravel().astype(np.int32))
            return files.encode({IDS_FEATURE: [buffers.list_column(offsets, ids)]})

        for encoded in task.map(
            encode, _whole_documents(_read_rows(task, segments, layout, split), layout)
        ):
            files.write(split.stem(segments[0].name), encoded, split.name)
    return WriteResult(contents=files.contents)


def _read_rows(
    task: TaskContext, segments: Sequence[Segment], layout: RowFormat, split: Split
) -> Iterator[NDArray[Any]]:
    step = max(_BLOCK_IDS // layout.width, 1)
    total = sum(segment.stop - segment.start for segment in segments)
    for segment in segments:
        if (holds := split.holds(task, segment.documents)) is not None:
            holds = holds.repeat(read_sizes(task, segment.documents.runs.sizes))
        for start in range(segment.start, segment.stop, step):
            task.pool.check()
            rows = np.empty((min(step, segment.stop - start), layout.width), layout.dtype)
            store.read_into(
                segment.documents.ids.uri(task.root), start * layout.row_bytes, rows.data.cast("B")
            )
            if segment.is_continued and start + step >= segment.stop:
                rows[-1, -1] = layout.eor
            task.advance(len(rows) / total)
            if len(rows := rows if holds is None else rows[holds[start : start + len(rows)]]):
                yield rows


def _whole_documents(blocks: Iterator[NDArray[Any]], layout: RowFormat) -> Iterator[NDArray[Any]]:
    waiting: list[NDArray[Any]] = []
    for rows in blocks:
        if len(ends := np.flatnonzero(rows[:, -1] == layout.eod)):
            yield np.concatenate([*waiting, rows[: ends[-1] + 1]])
            waiting, rows = [], rows[ends[-1] + 1 :]
        waiting.append(rows)
        _require_at_most(sum(part.size for part in waiting), MAX_RECORD_IDS, "a record's")


def _require_at_most(ids: int, limit: int, whose: str) -> None:
    if ids > limit:
        raise BadInput(
            f"A document has more than {limit:,} ids, which is {whose} limit. "
            "Give --document-by a column with shorter runs of one value."
        )
