"""One byte range of a SequenceFile to one shard."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.damage import MAX_RECORD_BYTES, Damage
from shardmill.plugins.formats.sequencefile.reader import RawRecords, read_batches
from shardmill.plugins.jobs.seqfile import features
from shardmill.plugins.jobs.seqfile.features import Records
from shardmill.plugins.jobs.seqfile.image_parquet import ImageParquet
from shardmill.plugins.jobs.seqfile.label_summary import THUMBNAILS, LabelSummary, thumbnails_of
from shardmill.plugins.jobs.seqfile.schemas import Columns
from shardmill.storage import store
from shardmill.tables.format import features_of
from shardmill.tables.rejects import BAD_ROWS, Rejects
from shardmill.tables.rows import Reject
from shardmill.tables.shard_files import Encoded, ShardFiles, WriteResult, shard_files
from shardmill.tables.sharding import FileRange

DAMAGED = "damaged stretches"


class ConvertSettings(Model):
    """How records are converted. `max_bad_rows` is 0 where the first fault stops the run."""

    format: str = "tfrecord"
    columns: Columns = "labelled"
    # For `pairs`: which of "key" and "value" is Text that stays bytes.
    binary_text: tuple[str, ...] = ()
    # For `image`: the names of the labels, if they are known.
    classes: tuple[str, ...] = ()
    # The columns that come from `key=value` folders.
    partitions: tuple[str, ...] = ()
    decode: Literal["jpeg", "png"] | None = None
    quality: int = 95
    max_record_bytes: int = MAX_RECORD_BYTES
    max_bad_rows: int = 0


class ConvertResult(WriteResult):
    """One output shard, the damaged bytes that were skipped, and what the report shows."""

    lost_bytes: int
    # The labels so large that float32 may have rounded them.
    large_labels: int
    labels: LabelSummary
    thumbnails: list[tuple[str, str]]


class _Converted(NamedTuple):
    """One batch as it was read, as features, and as the writer encoded it."""

    batch: RawRecords
    records: Records
    encoded: Encoded


def convert_range(task: TaskContext, part: FileRange, conversion: ConvertSettings) -> ConvertResult:
    """Write the records of one byte range as one output shard."""
    uri = part.file.uri
    rejects, labels = Rejects(conversion.max_bad_rows), LabelSummary()
    thumbnails, untried = [], THUMBNAILS
    dropped: Counter[str] = Counter()
    rows, lost_bytes, large_labels, reached = 0, 0, 0, part.start
    is_for_datasets = (conversion.columns, conversion.format) == ("image", "parquet")
    writer = ImageParquet(conversion.classes) if is_for_datasets else None
    with shard_files(task, conversion.format, writer) as files:
        items = _batches_and_damage(part, conversion, task.pool.workers)
        for item in task.map(lambda item: _convert(item, part, conversion, files), items):
            if isinstance(item, Damage):
                if not conversion.max_bad_rows:
                    raise BadInput(
                        f"{item}. Check the file, or use --on-bad-row skip to resume at the next "
                        "sync marker and count what is lost."
                    )
                cause = f"{item.problem}; {item.lost_bytes:,} bytes lost"
                rejects.add([Reject(uri, item.offset, "byte", None, cause, "")])
                dropped[DAMAGED] += 1
                lost_bytes += item.lost_bytes
                continue
            batch, records, encoded = item
            rejects.add(_rejects(batch, records, conversion.max_bad_rows + 1))
            files.write(part.name, encoded, part.split)
            large_labels += int((abs(records.labels) >= features.EXACT_LABELS).sum())
            if labels.counts is not None:
                labels = labels.merge(LabelSummary.of(records))
            thumbnails += thumbnails_of(records, untried)
            untried = max(untried - len(records.table), 0)
            rows += len(batch)
            dropped[BAD_ROWS] += len(records.bad)
            offset = min(int(batch.offsets[-1]), part.end)
            task.advance((offset - reached) / (part.end - part.start))
            reached = offset
    store.require_unchanged(part.file)
    rejects.save(task, part.name)
    return ConvertResult(
        rows=rows,
        dropped=dropped,
        contents=files.contents,
        lost_bytes=lost_bytes,
        large_labels=large_labels,
        labels=labels,
        thumbnails=thumbnails,
    )


def _batches_and_damage(
    part: FileRange, conversion: ConvertSettings, threads: int
) -> Iterator[RawRecords | Damage]:
    """Give both in the order of the file, so that the faults reported do not depend on threads."""
    met: list[Damage] = []

    def on_damage(damage: Damage) -> None:
        met.append(damage)
        if len(met) > conversion.max_bad_rows:
            raise _Enough

    batches = read_batches(
        part.file.uri,
        part.start,
        part.end,
        on_damage=on_damage,
        max_record_bytes=conversion.max_record_bytes,
        threads=threads,
    )
    with suppress(_Enough):
        for batch in batches:
            yield from met
            met.clear()
            yield batch
    yield from met


class _Enough(Exception):
    """The damage met so far fails the task, so reading on is of no use."""


def _convert(
    item: RawRecords | Damage, part: FileRange, conversion: ConvertSettings, files: ShardFiles
) -> _Converted | Damage:
    if isinstance(item, Damage):
        return item
    records, partition = _records(item, conversion), dict(part.file.constants)
    table = records.table
    for name in conversion.partitions:
        if name not in table.schema.names:
            table = table.append_column(name, pa.repeat(partition.get(name, ""), len(table)))
    return _Converted(item, records, files.encode(features_of(table)))


def _records(batch: RawRecords, conversion: ConvertSettings) -> Records:
    decode, quality = conversion.decode, conversion.quality
    if conversion.columns == "pairs":
        is_parquet = conversion.format == "parquet"
        return features.pair_records(batch, conversion.binary_text, has_booleans=is_parquet)
    if conversion.columns == "image":
        return features.image_records(batch, decode, quality, len(conversion.classes))
    if decode:
        return features.imagenet_records(batch, decode, quality)
    return features.plain_records(batch)


def _rejects(batch: RawRecords, records: Records, most: int) -> Iterator[Reject]:
    for index, cause in sorted(records.bad.items())[:most]:
        (key,) = batch.header.key.decode([batch.keys[index].as_py()])
        text = key[:1000].decode(errors="replace") if isinstance(key, bytes) else str(key)
        yield Reject(batch.uri, int(batch.offsets[index]), "byte", None, cause, text)
