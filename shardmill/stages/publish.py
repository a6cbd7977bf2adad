"""The last stage of every job: the report and the manifest."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4

from shardmill.core import tracing
from shardmill.core.manifest import InputFile, Manifest, StoredFile, TaskResult, verify
from shardmill.core.replaced import keep_if_irreplaceable
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import PREVIOUS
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
    keeps_readers: bool = False,
) -> Manifest:
    """Publish the results' files, and `small_files` as state. Their drops add to `dropped`.

    `contained` has the published inputs that need no copy kept: each has grown into one of
    `inputs`, or has expired as asked.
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
    if note := keep_if_irreplaceable(workspace, [*inputs, *contained]):
        run.note(note)
    sections = with_common_sections(draft, workspace.root, sections)

    def move_into_place() -> Manifest:
        # A folder of its own, since a killed run's manifest may still point into an earlier one.
        task = TaskContext(workspace.root, workspace.task_folder(f"publish.{uuid4().hex}"))
        for name, content in (small_files or {}).items():
            task.write(name, "state", content)
        task.write(workspace.report_name, "report", as_page(draft, sections, run.warnings).encode())
        added = {file.name: file for file in task.files}
        whole = draft.model_copy(update={"files": (*(files | added).values(),)})
        if not keeps_readers:
            store.remove(workspace.work_uri(PREVIOUS))
        return workspace.publish(whole, keeps_readers=keeps_readers)

    before = workspace.published()
    with tracing.span("publish", "stage"):
        manifest = run.runner.run_uncached("publish", move_into_place)
    workspace.prune(run.runner.keys)
    if before and before.files == manifest.files and not run.runner.ran:
        run.info("Nothing new: the output was up to date.")
    run.page.sections = sections
    return manifest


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
