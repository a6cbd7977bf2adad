"""The last stage of every job: the report and the manifest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4

from shardmill.core import tracing
from shardmill.core.contents import ContentIndex
from shardmill.core.history import Snapshot
from shardmill.core.manifest import InputFile, Manifest, StoredFile, TaskResult, verify
from shardmill.core.task_context import TaskContext
from shardmill.report.common import with_common_sections
from shardmill.report.model import Section
from shardmill.report.page import as_page, with_latest_warnings
from shardmill.stages.run import Run
from shardmill.storage import store


def publish(
    run: Run,
    *,
    inputs: Sequence[InputFile],
    rows: int,
    results: Iterable[TaskResult],
    dropped: Mapping[str, int] | None = None,
    details: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
    small_files: Mapping[str, bytes] | None = None,
    contained: Sequence[InputFile] = (),
    job: str | None = None,
    number: int | None = None,
    keeps: int = 1,
    earlier_inputs: Sequence[InputFile] = (),
    snapshot: Snapshot | None = None,
    is_saved: bool = False,
) -> Manifest:
    """Publish the results' files, and `small_files` as state. Their drops add to `dropped`.

    The last `keeps` publications up to this `number` stay readable. The one that is replaced stays
    for good, unless `inputs` and `contained` have all its inputs and `earlier_inputs`. With
    `is_saved`, its snapshot is there already. With `snapshot`, only that is written anew.
    """
    workspace = run.workspace
    files: dict[str, StoredFile] = {}
    drops = Counter(dropped or {})
    for result in results:
        files |= {file.name: file for file in result.files if file.role != "work"}
        drops += result.dropped
    draft = Manifest(
        job=job or run.job,
        inputs=tuple(inputs),
        rows=rows,
        dropped=dict(sorted((+drops).items())),
        files=tuple(files.values()),
        details=dict(details or {}),
    )
    before = workspace.published()
    replaced = None
    if before and not snapshot:
        replaced = _snapshot_of(run, before, earlier_inputs, [*inputs, *contained])
    sections = with_common_sections(draft, workspace.root, sections)

    def move_into_place() -> Manifest:
        # A folder of its own, since a killed run's manifest may still point into an earlier one.
        task = TaskContext(workspace.root, workspace.task_folder(f"publish.{uuid4().hex}"))
        for name, content in (small_files or {}).items():
            task.write(name, "state", content)
        task.write(workspace.report_name, "report", as_page(draft, sections, run.warnings).encode())
        added = {file.name: file for file in task.files}
        whole = draft.model_copy(update={"files": (*(files | added).values(),)})
        if snapshot:
            workspace.replace_snapshot(snapshot.model_copy(update={"manifest": whole}))
            return whole
        if not replaced:
            return workspace.publish(whole)
        latest = number or replaced.number + 1
        kept = range(latest - keeps + 1, latest)
        is_wanted = replaced.number in kept or (replaced.is_pinned and replaced.number < latest)
        return workspace.publish(whole, replaced if is_wanted and not is_saved else None, kept)

    with tracing.span("publish", "stage"):
        manifest = run.runner.run_uncached("publish", move_into_place)
    if snapshot:
        return manifest
    workspace.prune(run.runner.keys)
    if before and before.files == manifest.files and not run.runner.ran:
        run.info("Nothing new: the output was up to date.")
    run.page.sections = sections
    return manifest


def publish_again(run: Run, current: Manifest, earlier: Manifest) -> Manifest:
    """Make an earlier publication the current one just as it was, its report too."""
    replaced = _snapshot_of(run, current, (), earlier.inputs)
    only_pinned = range(replaced.number + 1, replaced.number + 1)
    saved = replaced if replaced.is_pinned else None
    return run.runner.run_uncached(
        "publish", lambda: run.workspace.publish(earlier, saved, only_pinned)
    )


def _snapshot_of(
    run: Run, old: Manifest, others: Sequence[InputFile], inputs: Sequence[InputFile]
) -> Snapshot:
    """The publication that is about to be replaced. It is pinned unless `inputs` hold its rows."""
    history, offered = run.workspace.history, ContentIndex(inputs)
    number = history.number_of(old)
    lost = [
        file.uri for file in (*old.inputs, *others) if file.rows != 0 and not offered.find(file)
    ]
    if lost:
        more = f" and {len(lost) - 1:,} more" if len(lost) > 1 else ""
        run.note(
            f"The earlier dataset holds rows that this run's inputs do not, from {lost[0]}{more}. "
            f"It is kept as publication {number}, which `shardmill rollback` brings back. If you "
            f"do not need it, delete {history.uri_of(number)}, and the next run frees its files."
        )
    return Snapshot(number=number, is_pinned=bool(lost), manifest=old)


def report_latest_warnings(run: Run, manifest: Manifest) -> Manifest:
    """Put the warnings of a run that published nothing in the dataset's report."""
    workspace = run.workspace
    old = next((file for file in manifest.files if file.role == "report"), None)
    if not old or verify(old, workspace.root):
        return manifest
    page = store.read_bytes(old.uri(workspace.root)).decode()
    if (latest := with_latest_warnings(page, run.warnings)) == page:
        return manifest
    key = f"publish.{uuid4().hex}"
    task = TaskContext(workspace.root, workspace.task_folder(key))
    task.write(old.name, "report", latest.encode())
    files = tuple(task.files[0] if f == old else f for f in manifest.files)
    manifest = workspace.publish(manifest.model_copy(update={"files": files}))
    workspace.prune((), key)
    return manifest
