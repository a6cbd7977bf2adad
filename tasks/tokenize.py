"""Encoding each shard's rows, and joining them into documents."""

from collections.abc import Sequence
from typing import Any

from shardmill.core.manifest import Receipt, StoredFile
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.shard_files import shard_details
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.plugins.jobs.tokenize import documents, pieces
from shardmill.plugins.jobs.tokenize.cells import Reading
from shardmill.plugins.jobs.tokenize.documents import RowFormat, Segment
from shardmill.plugins.jobs.tokenize.report import ColumnReport
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.tokenize_coder import Coder

MEGATRON = "megatron"


@shard_task("encode")
def encode_shard(
    task: TaskContext, shard: Shard, reading: Reading, coder: StoredFile, document_by: str | None
) -> Receipt:
    return pieces.encode_shard(task, shard, reading, coder, document_by)


@shard_task("write")
def write_megatron(
    task: TaskContext, segments: list[Segment], layout: RowFormat, count: int
) -> Receipt:
    return documents.write_megatron(task, segments, layout, count)


@shard_task("write")
def write_records(
    task: TaskContext, segments: list[Segment], layout: RowFormat, name: str
) -> Receipt:
    return documents.write_records(task, segments, layout, name)


def encode(
    run: Run, shards: Sequence[Shard], reading: Reading, coder: Coder, document_by: str | None
) -> tuple[list[Receipt], ColumnReport]:
    rows = sum(shard.rows for shard in shards)
    run.require_space(2 * rows * pieces.row_format(coder.codes).row_bytes)
    encoded = run.all(encode_shard.on(s.name, s, reading, coder.file, document_by) for s in shards)
    require_good_rows(
        sum(each.rows for each in encoded), bad_rows_in(encoded), reading.max_bad_rows
    )
    report = ColumnReport(coder.codes, encoded, coder.sampled)
    for note in report.notes():
        run.note(note)
    return encoded, report


def write_documents(
    run: Run, shards: Sequence[Shard], encoded: Sequence[Receipt], coder: Coder, format_name: str
) -> tuple[list[Receipt], dict[str, Any]]:
    """The receipts, and what the manifest says of their files."""
    layout = pieces.row_format(coder.codes)
    segments = documents.whole_pieces([shard.name for shard in shards], encoded)
    count = documents.count_documents(segments, encoded)
    if format_name == MEGATRON:
        written = [run.one(write_megatron.on(MEGATRON, segments, layout, count))]
        return written, {"format": MEGATRON, "documents": count}
    groups = documents.by_first_shard(segments, encoded)
    written = run.all(write_records.on(each[0].name, each, layout, format_name) for each in groups)
    return written, shard_details(format_name, written) | {"documents": count}
