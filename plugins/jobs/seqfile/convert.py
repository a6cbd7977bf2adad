"""One byte range of a SequenceFile to one shard."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from shardmill.core import store
from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.manifest import Receipt
from shardmill.core.task_context import TaskContext
from shardmill.engine.format import features_of
from shardmill.engine.shard_files import Encoded, ShardFiles, shard_files
from shardmill.engine.table.rejects import BAD_ROWS, Rejects
from shardmill.engine.table.rows import Reject
from shardmill.plugins.formats.sequencefile.damage import MAX_RECORD_BYTES, Damage
from shardmill.plugins.formats.sequencefile.reader import RawRecords, read_batches
from shardmill.plugins.jobs.seqfile.features import Records, imagenet_records, plain_records
from shardmill.plugins.jobs.seqfile.ranges import Range
from shardmill.plugins.jobs.seqfile.tally import Tally

DAMAGED = "damaged stretches"


class Conversion(Model):
    """`max_bad_rows` is 0 where the first fault stops the run."""

    format: str = "tfrecord"
    decode: Literal["jpeg", "png"] | None = None
    quality: int = 95
    max_record_bytes: int = MAX_RECORD_BYTES
    max_bad_rows: int = 0


class _Converted(NamedTuple):
    batch: RawRecords
    records: Records
    encoded: Encoded


def convert_range(task: TaskContext, part: Range, conversion: Conversion) -> Receipt:
    uri = part.file.uri
    rejects, tally = Rejects(conversion.max_bad_rows), Tally()
    dropped: Counter[str] = Counter()
    rows, lost_bytes, reached = 0, 0, part.start
    with shard_files(task, conversion.format) as files:
        items = _batches_and_damage(part, conversion, task.pool.workers)
        for item in task.map(lambda item: _convert(item, conversion, files), items):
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
            files.write(part.name, encoded)
            tally.add(records)
            rows += len(batch)
            dropped[BAD_ROWS] += len(records.bad)
            offset = min(int(batch.offsets[-1]), part.end)
            task.advance((offset - reached) / (part.end - part.start))
            reached = offset
    store.require_unchanged(part.file)
    rejects.save(task, part.name)
    return task.receipt(rows, dropped, lost_bytes=lost_bytes, **tally.facts, **files.facts)


def _batches_and_damage(
    part: Range, conversion: Conversion, threads: int
) -> Iterator[RawRecords | Damage]:
    """In the order of the file, so that the faults reported do not depend on the threads."""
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
    item: RawRecords | Damage, conversion: Conversion, files: ShardFiles
) -> _Converted | Damage:
    if isinstance(item, Damage):
        return item
    if conversion.decode:
        records = imagenet_records(item, conversion.decode, conversion.quality)
    else:
        records = plain_records(item)
    return _Converted(item, records, files.encode(features_of(records.table)))


def _rejects(batch: RawRecords, records: Records, most: int) -> Iterator[Reject]:
    for index, cause in sorted(records.bad.items())[:most]:
        (key,) = batch.header.key.decode([batch.keys[index].as_py()])
        text = key[:1000].decode(errors="replace") if isinstance(key, bytes) else str(key)
        yield Reject(batch.uri, int(batch.offsets[index]), "byte", None, cause, text)
