"""What every job's flow shares: parameters, the lock on its output, and how it ends."""

import inspect
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from functools import update_wrapper
from typing import Annotated, Any
from uuid import UUID, uuid4

from prefect import Flow, State
from prefect.client.orchestration import get_client
from prefect.context import FlowRunContext
from prefect.exceptions import PrefectException
from prefect.states import Cancelled, Crashed, Failed
from prefect.utilities.urls import url_for
from pydantic import Field

from shardmill.core import store
from shardmill.core.errors import ShardmillError, explained
from shardmill.core.manifest import Manifest
from shardmill.core.progress import listener
from shardmill.core.summary import Summary
from shardmill.core.workspace import Workspace
from shardmill.options.base import JobOptions
from shardmill.tasks.connection import connected
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.run import Run
from shardmill.tasks.runners import crew_for, executor_for
from shardmill.tasks.shard_task import Terms
from shardmill.tasks.sources import Options, saved_table, with_demo_data
from shardmill.tasks.watch import Watch

Body = Callable[[Run, Options], Manifest]


class JobFlow(Flow[..., Any]):
    """A flow that checks its parameters, and finds a server, before a run is created."""

    options_type: type[JobOptions]

    def __call__(
        self, *args: Any, return_state: bool = False, wait_for: Any = None, **given: Any
    ) -> Any:
        kind = self.options_type
        if len(args) > 2:
            raise TypeError(f"{self.name} takes only its input and `out` by position")
        given |= dict(zip(kind.in_order(), args, strict=False))
        if hasattr(table := given.get(kind.positional), "to_parquet") and given.get("out"):
            with _opened(kind, given) as workspace:
                given[kind.positional] = saved_table(table, workspace)
        if hasattr(recipe := given.get("recipe", ""), "to_yaml") and given.get("out"):
            with _opened(kind, given) as workspace:
                given["recipe"] = workspace.work_uri("recipe.yaml")
                store.write_bytes(given["recipe"], recipe.to_yaml().encode())
        parameters = kind.parse(given).model_dump(mode="json", exclude_unset=True)
        with connected():
            return super().__call__(return_state=return_state, wait_for=wait_for, **parameters)


def job_flow(options_type: type[Options]) -> Callable[[Body[Options]], JobFlow]:
    """Make a flow, whose parameters are the fields of the options, from `body(run, options)`."""

    def decorate(body: Body[Options]) -> JobFlow:
        job = body.__name__.replace("_", "-")
        signature = _signature_of(options_type)

        def run_job(*args: Any, **given: Any) -> Summary | State[Any]:
            return _run(job, body, options_type, signature.bind(*args, **given).arguments)

        update_wrapper(run_job, body, assigned=("__module__", "__name__", "__qualname__"))
        del run_job.__wrapped__  # type: ignore[attr-defined]
        run_job.__signature__ = signature  # type: ignore[attr-defined]
        run_job.__doc__ = options_type.__doc__
        flow = JobFlow(run_job, name=job, validate_parameters=False, persist_result=False)
        flow.options_type = options_type
        return flow

    return decorate


def _signature_of(options_type: type[JobOptions]) -> inspect.Signature:
    parameters = []
    for place, name in enumerate(options_type.in_order()):
        field = options_type.model_fields[name]
        described = Field(description=field.description)
        parameters.append(
            inspect.Parameter(
                name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD
                if place < 2
                else inspect.Parameter.KEYWORD_ONLY,
                default=inspect.Parameter.empty if field.is_required() else field.get_default(),
                annotation=Annotated[field.annotation, *field.metadata, described],
            )
        )
    return inspect.Signature(parameters)


def _workspace_of(options_type: type[JobOptions], out: str) -> Workspace:
    if options_type.out_is_file:
        return Workspace(store.parent(out), f"{store.name(out)}.")
    return Workspace(out)


@contextmanager
def _opened(options_type: type[JobOptions], given: dict[str, Any]) -> Iterator[Workspace]:
    """The workspace before its run, for what a caller gives as an object."""
    credentials = Credentials(given.get("credentials"), uuid4().hex)
    with connected() if credentials.block else nullcontext(), credentials.in_use():
        yield _workspace_of(options_type, store.absolute(given["out"]))


def _run(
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
    workspace = _workspace_of(type(options), options.out)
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
