"""Encoding each shard's rows, and joining them into documents."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from shardmill.core.manifest import Manifest, TaskResult
from shardmill.core.table import Shard
from shardmill.engine.exchange import gather
from shardmill.errors import BadInput
from shardmill.options.tokenize import TokenizeOptions
from shardmill.plugins.jobs.tokenize import documents, grouping, shard_ids
from shardmill.plugins.jobs.tokenize.cells import ReadSettings
from shardmill.plugins.jobs.tokenize.documents import Segment
from shardmill.plugins.jobs.tokenize.report import ColumnReport
from shardmill.plugins.jobs.tokenize.shard_ids import EncodeResult
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.stages.split import Tables
from shardmill.stages.task import shard_task
from shardmill.stages.tokenize_coder import Coder
from shardmill.tables.shard_files import shard_details
from shardmill.tables.sharding import numbered
from shardmill.tables.totals import bad_rows_in, require_good_rows

MEGATRON = "megatron"

encode_shard = shard_task("encode")(shard_ids.encode_shard)
gather_documents = shard_task("gather")(shard_ids.gather_documents)
count_keys = shard_task("check")(grouping.count_keys)
write_megatron = shard_task("write")(documents.write_megatron)
write_records = shard_task("write")(documents.write_records)


def encode(
    run: Run, shards: Sequence[Shard], reading: ReadSettings, coder: Coder, options: TokenizeOptions
) -> tuple[list[EncodeResult], ColumnReport]:
    """Encode each input shard, and warn of the values that were changed."""
    gathers = bool(options.gather or options.sort_by)
    encoded = _encode(run, shards, reading, coder, options, gathers=gathers)
    key = options.document_by
    if key and not gathers and options.gather is None and _keys_return(run, shards, encoded):
        run.info(
            f"The rows of one {key} are not always adjacent, so they were gathered. "
            "--gather saves a pass, and --no-gather makes a document of each run of rows."
        )
        encoded = _encode(run, shards, reading, coder, options, gathers=True)
    report = ColumnReport(coder.codes, encoded, coder.sampled)
    for note in report.notes():
        run.note(note)
    return encoded, report


def _encode(
    run: Run,
    shards: Sequence[Shard],
    reading: ReadSettings,
    coder: Coder,
    options: TokenizeOptions,
    *,
    gathers: bool,
) -> list[EncodeResult]:
    rows = sum(shard.rows for shard in shards)
    run.require_space((2 + gathers) * rows * shard_ids.row_format(coder.codes).row_bytes)
    into_documents = grouping.Grouping(
        document_by=options.document_by,
        sort_by=options.sort_by,
        partitions=math.ceil(rows / options.rows_per_shard) if gathers else None,
        is_split=bool(options.validation),
        seed=options.seed,
    )
    encoded = run.all(
        encode_shard.on(s.name, s, reading, coder.file, into_documents) for s in shards
    )
    require_good_rows(
        sum(each.rows for each in encoded), bad_rows_in(encoded), reading.max_bad_rows
    )
    return encoded


def write_documents(
    run: Run,
    shards: Sequence[Shard],
    encoded: Sequence[EncodeResult],
    coder: Coder,
    options: TokenizeOptions,
) -> tuple[Sequence[TaskResult], dict[str, Any]]:
    """Write the output, and give what the manifest says of it too."""
    layout, names = shard_ids.row_format(coder.codes), [shard.name for shard in shards]
    if sent := [each.sent for each in encoded if each.sent]:
        partitions = [partition for partition in gather(sent) if partition.rows]
        names = [numbered("documents", at + 1, len(partitions)) for at in range(len(partitions))]
        pairs = zip(names, partitions, strict=True)
        encoded = run.all(gather_documents.on(name, own, layout) for name, own in pairs)
    by_name = {n: e.documents for n, e in zip(names, encoded, strict=True) if e.documents}
    segments = documents.whole_segments(by_name)
    written, details = _write(run, segments, layout, options)
    if options.validation:
        details["splits"] = _documents_by_split(written)
    return written, details | {"documents": _document_count(segments)}


def publish_tokens(
    run: Run,
    tables: Tables,
    coder: Coder,
    encoded: Sequence[EncodeResult],
    written: Sequence[TaskResult],
    stored_as: dict[str, Any],
    report: ColumnReport,
) -> Manifest:
    """Publish the ids with their coder."""
    return publish(
        run,
        inputs=tables.inputs,
        rows=sum(each.rows for each in encoded),
        results=[coder.result, *encoded, *written],
        dropped=tables.dropped,
        contained=tables.contained,
        details=stored_as | report.details(),
        sections=report.sections(),
    )


def _write(
    run: Run, segments: Sequence[Segment], layout: documents.RowFormat, options: TokenizeOptions
) -> tuple[Sequence[TaskResult], dict[str, Any]]:
    splits = documents.splits_for(options.validation)
    if options.format == MEGATRON:
        calls = (write_megatron.on(s.stem(MEGATRON), segments, layout, s) for s in splits)
        return run.all(calls), {"format": MEGATRON}
    written = run.all(
        write_records.on(split.stem(own[0].name), own, layout, split, options.format).reading(
            sum(segment.documents.ids.bytes for segment in own)
        )
        for split in splits
        for own in documents.by_first_shard(segments)
    )
    return written, shard_details(options.format, written)


def _keys_return(run: Run, shards: Sequence[Shard], encoded: Sequence[EncodeResult]) -> bool:
    """Whether any key has made more than one document."""
    pairs = zip(shards, encoded, strict=True)
    segments = documents.whole_segments({s.name: e.documents for s, e in pairs if e.documents})
    draws = [segment.documents.draws for segment in segments if segment.documents.draws]
    return run.one(count_keys.on("keys", draws)).rows < _document_count(segments)


def _document_count(segments: Sequence[Segment]) -> int:
    return sum(segment.documents.runs.count - segment.is_continued for segment in segments)


def _documents_by_split(written: Sequence[TaskResult]) -> dict[str, int]:
    counts = Counter[str]()
    for file in (file for result in written for file in result.files if file.split):
        counts[str(file.split)] += file.rows or 0
    for split in (documents.TRAIN, documents.VALIDATION):
        if not counts[split]:
            raise BadInput(f"No document was drawn for {split}. Change --validation or --seed.")
    return dict(counts)
