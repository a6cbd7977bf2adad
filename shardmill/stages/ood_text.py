"""The stages of the text sample."""

from collections.abc import Sequence

from shardmill.core.manifest import Manifest, StoredFile, TaskResult
from shardmill.core.task_context import TaskContext
from shardmill.errors import BadInput
from shardmill.options.ood_text import OodTextOptions
from shardmill.plugins.jobs.ood_text import report, sample
from shardmill.plugins.jobs.ood_text.diphones import pool_size
from shardmill.plugins.jobs.ood_text.report import SampleResult
from shardmill.plugins.jobs.ood_text.rules import Rules, rules_from
from shardmill.plugins.jobs.ood_text.sample import ArrowFile
from shardmill.stages.ood_source import Source
from shardmill.stages.publish import publish
from shardmill.stages.run import Run
from shardmill.stages.task import shard_task
from shardmill.storage import store


def plan_rules(run: Run, options: OodTextOptions) -> Rules:
    """The rules for lines. An output that could not be published is refused here, before work."""
    if store.is_folder(options.out):
        raise BadInput(f"{options.out} is a folder. Give the name of the text file to write.")
    run.workspace.require_ours([store.name(options.out)])
    settings = options.model_dump(include=set(Rules.model_fields))
    return rules_from(**settings, for_styletts2=options.for_styletts2)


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
    by_diphones: bool,
) -> SampleResult:
    """Write the text file."""
    uris = [part.uri(task.root) for part in parts]
    with task.create(name, "shard") as file:
        summary = sample.write_lines(
            task, file, uris, rules, limit=limit, speaker=speaker, by_diphones=by_diphones
        )
        file.rows = summary.findings.lines
    return summary


def sample_rows(
    run: Run, source: Source, rules: Rules, options: OodTextOptions
) -> list[StoredFile]:
    """Draw rows and store their candidate lines: once, or with filters until enough have passed."""
    wanted = pool_size(options.limit) if options.pick == "diphones" else options.limit
    shards, total, parts = source.shards, source.rows, list[StoredFile]()
    stop = lines = 0
    while window := sample.next_window(stop, lines, limit=wanted, total=total, rules=rules):
        start, stop = window.start, window.stop
        (rows,) = run.one(draw_rows.on(f"{start}-{stop}", start, stop, total, options.seed)).files
        fetched = run.all(fetch_texts.on(shard.name, shard, rows, start, rules) for shard in shards)
        parts += (result.file("texts") for result in fetched)
        lines = run.one(count_kept.on(f"0-{stop}", parts, rules)).rows
    return parts


def write_sample(
    run: Run, parts: Sequence[StoredFile], rules: Rules, options: OodTextOptions
) -> SampleResult:
    """Write the candidates that are picked as the text file."""
    name, by_diphones = store.name(options.out), options.pick == "diphones"
    call = write_lines.on(name, name, parts, rules, options.limit, options.speaker, by_diphones)
    return run.one(call)


def publish_lines(
    run: Run, options: OodTextOptions, source: Source, summary: SampleResult
) -> Manifest:
    """Publish the text file, with its warnings and report."""
    notes = report.notes(summary, limit=options.limit, total=source.rows)
    for note in notes:
        run.note(note)
    return publish(
        run,
        inputs=source.inputs,
        rows=summary.findings.lines,
        results=[summary],
        contained=source.contained,
        details={
            "format": "text",
            **options.model_dump(include={"dataset", "seed", "limit"}),
            "rows_used": summary.rows,
            **summary.model_dump(exclude=set(TaskResult.model_fields)),
        },
        sections=report.sections(summary),
    )
