"""Plain text and tables, copied into the Arrow streams that the sample is drawn from."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal

import pyarrow as pa

from shardmill.core.manifest import TaskResult
from shardmill.core.table import MAX_ROW_BYTES, Shard, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.plugins.formats.streams import TextSource
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.rows import Rows
from shardmill.tables.scanning import map_rows
from shardmill.tables.sharding import COMPRESSED_SUFFIXES
from shardmill.tables.values import each_item

ROWS_FILE = "rows.arrow"
SampleBy = Literal["line", "paragraph"]
_TEXT_SUFFIXES = tuple(f".txt{end}" for end in ("", *COMPRESSED_SUFFIXES))
_BATCH_CHARACTERS = 1 << 22


class CopiedText(TaskResult):
    """A text file's rows, and how many of them start with a small letter in mid-sentence."""

    continuing: int
    paragraphs: int


def is_plain_text(file: FileRef) -> bool:
    """Whether a file is named as text, which has no columns. An earlier sample's copy has some."""
    return file.shown.lower().endswith(_TEXT_SUFFIXES) and not file.uri.endswith(".parquet")


def copy_text(
    task: TaskContext, file: FileRef, encoding: str, sample_by: SampleBy, column: str
) -> CopiedText:
    """Make a row of each line that is not blank, or of each paragraph."""
    tally: Counter[str] = Counter()

    def rows() -> Iterator[str]:
        for is_filled, lines in groupby(_lines(file, encoding), lambda line: bool(line.strip())):
            if is_filled:
                tally["paragraphs"] += 1
                yield from _rows_of(file, lines, sample_by)

    def batches() -> Iterator[pa.RecordBatch]:
        held, size, before = [], 0, "."
        for row in rows():
            # Phonemes have no capitals, and need not end in punctuation.
            is_open = before[-1].isalpha() and not (before.islower() and row.islower())
            tally["continuing"] += is_open and row[0].islower()
            held.append(before := row)
            if (size := size + len(row)) >= _BATCH_CHARACTERS:
                yield pa.record_batch({column: held})
                held, size = [], 0
        if held:
            yield pa.record_batch({column: held})

    count = _write(task, batches())
    store.require_unchanged(file)
    return CopiedText(rows=count, continuing=tally["continuing"], paragraphs=tally["paragraphs"])


def copy_columns(
    task: TaskContext, shard: Shard, table: TableInput, columns: list[str]
) -> TaskResult:
    """Copy some columns of an input shard, as text."""

    def as_batch(rows: Rows) -> pa.RecordBatch:
        if rejects := rows.checked()[1]:
            raise BadInput(str(rejects[0]))
        try:
            found = {name: each_item(rows.text(name), _checked_text) for name in columns}
        except pa.ArrowInvalid:
            raise BadInput(f"{rows.source} is not UTF-8 text. Set `encoding`.") from None
        return pa.record_batch(found)

    return TaskResult(rows=_write(task, map_rows(task, shard, table, columns, as_batch)))


def _checked_text(items: pa.Array) -> pa.Array:
    text = items.cast(pa.large_string())
    text.validate(full=True)
    return text


def _lines(file: FileRef, encoding: str) -> Iterator[str]:
    source, number = TextSource(file, encoding), 0
    source.head(1 << 12)  # refuses a binary file
    for chunk in filter(None, source.whole_lines()):
        for line in (chunk + b"\n").splitlines():
            number += 1
            if len(line) >= MAX_ROW_BYTES:
                raise _too_long(f"{file.shown}, line {number}")
            try:
                yield line.decode()
            except UnicodeDecodeError:
                raise BadInput(
                    f"{file.shown}, line {number}: not UTF-8. Set `encoding`, such as to cp1252."
                ) from None


def _rows_of(file: FileRef, paragraph: Iterable[str], sample_by: SampleBy) -> Iterable[str]:
    if sample_by == "line":
        return map(str.strip, paragraph)
    held, size = [], 0
    for line in paragraph:
        held.append(line)
        if (size := size + len(line)) >= MAX_ROW_BYTES:
            raise _too_long(f"{file.shown}, the paragraph that begins {held[0][:40]!r}")
    return ["\n".join(held)]


def _too_long(place: str) -> BadInput:
    return BadInput(f"{place}: past the limit of {MAX_ROW_BYTES >> 20} MiB for a row. Break it up.")


def _write(task: TaskContext, batches: Iterator[pa.RecordBatch]) -> int:
    if (first := next(batches, None)) is None:
        return 0
    rows = len(first)
    with task.create(ROWS_FILE, "work") as file, pa.ipc.new_stream(file, first.schema) as stream:
        stream.write_batch(first)
        for batch in batches:
            task.pool.check()
            stream.write_batch(batch)
            rows += len(batch)
    return rows
