"""One run of any job, from the lock on its output to how it ends."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any

from prefect import State
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import TerminationSignal
from prefect.settings import get_current_settings
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.urls import url_for

from shardmill.core import tracing
from shardmill.core.history import history_at
from shardmill.core.manifest import Manifest
from shardmill.core.progress import listener
from shardmill.core.summary import Summary
from shardmill.core.workspace import Workspace
from shardmill.errors import BadInput, ShardmillError, Stopped, explained
from shardmill.options.base import THREADS, JobOptions
from shardmill.options.form import in_form_terms
from shardmill.plugins.jobs.ctr.built_in import SAVED_RECIPE
from shardmill.server.open_runs import OpenRun
from shardmill.stages.given_inputs import Options, with_demo_data
from shardmill.stages.publish import report_latest_warnings
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.storage.spool import spooling
from shardmill.storage.urls import holds_secret
from shardmill.tasks.connection import ServerLost, drop_unsent_history
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.executors import executor_for, pool_for
from shardmill.tasks.run_page import RunPage
from shardmill.tasks.runner import PrefectRunner
from shardmill.tasks.shard_task import RunConfig
from shardmill.tasks.watch import Watch

Body = Callable[[Run, Options], Manifest]

# How the last run in this context ended, for a caller whose server was lost before it could say.
last_ending: ContextVar[tuple[State[Any], OpenRun] | None] = ContextVar("ending", default=None)
# When the flow was called, which is before any wait for a server. Deployments' runs have none.
called_at: ContextVar[float | None] = ContextVar("called_at", default=None)
# The stages that only look at the input, or copy a small file.
_SCANS = {"split", "survey", "adopt"}
# Stands for a parameter that held a secret. No job admits it, so Retry cannot run without it.
WITHHELD = {"withheld": "a URL with a signature or a password"}


def workspace_of(options_type: type[JobOptions], out: str) -> Workspace:
    """The folder that holds a job's output."""
    if options_type.out_is_any:
        history = history_at(out)
        return Workspace(history.root, history.prefix)
    if options_type.out_is_file:
        return Workspace(store.parent(out), f"{store.name(out)}.")
    return Workspace(out, options_type.out_prefix)


def run_body(
    job: str, body: Body[Options], options_type: type[Options], given: dict[str, Any]
) -> State[Any]:
    """Run a job. A failure that the user can mend ends it with its message and no traceback."""
    context = FlowRunContext.get()
    if not context or not context.flow_run:
        raise ShardmillError("Call the flow itself, not its `fn`: its tasks need a flow run.")
    flow_run = context.flow_run
    reword = partial(in_form_terms, options=options_type) if flow_run.deployment_id else str
    page = RunPage(job, Watch(flow_run.id, is_retry=flow_run.run_count > 1), reword)
    open_run = OpenRun(get_current_settings().api.url, flow_run.id, flow_run.run_count)
    state = None
    try:
        state = _outcome(job, body, options_type, given, flow_run, page)
    except BaseException:
        page.show_crash()
        raise
    finally:
        if page.is_server_lost:
            open_run.leave(state)
        else:
            open_run.close()
    last_ending.set((state, open_run))
    if page.is_server_lost:
        drop_unsent_history()
        raise ServerLost(state.message)
    return state


def _outcome(
    job: str,
    body: Body[Options],
    options_type: type[Options],
    given: dict[str, Any],
    flow_run: FlowRun,
    page: RunPage,
) -> State[Any]:
    started, is_deployed = time.monotonic(), flow_run.deployment_id is not None
    run_url = url_for("flow-run", obj_id=flow_run.id)
    listener.get().started(run_url)
    try:
        with explained(), _cancellable(page.watch, is_deployed):
            _withhold_secrets(flow_run, options_type.paths)
            options = options_type.parse(given, deployed=is_deployed)
            with _started(job, options, str(flow_run.id), page) as run:
                manifest = body(run, with_demo_data(job, options))
                if not page.sections:  # it found nothing to publish
                    manifest = report_latest_warnings(run, manifest)
    except ShardmillError as error:
        message = page.show_failure(error)
        for note in page.notes:
            error.add_note(note)
        ending = Cancelled if page.watch.was_cancelled else Failed
        return ending(message=message, data=error.with_traceback(None))
    report = store.join(run.workspace.root, run.workspace.report_name)
    message = page.show_result(manifest, options.out, report)
    summary = Summary(
        out=options.out,
        manifest=manifest,
        report=report,
        notes=page.notes,
        ran=run.runner.ran,
        cached=run.runner.cached,
        seconds=time.monotonic() - (called_at.get() or started),
        run_url=run_url,
    )
    return Completed(message=message, data=summary)


@contextmanager
def _cancellable(watch: Watch, is_deployed: bool) -> Iterator[None]:
    """Let a cancelled run end itself. Under a worker's SIGTERM, Prefect would log it as running."""
    try:
        yield
    except TerminationSignal:
        if not is_deployed or not watch.ask_if_cancelled():
            raise
        raise Stopped("The run was cancelled. Retry resumes it.") from None
    finally:
        # If the watch heard first, the signal is yet to come. Prefect restores its handler.
        if is_deployed and watch.was_cancelled and current_thread() is main_thread():
            signal.signal(signal.SIGTERM, lambda *_: None)


def _withhold_secrets(flow_run: FlowRun, paths: Sequence[str]) -> None:
    """Take any signature or password out of the parameters that the server has of this run.

    The server checks those of a deployment and of the form, but not those of a schedule.
    """
    if secret := [name for name in paths if holds_secret(flow_run.parameters.get(name))]:
        kept = flow_run.parameters | dict.fromkeys(secret, WITHHELD)
        get_client(sync_client=True).update_flow_run(flow_run.id, parameters=kept)


@contextmanager
def _started(job: str, options: JobOptions, run_id: str, page: RunPage) -> Iterator[Run]:
    config = RunConfig(run_id, options.memory_bytes, Credentials(options.credentials, run_id))
    with config.credentials.in_use() if options.out_is_any else nullcontext():
        workspace, pool = workspace_of(type(options), options.out), pool_for(options)
    new_folders = _missing_folders(workspace.work_uri())
    with (
        config.credentials.in_use(),
        workspace.locked(run_id) as killed_run,
        tracing.traced(options.trace),
    ):
        try:
            with (
                page.watch.running(pool, killed_run),
                closing(pool),
                spooling(workspace.root) if _may_spool(options) else nullcontext(),
                executor_for(options, pool, run_id) as executor,
            ):
                run = Run(job, workspace, PrefectRunner(pool, executor, page.watch, config), page)
                if note := workspace.recover():
                    run.remark(note)
                if executor.cluster_size == 0:
                    run.remark(
                        f"The cluster at {options.executor} has no workers yet. Waiting for one."
                    )
                yield run
        except BadInput as error:
            # A scan is not worth a folder that looks like an output. Later stages' work is.
            stages = {
                key.split(".")[0] for key in store.children(workspace.records_uri) if "." in key
            }
            if new_folders and stages <= _SCANS:
                if Path(workspace.root) in new_folders:
                    _discard_proposal(workspace, str(error))
                _remove(new_folders)
            raise


def _may_spool(options: JobOptions) -> bool:
    """A cluster's workers could not read the spool, and the system's cache may count as memory."""
    return options.executor == THREADS and not options.memory


def _discard_proposal(workspace: Workspace, error: str) -> None:
    """Remove the recipe that the run proposed, unless the user is told to edit it, or has."""
    uri = store.join(workspace.root, SAVED_RECIPE)
    if store.exists(uri) and uri not in error:
        from shardmill.stages.ctr.recipe_choice import remove_if_unedited

        remove_if_unedited(uri)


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
