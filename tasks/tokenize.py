"""Encoding each shard's rows, and joining them into documents."""

from collections.abc import Sequence
from typing import Any

from shardmill.core.manifest import TaskResult
from shardmill.core.table import Shard
from shardmill.engine.shard_files import shard_details
from shardmill.engine.table.totals import bad_rows_in, require_good_rows
from shardmill.plugins.jobs.tokenize import documents, shard_ids
from shardmill.plugins.jobs.tokenize.cells import Reading
from shardmill.plugins.jobs.tokenize.documents import EncodeResult
from shardmill.plugins.jobs.tokenize.report import ColumnReport
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task
from shardmill.tasks.tokenize_coder import Coder

MEGATRON = "megatron"

encode_shard = shard_task("encode")(shard_ids.encode_shard)
write_megatron = shard_task("write")(documents.write_megatron)
write_records = shard_task("write")(documents.write_records)


def encode(
    run: Run, shards: Sequence[Shard], reading: Reading, coder: Coder, document_by: str | None
) -> tuple[list[EncodeResult], ColumnReport]:
    """Encode each input shard, and warn of the values that were changed."""
    rows = sum(shard.rows for shard in shards)
    run.require_space(2 * rows * shard_ids.row_format(coder.codes).row_bytes)
    encoded = run.all(encode_shard.on(s.name, s, reading, coder.file, document_by) for s in shards)
    require_good_rows(
        sum(each.rows for each in encoded), bad_rows_in(encoded), reading.max_bad_rows
    )
    report = ColumnReport(coder.codes, encoded, coder.sampled)
    for note in report.notes():
        run.note(note)
    return encoded, report


def write_documents(
    run: Run,
    shards: Sequence[Shard],
    encoded: Sequence[EncodeResult],
    coder: Coder,
    format_name: str,
) -> tuple[Sequence[TaskResult], dict[str, Any]]:
    """Write the output, and give what the manifest says of it too."""
    layout = shard_ids.row_format(coder.codes)
    segments = documents.whole_segments([shard.name for shard in shards], encoded)
    count = sum(segment.documents.count - segment.is_continued for segment in segments)
    if format_name == MEGATRON:
        result = run.one(write_megatron.on(MEGATRON, segments, layout, count))
        return [result], {"format": MEGATRON, "documents": count}
    written = run.all(
        write_records.on(own[0].name, own, layout, format_name).reading(
            sum(s.ids.bytes for s in own)
        )
        for own in documents.by_first_shard(segments)
    )
    return written, shard_details(format_name, written) | {"documents": count}
