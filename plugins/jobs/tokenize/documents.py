"""Joining the shards' pieces into whole documents, and writing those."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shardmill.core import store
from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.shard_files import Encoded, shard_files
from shardmill.kernels import buffers
from shardmill.plugins.formats import megatron

IDS_FILE = "ids"
SIZES_FILE = "document-rows"
SIZE_TYPE = "<i8"
MEGATRON_PREFIX = "table_text_document"
IDS_FEATURE = "ids"
# A record is built in memory, and its readers parse it whole.
MAX_RECORD_IDS = 1 << 26
_BLOCK_IDS = 1 << 20


class RowFormat(Model):
    """`width` counts the id that ends the row."""

    width: int
    dtype: str
    eod: int

    @property
    def eor(self) -> int:
        return self.eod + 1

    @property
    def row_bytes(self) -> int:
        return self.width * np.dtype(self.dtype).itemsize


class Segment(Model):
    """Rows of a piece. `runs_on` if the last row's document goes on in the next piece."""

    name: str
    ids: StoredFile
    sizes: StoredFile
    start: int
    stop: int
    runs_on: bool


def whole_pieces(names: Sequence[str], pieces: Sequence[Receipt]) -> list[Segment]:
    filled = [(name, piece) for name, piece in zip(names, pieces, strict=True) if piece.rows]
    keys = [piece.facts["keys"] for _, piece in filled] + [None]
    return [
        Segment(
            name=name,
            ids=piece.file(IDS_FILE),
            sizes=piece.file(SIZES_FILE),
            start=0,
            stop=piece.rows,
            runs_on=bool(own and following and own[1] == following[0]),
        )
        for (name, piece), own, following in zip(filled, keys, keys[1:], strict=False)
    ]


def count_documents(segments: Sequence[Segment], pieces: Sequence[Receipt]) -> int:
    return int(sum(piece.facts["documents"] for piece in pieces) - sum(s.runs_on for s in segments))


def by_first_shard(segments: Sequence[Segment], pieces: Sequence[Receipt]) -> list[list[Segment]]:
    """Regroup the rows so that each document goes with the shard in which it starts."""
    groups: list[list[Segment]] = []
    for segment, piece in zip(segments, filter(lambda piece: piece.rows, pieces), strict=True):
        head = piece.facts["head_rows"] if groups and groups[-1][-1].runs_on else 0
        if head == segment.stop:
            groups[-1].append(segment)
            continue
        if head:
            groups[-1].append(segment.model_copy(update={"stop": head, "runs_on": False}))
        groups.append([segment.model_copy(update={"start": head})])
    return groups


def write_megatron(
    task: TaskContext, segments: Sequence[Segment], layout: RowFormat, documents: int
) -> Receipt:
    def lengths() -> Iterator[NDArray[np.int64]]:
        carried = 0
        for segment in segments:
            sizes = np.frombuffer(task.read(segment.sizes), SIZE_TYPE) * layout.width
            sizes[0] += carried
            _require_at_most(int(sizes.max()), megatron.MAX_SEQUENCE_IDS, "Megatron's")
            carried = sizes[-1] if segment.runs_on else 0
            yield sizes[:-1] if segment.runs_on else sizes

    with task.create(f"{MEGATRON_PREFIX}.idx", "state") as file:
        megatron.write_index(file, np.dtype(layout.dtype), documents, lengths)
    with task.create(f"{MEGATRON_PREFIX}.bin", "shard") as file:
        for rows in _read_rows(task, segments, layout):
            file.write(rows.data)
        file.rows = documents
    return task.receipt()


def write_records(
    task: TaskContext, segments: Sequence[Segment], layout: RowFormat, format_name: str
) -> Receipt:
    """One record per document."""
    with shard_files(task, format_name) as files:

        def encode(rows: NDArray[Any]) -> Encoded:
            offsets = np.r_[0, np.flatnonzero(rows[:, -1] == layout.eod) + 1] * layout.width
            _require_at_most(int(np.diff(offsets).max()), MAX_RECORD_IDS, "a record's")
            ids = buffers.column_of(rows.ravel().astype(np.int32))
            return files.encode({IDS_FEATURE: [buffers.list_column(offsets, ids)]})

        for encoded in task.map(
            encode, _whole_documents(_read_rows(task, segments, layout), layout)
        ):
            files.write(segments[0].name, encoded)
    return task.receipt(**files.facts)


def _read_rows(
    task: TaskContext, segments: Sequence[Segment], layout: RowFormat
) -> Iterator[NDArray[Any]]:
    step = max(_BLOCK_IDS // layout.width, 1)
    total = sum(segment.stop - segment.start for segment in segments)
    for segment in segments:
        for start in range(segment.start, segment.stop, step):
            task.pool.check()
            rows = np.empty((min(step, segment.stop - start), layout.width), layout.dtype)
            store.read_into(
                segment.ids.uri(task.root), start * layout.row_bytes, rows.data.cast("B")
            )
            if segment.runs_on and start + step >= segment.stop:
                rows[-1, -1] = layout.eor
            yield rows
            task.advance(len(rows) / total)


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
