"""The stages of the SequenceFile job."""

from collections.abc import Mapping, Sequence

from shardmill.core import store
from shardmill.core.inputs import find_inputs
from shardmill.core.manifest import InputFile, Manifest, TaskResult, checksum_of
from shardmill.core.store import FileRef
from shardmill.core.task_context import TaskContext
from shardmill.engine.shard_files import shard_details
from shardmill.engine.table.totals import require_good_rows
from shardmill.options.seqfile import SeqfileOptions
from shardmill.plugins.formats.sequencefile.listing import list_files
from shardmill.plugins.jobs.seqfile import report
from shardmill.plugins.jobs.seqfile.convert import ConvertResult, ConvertSettings, convert_range
from shardmill.plugins.jobs.seqfile.images import pillow
from shardmill.plugins.jobs.seqfile.ranges import FileRange, check_header
from shardmill.tasks.inputs import first_of_each, with_storable_name
from shardmill.tasks.publish import publish
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task

write_range = shard_task("write")(convert_range)


class CheckResult(TaskResult):
    """The checksum of an input file whose header is usable."""

    checksum: str


def conversion_of(options: SeqfileOptions) -> ConvertSettings:
    """The settings of the conversion, once what it needs is known to be installed."""
    if options.decode:
        pillow()
    return ConvertSettings(
        **options.model_dump(include={"format", "decode", "quality", "max_record_bytes"}),
        max_bad_rows=options.skippable(options.max_bad_rows),
    )


def sequence_files(run: Run, options: SeqfileOptions) -> list[FileRef]:
    """The files that Hadoop would read, once none of them is still being written."""
    listing, ours = list_files(options.inputs), run.workspace.owned_uris()
    if others := [uri for uri in listing.passed_over if uri not in ours]:
        more = f" and {len(others) - 3:,} more" if len(others) > 3 else ""
        run.note(f"Not read, as empty, unfinished or no part: {', '.join(others[:3])}{more}.")
    uris = [file.uri for file in listing.files if file.uri not in ours]
    files, notes = find_inputs(uris, settle_seconds=options.settle_seconds)
    for note in notes:
        run.note(note)
    return [with_storable_name(run, file) for file in files]


@shard_task("split")
def check_file(task: TaskContext, file: FileRef, skip_damage: bool) -> CheckResult:
    """Refuse a file's codec or key class if we cannot use it."""
    check_header(file.uri, skip_damage=skip_damage)
    checksum = checksum_of(file.uri)
    store.require_unchanged(file)
    return CheckResult(checksum=checksum)


def distinct_files(
    run: Run, files: Sequence[FileRef], skip_damage: bool
) -> dict[FileRef, InputFile]:
    """Check each file's header, and leave out those that repeat another's content."""
    checked = run.all(check_file.on(store.name(file.uri), file, skip_damage) for file in files)
    by_input = {
        InputFile(uri=file.uri, bytes=file.size, checksum=result.checksum): file
        for file, result in zip(files, checked, strict=True)
    }
    return {by_input[each]: each for each in first_of_each(run, list(by_input))}


def publish_records(
    run: Run,
    inputs: Mapping[FileRef, InputFile],
    ranges: Sequence[FileRange],
    written: Sequence[ConvertResult],
    conversion: ConvertSettings,
) -> Manifest:
    """Publish the output shards, with each input's records."""
    read = dict.fromkeys((part.file for part in ranges), 0)
    for part, result in zip(ranges, written, strict=True):
        read[part.file] += result.rows
    faults = sum(sum(result.dropped.values()) for result in written)
    rows = sum(file.rows or 0 for each in written for file in each.files if file.role == "shard")
    require_good_rows(rows, faults, conversion.max_bad_rows)
    if lost := report.lost_bytes(written):
        run.note(f"{lost:,} damaged bytes were skipped, and any records in them. See rejects/.")
    details = {"lost_bytes": lost, "label_counts": report.label_counts(written)}
    return publish(
        run,
        inputs=[inputs[file].model_copy(update={"rows": rows}) for file, rows in read.items()],
        rows=rows,
        results=written,
        details=shard_details(conversion.format, written) | details,
        sections=report.sections(written),
    )
