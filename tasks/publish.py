"""The last stage of every job: the report, the manifest, and the run's artifacts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4

from prefect import Task
from prefect.artifacts import create_markdown_artifact, create_table_artifact
from prefect.cache_policies import NO_CACHE

from shardmill.core.manifest import InputFile, Manifest, Receipt, StoredFile
from shardmill.core.replaced import keep_if_irreplaceable
from shardmill.core.work import Work
from shardmill.plugins.report.common import with_common_sections
from shardmill.plugins.report.markdown import as_markdown, slug
from shardmill.plugins.report.model import Section, Table
from shardmill.plugins.report.page import as_page
from shardmill.tasks.run import Run
from shardmill.tasks.shard_task import RETRIES


def publish(
    run: Run,
    *,
    inputs: Sequence[InputFile],
    rows: int,
    receipts: Iterable[Receipt],
    dropped: Mapping[str, int] | None = None,
    details: Mapping[str, Any] | None = None,
    sections: Sequence[Section] = (),
    small_files: Mapping[str, bytes] | None = None,
    contained: Sequence[InputFile] = (),
) -> Manifest:
    """Publish the receipts' files, and `small_files` as state. Their drops add to `dropped`.

    `contained` has the published inputs whose rows are all within one of `inputs`, as it has grown.
    """
    workspace = run.workspace
    files: dict[str, StoredFile] = {}
    drops = Counter(dropped or {})
    for receipt in receipts:
        files |= {file.name: file for file in receipt.files if file.role != "work"}
        drops += receipt.dropped
    draft = Manifest(
        job=run.job,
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
        work = Work(workspace.root, workspace.task_folder(f"publish.{uuid4().hex}"))
        for name, content in (small_files or {}).items():
            work.write(name, "state", content)
        work.write(workspace.report_name, "report", as_page(draft, sections).encode())
        added = {file.name: file for file in work.receipt().files}
        return workspace.publish(draft.model_copy(update={"files": (*(files | added).values(),)}))

    run.watch.begin_stage("publish", 1)
    before = workspace.published()
    task = Task(
        move_into_place,
        name="publish",
        task_run_name="publish",
        cache_policy=NO_CACHE,
        persist_result=False,
        **RETRIES,
    )
    manifest: Manifest = task()
    workspace.prune(run.keys)
    if before and before.files == manifest.files and not run.ran:
        run.note("Nothing new: the output was up to date.")
    _create_artifacts(run.job, sections)
    return manifest


def _create_artifacts(job: str, sections: Sequence[Section]) -> None:
    for section in sections:
        if isinstance(section, Table) and section.rows:
            key = f"{job}-{slug(section.title)}"
            create_table_artifact(section.shown_rows, key=key, description=as_markdown(section))
    if others := [as_markdown(section) for section in sections if not isinstance(section, Table)]:
        create_markdown_artifact("\n\n".join(others), key=f"{job}-plots", description="Plots")
