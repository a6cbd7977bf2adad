"""One run of any job, from the lock on its output to how it ends."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any
from uuid import UUID

from prefect import State
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.states import Cancelled, Crashed, Failed
from prefect.utilities.urls import url_for

from shardmill.core import store
from shardmill.core.errors import ShardmillError, explained
from shardmill.core.manifest import Manifest
from shardmill.core.progress import listener
from shardmill.core.summary import Summary
from shardmill.core.workspace import Workspace
from shardmill.options.base import JobOptions
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.run import Run
from shardmill.tasks.runners import crew_for, executor_for
from shardmill.tasks.shard_task import Terms
from shardmill.tasks.sources import Options, with_demo_data
from shardmill.tasks.watch import Watch

Body = Callable[[Run, Options], Manifest]


def workspace_of(options_type: type[JobOptions], out: str) -> Workspace:
    if options_type.out_is_file:
        return Workspace(store.parent(out), f"{store.name(out)}.")
    return Workspace(out)


def run_body(
    job: str, body: Body[Options], options_type: type[Options], given: dict[str, Any]
) -> Summary | State[Any]:
    """A failure that the user can mend ends the run with its message and no traceback."""
    started = time.monotonic()
    context = FlowRunContext.get()
    if not context or not context.flow_run:
        raise ShardmillError("Call the flow itself, not its `fn`: its tasks need a flow run.")
    flow_run, run = context.flow_run, None
    run_url = url_for("flow-run", obj_id=flow_run.id)
    listener.get().started(run_url)
    try:
        with explained():
            options = options_type.parse(given, deployed=flow_run.deployment_id is not None)
            with _started(job, options, flow_run.id) as run:
                manifest = body(run, with_demo_data(job, options))
    except ShardmillError as error:
        ending = Cancelled if run and run.watch.was_cancelled else Failed
        return ending(message=str(error), data=error.with_traceback(None))
    return Summary(
        out=options.out,
        manifest=manifest,
        report=store.join(run.workspace.root, run.workspace.report_name),
        notes=run.notes,
        ran=run.ran,
        cached=run.cached,
        seconds=time.monotonic() - started,
        run_url=run_url,
    )


@contextmanager
def _started(job: str, options: JobOptions, flow_run_id: UUID) -> Iterator[Run]:
    workspace = workspace_of(type(options), options.out)
    run_id, crew = str(flow_run_id), crew_for(options)
    terms = Terms(run_id, options.memory_bytes, Credentials(options.credentials, run_id))
    watch = Watch(flow_run_id, crew)
    with terms.credentials.in_use(), workspace.locked(run_id) as killed_run, watch.running():
        if killed_run:
            _mark_crashed(killed_run)
        with closing(crew), executor_for(options, crew, run_id) as executor:
            run = Run(job, workspace, crew, executor, watch, terms)
            if executor.cluster_size == 0:
                run.note(f"The cluster at {options.executor} has no workers yet. Waiting for one.")
            yield run


def _mark_crashed(flow_run_id: str) -> None:
    """A run that was killed in a terminal would stay `Running` for ever."""
    with suppress(PrefectException, ValueError), get_client(sync_client=True) as client:
        state = client.read_flow_run(UUID(flow_run_id)).state
        if state and not state.is_final():
            crashed: State[Any] = Crashed(message="The process was killed. A later run took over.")
            client.set_flow_run_state(UUID(flow_run_id), crashed, force=True)
