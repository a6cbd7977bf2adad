"""One run of any job, from the lock on its output to how it ends."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any

from prefect import State
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.urls import url_for

from shardmill.core import store
from shardmill.core.errors import BadInput, ShardmillError, explained
from shardmill.core.manifest import Manifest
from shardmill.core.progress import listener
from shardmill.core.summary import Summary
from shardmill.core.workspace import Workspace
from shardmill.options.base import JobOptions
from shardmill.options.form import in_form_terms
from shardmill.tasks.connection import ServerLost, drop_unsent_history
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.publish import report_latest_warnings
from shardmill.tasks.run import Run
from shardmill.tasks.run_page import RunPage
from shardmill.tasks.runners import executor_for, pool_for
from shardmill.tasks.shard_task import RunConfig
from shardmill.tasks.sources import Options, with_demo_data
from shardmill.tasks.watch import Watch

Body = Callable[[Run, Options], Manifest]

# How the last run in this context ended, for a caller whose server was lost before it could say.
final_state: ContextVar[State[Any] | None] = ContextVar("final_state", default=None)


def workspace_of(options_type: type[JobOptions], out: str) -> Workspace:
    """The folder that holds a job's output."""
    if options_type.out_is_file:
        return Workspace(store.parent(out), f"{store.name(out)}.")
    return Workspace(out, options_type.out_prefix)


def run_body(
    job: str, body: Body[Options], options_type: type[Options], given: dict[str, Any]
) -> State[Any]:
    """Run a job. A failure that the user can mend ends it with its message and no traceback."""
    started = time.monotonic()
    context = FlowRunContext.get()
    if not context or not context.flow_run:
        raise ShardmillError("Call the flow itself, not its `fn`: its tasks need a flow run.")
    run_id, is_deployed = context.flow_run.id, context.flow_run.deployment_id is not None
    run_url = url_for("flow-run", obj_id=run_id)
    listener.get().started(run_url)
    watch = Watch(run_id)
    page = RunPage(job, watch, partial(in_form_terms, options=options_type) if is_deployed else str)
    state: State[Any]
    try:
        with explained():
            options = options_type.parse(given, deployed=is_deployed)
            with _started(job, options, str(run_id), page) as run:
                manifest = body(run, with_demo_data(job, options))
                if not page.sections:  # it found nothing to publish
                    manifest = report_latest_warnings(run, manifest)
    except ShardmillError as error:
        message = page.show_failure(error)
        for note in page.notes:
            error.add_note(note)
        ending = Cancelled if watch.was_cancelled else Failed
        state = ending(message=message, data=error.with_traceback(None))
    else:
        report = store.join(run.workspace.root, run.workspace.report_name)
        message = page.show_result(manifest, options.out, report)
        summary = Summary(
            out=options.out,
            manifest=manifest,
            report=report,
            notes=page.notes,
            ran=run.ran,
            cached=run.cached,
            seconds=time.monotonic() - started,
            run_url=run_url,
        )
        state = Completed(message=message, data=summary)
    final_state.set(state)
    if page.is_server_lost:
        drop_unsent_history()
        raise ServerLost(message)
    return state


@contextmanager
def _started(job: str, options: JobOptions, run_id: str, page: RunPage) -> Iterator[Run]:
    workspace, pool = workspace_of(type(options), options.out), pool_for(options)
    config = RunConfig(run_id, options.memory_bytes, Credentials(options.credentials, run_id))
    new_folders = _missing_folders(workspace.work_uri())
    with config.credentials.in_use(), workspace.locked(run_id) as killed_run:
        try:
            with (
                page.watch.running(pool, killed_run),
                closing(pool),
                executor_for(options, pool, run_id) as executor,
            ):
                run = Run(job, workspace, pool, executor, page, config)
                if note := workspace.recover():
                    run.remark(note)
                if executor.cluster_size == 0:
                    run.remark(
                        f"The cluster at {options.executor} has no workers yet. Waiting for one."
                    )
                yield run
        except BadInput:
            # A scan is not worth a folder that looks like an output. Later stages' work is.
            stages = {
                key.split(".")[0] for key in store.children(workspace.records_uri) if "." in key
            }
            if new_folders and stages <= {"split"}:
                _remove(new_folders)
            raise


def _missing_folders(folder: str) -> list[Path]:
    """A local folder and its parents, from the inside out, as far as they do not exist."""
    chain = [Path(folder), *Path(folder).parents] if store.is_local(folder) else []
    return [each for each in chain if not os.path.lexists(each)]


def _remove(folders: list[Path]) -> None:
    """The work folder whole, and those around it if nothing else is in them."""
    store.remove(str(folders[0]))
    with suppress(OSError):
        for folder in folders[1:]:
            folder.rmdir()
