"""The stages of the SequenceFile job."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from shardmill.core.contents import marked
from shardmill.core.inputs import find_inputs
from shardmill.core.manifest import InputFile, Manifest, TaskResult, checksum_of
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.options.seqfile import SeqfileOptions
from shardmill.plugins.jobs.seqfile import packed, report
from shardmill.plugins.jobs.seqfile.classes import LABELS, labels_of, read_classes
from shardmill.plugins.jobs.seqfile.convert import ConvertResult, ConvertSettings, convert_range
from shardmill.plugins.jobs.seqfile.images import pillow
from shardmill.plugins.jobs.seqfile.schemas import (
    FileSchema,
    check_pairs,
    choose_columns,
    infer_schema,
    note_numbers_as_labels,
)
from shardmill.stages.inputs import first_of_each, with_storable_name
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.shard_files import shard_details
from shardmill.tables.sharding import FileRange, cut_into_ranges
from shardmill.tables.totals import require_good_rows

write_range = shard_task("write")(convert_range)


class CheckResult(TaskResult):
    """The checksum of an input file whose header is usable, and what its start shows."""

    checksum: str
    file_schema: FileSchema


class Source(NamedTuple):
    """The files to read, with what is known of them."""

    inputs: dict[FileRef, InputFile]
    schemas: dict[str, FileSchema]
    ranges: list[FileRange]
    classes: tuple[str, ...]


@shard_task("split")
def check_file(
    task: TaskContext, file: FileRef, skip_damage: bool, needs_labels: bool, max_bytes: int
) -> CheckResult:
    """Refuse a file's codec or key class if we cannot use it."""
    file_schema = infer_schema(
        file.uri, skip_damage=skip_damage, needs_labels=needs_labels, max_bytes=max_bytes
    )
    checksum = checksum_of(file.uri)
    store.require_unchanged(file)
    return CheckResult(checksum=marked(checksum, file), file_schema=file_schema)


def split_source(run: Run, options: SeqfileOptions) -> Source:
    """List and check the files, leave out those that repeat another's content, and cut the rest."""
    if options.decode or options.columns == "image":
        pillow()
    given = read_classes(options.classes) if options.classes else ()
    origins = _sequence_files(run, options)
    how = options.on_bad_row == "skip", options.needs_labels, options.max_record_bytes
    checked = run.all(check_file.on(store.name(file.uri), file, *how) for file in origins)
    by_input = {
        InputFile(uri=file.uri, bytes=file.size, checksum=result.checksum): file
        for file, result in zip(origins, checked, strict=True)
    }
    inputs = {by_input[each]: each for each in first_of_each(run, list(by_input))}
    splits: dict[str | None, list[FileRef]] = {}
    for file in inputs:
        splits.setdefault(origins[file].split, []).append(file)
    if None in splits and len(splits) > 2:
        raise BadInput(
            f"{splits[None][0].shown} is in no split, so the output would mix the splits "
            f"{', '.join(filter(None, splits))} of the other inputs. Convert it apart, or give "
            "it with the folder of one split."
        )
    packed.require_same_classes([origins[file] for file in inputs])
    if None in splits and len(splits) > 1:
        run.note("Some inputs are in no split, so the output has none and holds all their records.")
    classes = given or packed.shared_classes([origins[file] for file in inputs], run.note)
    if len(splits) < 2 or None in splits:
        splits = {None: list(inputs)}
    size = options.bytes_per_shard
    ranges = [part for split, own in splits.items() for part in cut_into_ranges(own, size, split)]
    run.require_space(sum(file.size for file in inputs))
    schemas = {file.uri: result.file_schema for file, result in zip(origins, checked, strict=True)}
    return Source(inputs, schemas, ranges, classes)


def _sequence_files(run: Run, options: SeqfileOptions) -> dict[FileRef, packed.Origin]:
    """The files that Hadoop would read, once none of them is still being written."""
    listing, origins = packed.list_inputs(options.inputs, options.split, run.note)
    ours = run.workspace.owned_uris()
    if others := [uri for uri in listing.passed_over if uri not in ours]:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        run.note(f"Not read, as empty, unfinished or no part: {', '.join(others[:3])}{more}.")
    partitions = {file.uri: file.constants for file in listing.files if file.uri not in ours}
    files, notes = find_inputs(partitions, settle_seconds=options.settle_seconds)
    for note in notes:
        run.note(note)
    files = [file.model_copy(update={"constants": partitions[file.uri]}) for file in files]
    return {with_storable_name(run, f): origins.get(f.uri, packed.Origin()) for f in files}


def conversion_of(run: Run, source: Source, options: SeqfileOptions) -> ConvertSettings:
    """The settings of the conversion: the options, and what the files show where those are open."""
    columns = options.columns or (
        "labelled" if options.needs_labels else choose_columns(source.schemas)
    )
    binary_text: set[str] = set()
    if columns == "pairs":
        check_pairs(source.schemas, options.format, run.note)
        if options.text_as == "bytes":
            binary_text = {"key", "value"}
        elif not options.text_as:
            binary_text = {side for each in source.schemas.values() for side in each.binary_text}
            for side in sorted(binary_text):
                run.note(f"`{side}` is Text that is not UTF-8, so it is kept as bytes.")
    if columns == "image" and not source.classes:
        run.note("The classes have no names, so `label` is the key's number. Set --classes.")
    return ConvertSettings(
        **options.model_dump(include={"format", "decode", "quality", "max_record_bytes"}),
        columns=columns,
        binary_text=tuple(sorted(binary_text)),
        classes=source.classes if columns == "image" else (),
        partitions=tuple({name: None for file in source.inputs for name, _ in file.constants}),
        max_bad_rows=options.skippable(options.max_bad_rows),
    )


def convert(
    run: Run, source: Source, options: SeqfileOptions
) -> tuple[list[ConvertResult], ConvertSettings]:
    """Write each range as a shard. Keys that turn out too large for labels are kept as keys."""
    conversion = conversion_of(run, source, options)
    written = run.all(write_range.on(part.name, part, conversion) for part in source.ranges)
    if not (large := sum(result.large_labels for result in written)):
        if not options.columns and not options.needs_labels and conversion.columns == "labelled":
            note_numbers_as_labels(source.schemas, run.remark)
        return written, conversion
    cause = f"{large:,} keys are 2^24 or more, which a float32 label would round"
    if options.columns or options.needs_labels:
        raise BadInput(f"{cause}. Use --columns pairs, which keeps them exact.")
    run.info(f"{cause}, so the records were written as pairs. --columns pairs saves a pass.")
    return convert(run, source, options.model_copy(update={"columns": "pairs"}))


def publish_records(
    run: Run, source: Source, written: Sequence[ConvertResult], conversion: ConvertSettings
) -> Manifest:
    """Publish the output shards, with each input's records."""
    read = dict.fromkeys((part.file for part in source.ranges), 0)
    for part, result in zip(source.ranges, written, strict=True):
        read[part.file] += result.rows
    faults = sum(sum(result.dropped.values()) for result in written)
    rows = sum(file.rows or 0 for each in written for file in each.files if file.role == "shard")
    require_good_rows(rows, faults, conversion.max_bad_rows)
    if lost := report.lost_bytes(written):
        run.note(f"{lost:,} damaged bytes were skipped, and any records in them. See rejects/.")
    details = {"lost_bytes": lost} | _details(source, written, conversion)
    return publish(
        run,
        inputs=[source.inputs[file].model_copy(update={"rows": n}) for file, n in read.items()],
        rows=rows,
        results=written,
        details=shard_details(conversion.format, written) | details,
        sections=report.sections(written),
    )


def _details(
    source: Source, written: Sequence[ConvertResult], conversion: ConvertSettings
) -> dict[str, Any]:
    details: dict[str, Any] = {}
    if conversion.columns != "pairs":
        details["label_counts"] = report.label_counts(written)
        if source.classes:
            details[LABELS] = labels_of(source.classes, first=0 if conversion.classes else 1)
    if splits := sum((Counter(result.contents.splits) for result in written), Counter[str]()):
        details["splits"] = dict(splits)
    return details
