"""The stages of the text sample."""

from collections.abc import Sequence
from itertools import accumulate

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.manifest import InputFile, Manifest, StoredFile, TaskResult
from shardmill.core.store import FileRef
from shardmill.core.task_context import TaskContext
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.formats.huggingface import PendingSplit, locate
from shardmill.plugins.jobs.ood_text import report, sample
from shardmill.plugins.jobs.ood_text.rules import Rules, rules_from
from shardmill.plugins.jobs.ood_text.sample import ArrowFile, SampleResult
from shardmill.tasks.publish import publish
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import shard_task

# Counting reads only the headers of a file's batches, which costs less than a task run does.
FILES_PER_COUNT = 16


class RowCounts(TaskResult):
    """The rows in each of some files."""

    counts: list[int]


def plan_rules(run: Run, options: OodTextOptions) -> Rules:
    """The rules for lines. An output that could not be published is refused here, before work."""
    if store.is_folder(options.out):
        raise BadInput(f"{options.out} is a folder. Give the name of the text file to write.")
    run.workspace.require_ours([store.name(options.out)])
    settings = options.model_dump(include=set(Rules.model_fields))
    return rules_from(**settings, for_styletts2=options.for_styletts2)


def pin_dataset(run: Run, options: OodTextOptions, rules: Rules) -> list[ArrowFile]:
    """Find the dataset's files, and the rows that each holds."""
    files = locate(
        options.dataset, config=options.config, split=options.split, revision=options.revision
    )
    if isinstance(files, PendingSplit):
        files = files.files() if run.cluster_size is None else _convert_on_a_worker(run, files)
    groups = [files[at : at + FILES_PER_COUNT] for at in range(0, len(files), FILES_PER_COUNT)]
    counted = run.all(
        count_rows.on(store.name(group[0].uri), options.dataset, group, rules.columns)
        for group in groups
    )
    counts = [rows for result in counted for rows in result.counts]
    *starts, total = accumulate(counts, initial=0)
    if not total:
        raise BadInput(f"No rows in {options.dataset}.")
    return [
        ArrowFile(file=file, first_row=start, rows=rows)
        for file, start, rows in zip(files, starts, counts, strict=True)
    ]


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


@shard_task("draw")
def draw_rows(task: TaskContext, start: int, stop: int, total: int, seed: int) -> TaskResult:
    """Draw the rows at a window of positions."""
    with task.create("rows", "work") as file:
        sample.write_rows(file, range(start, stop), total=total, seed=seed)
    return TaskResult(rows=stop - start)


@shard_task("fetch")
def fetch_texts(
    task: TaskContext, shard: ArrowFile, drawn: StoredFile, start: int, rules: Rules
) -> TaskResult:
    """Store the candidate lines of one file's drawn rows."""
    with task.create("texts", "work") as file:
        sample.write_candidates(task, file, shard, drawn.uri(task.root), start, rules)
    return TaskResult()


@shard_task("count")
def count_kept(task: TaskContext, parts: Sequence[StoredFile], rules: Rules) -> TaskResult:
    """Count the candidates that pass the rules."""
    return TaskResult(rows=sample.count_kept([part.uri(task.root) for part in parts], rules))


@shard_task("write")
def write_lines(
    task: TaskContext,
    name: str,
    parts: Sequence[StoredFile],
    rules: Rules,
    limit: int,
    speaker: str,
) -> SampleResult:
    """Write the text file."""
    uris = [part.uri(task.root) for part in parts]
    with task.create(name, "shard") as file:
        summary = sample.write_lines(task, file, uris, rules, limit=limit, speaker=speaker)
        file.rows = summary.findings.lines
    return summary


def publish_lines(
    run: Run, options: OodTextOptions, shards: Sequence[ArrowFile], summary: SampleResult
) -> Manifest:
    """Publish the text file, with its warnings and report."""
    total = sum(shard.rows for shard in shards)
    notes = report.notes(summary, limit=options.limit, total=total)
    for note in notes:
        run.note(note)
    return publish(
        run,
        inputs=[InputFile(uri=s.file.uri, bytes=s.file.size, rows=s.rows) for s in shards],
        rows=summary.findings.lines,
        results=[summary],
        details={
            "format": "text",
            **options.model_dump(include={"dataset", "seed", "limit"}),
            "rows_used": summary.rows,
            **summary.model_dump(include={"cleaned", "findings"}),
        },
        sections=report.sections(summary),
    )
