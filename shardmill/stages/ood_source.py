"""What the text sample is drawn from: any input, as Arrow streams with known rows."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from shardmill.core.inputs import is_published
from shardmill.core.manifest import InputFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.options.base import TableOptions
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.formats.huggingface import PendingSplit, is_for_datasets, locate
from shardmill.plugins.jobs.ood_text import plain_input, sample
from shardmill.plugins.jobs.ood_text.rules import Rules
from shardmill.plugins.jobs.ood_text.sample import ArrowFile
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import Wanted

# Counting reads only the headers of a file's batches, which costs less than a task run does.
FILES_PER_COUNT = 16
# A text file in which this share of the lines go on with a sentence was wrapped.
WRAPPED_SHARE = 0.1

copy_text = shard_task("convert")(plain_input.copy_text)
copy_columns = shard_task("convert")(plain_input.copy_columns)


class RowCounts(TaskResult):
    """The rows in each of some files."""

    counts: list[int]


class Source(NamedTuple):
    """The rows to draw from, and the files that they came from."""

    shards: list[ArrowFile]
    inputs: list[InputFile]
    # The published inputs that one of these begins with, since it has grown.
    contained: Sequence[InputFile] = ()

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)


def split_source(run: Run, options: OodTextOptions, rules: Rules) -> Source:
    """Find the dataset's files, and the rows that each holds."""
    is_own = is_published(options.dataset) or not is_for_datasets(options.dataset)
    source = (_copied if is_own else _located)(run, options, rules)
    if not source.rows:
        raise BadInput(f"No rows in {options.dataset}.")
    return source


def _as_shards(files: Sequence[FileRef], counts: Sequence[int]) -> list[ArrowFile]:
    *starts, _ = accumulate(counts, initial=0)
    return [
        ArrowFile(file=file, first_row=start, rows=rows)
        for file, start, rows in zip(files, starts, counts, strict=True)
    ]


def _located(run: Run, options: OodTextOptions, rules: Rules) -> Source:
    """The Arrow streams of a saved dataset, or those that `datasets` makes."""
    choice = options.model_dump(include={"config", "split", "revision"})
    found = locate(options.dataset, note=run.note, **choice)
    if isinstance(found, PendingSplit):
        found = (
            found.files() if run.runner.cluster_size is None else _convert_on_a_worker(run, found)
        )
    groups = [found[at : at + FILES_PER_COUNT] for at in range(0, len(found), FILES_PER_COUNT)]
    counted = run.all(
        count_rows.on(store.name(group[0].uri), options.dataset, group, rules.columns)
        for group in groups
    )
    counts = [rows for result in counted for rows in result.counts]
    return Source(_as_shards(found, counts), _as_inputs(found, counts))


def _copied(run: Run, options: OodTextOptions, rules: Rules) -> Source:
    """Copies of plain text, or of a table's text columns."""
    # A saved dataset needs none of the table readers, which take a tenth of a second to import.
    from shardmill.stages.inputs import list_inputs
    from shardmill.stages.split import split_tables

    for name in ("config", "revision"):
        if getattr(options, name) is not None:
            raise BadInput(f"{options.dataset} is not a Hub dataset. Leave out `{name}`.")
    shared = options.model_dump(include={"out", "split", "delimiter", "encoding"})
    reading = TableOptions(inputs=[options.dataset], settle_seconds=0, **shared)
    files, table = list_inputs(run, reading), reading.table_input()
    results: Sequence[TaskResult]
    if all(map(plain_input.is_plain_text, files)) and not options.delimiter:
        results = _copy_texts(run, files, table.encoding, options)
        inputs, contained = _as_inputs(files, [each.rows for each in results]), list[InputFile]()
    else:
        columns = list(dict.fromkeys(filter(None, (rules.column, rules.pieces_from))))
        tables = split_tables(run, files, table, Wanted(columns), reading.rows_per_shard)
        results = run.all(copy_columns.on(s.name, s, table, columns) for s in tables.shards)
        inputs, contained = tables.inputs, tables.contained
    filled = [each for each in results if each.rows]
    copies = [store.stat(each.files[0].uri(run.workspace.root)) for each in filled]
    for copy in copies[:1]:
        sample.count_rows(options.dataset, copy.uri, rules.columns)  # checks the columns
    return Source(_as_shards(copies, [each.rows for each in filled]), inputs, contained)


def _copy_texts(
    run: Run, files: Sequence[FileRef], encoding: str, options: OodTextOptions
) -> list[plain_input.CopiedText]:
    """Copy each file's rows. Unless told what a row is, read a wrapped file by paragraph."""

    def copy(files: Sequence[FileRef], by: plain_input.SampleBy) -> list[plain_input.CopiedText]:
        calls = (copy_text.on(store.name(f.shown), f, encoding, by, options.column) for f in files)
        return run.all(calls)

    copied = copy(files, options.sample_by or "line")
    if options.sample_by:
        return copied
    wrapped = [at for at, each in enumerate(copied) if each.continuing > WRAPPED_SHARE * each.rows]
    for at in wrapped:
        if copied[at].paragraphs == 1:
            raise BadInput(
                f"Sentences in {files[at].shown} seem to run on across lines, and no blank line "
                "ends a paragraph. Use --sample-by paragraph with --split-sentences to keep them "
                "whole, or --sample-by line."
            )
    if wrapped:
        run.info(
            f"Sentences in {files[wrapped[0]].shown} run on across lines, so each paragraph is a "
            "row. --sample-by chooses."
        )
    for at, each in zip(wrapped, copy([files[at] for at in wrapped], "paragraph"), strict=True):
        copied[at] = each
    return copied


def _as_inputs(files: Sequence[FileRef], counts: Sequence[int]) -> list[InputFile]:
    pairs = zip(files, counts, strict=True)
    return [InputFile(uri=file.shown, bytes=file.size, rows=rows) for file, rows in pairs]


def _convert_on_a_worker(run: Run, conversion: PendingSplit) -> list[FileRef]:
    """The cache of `datasets` lies on one machine, so its files go where every worker sees them."""
    converted = run.one(convert_dataset.on(conversion.split, conversion))
    return [store.stat(file.uri(run.workspace.root)) for file in converted.files]


@shard_task("convert")
def convert_dataset(task: TaskContext, conversion: PendingSplit) -> TaskResult:
    """Copy the Arrow files that `datasets` makes into the work folder."""
    for number, file in enumerate(conversion.files()):
        task.copy(f"{number:06}.arrow", "work", file.uri)
    return TaskResult()


@shard_task("count")
def count_rows(
    task: TaskContext, dataset: str, files: Sequence[FileRef], columns: Rules
) -> RowCounts:
    """Count the rows of some files."""
    counts = list(task.map(lambda file: sample.count_rows(dataset, file.uri, columns), files))
    for file in files:
        store.require_unchanged(file)
    return RowCounts(rows=sum(counts), counts=counts)
