"""Making a job's flow, whose parameters are the fields of its options."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, update_wrapper
from typing import Any
from uuid import uuid4

import httpx
from prefect import Flow, State
from prefect.utilities.callables import ParameterSchema, parameter_schema

from shardmill.core.workspace import Workspace
from shardmill.errors import readable
from shardmill.options.base import THREADS, JobOptions
from shardmill.options.form import flow_signature, form_signature
from shardmill.stages.given_inputs import Options, saver_of
from shardmill.storage import store
from shardmill.tasks.connection import ServerLost, connected, drop_unsent_history
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.lifecycle import Body, called_at, last_ending, run_body, workspace_of

# Prefect refuses parameters past 512 KiB, which a shell's glob can reach.
RECORDED_ITEMS = 100


class JobFlow(Flow[..., Any]):
    """A flow that checks its parameters, and finds a server, before a run is created."""

    options_type: type[JobOptions]

    @cached_property
    def parameters(self) -> ParameterSchema:  # type: ignore[override]
        """The schema of the flow's parameters."""
        return parameter_schema(self.fn)

    def __call__(
        self, *args: Any, return_state: bool = False, wait_for: Any = None, **given: Any
    ) -> Any:
        started, kind = time.monotonic(), self.options_type
        if len(args) > len({kind.positional, "out"}):
            raise TypeError(f"{self.name} takes only its input and `out` by position")
        given |= dict(zip(kind.in_order(), args, strict=False))
        for name, value in given.items():
            if given.get("out") and (save := saver_of(value)):
                with _opened(kind, given) as workspace:
                    given[name] = save(value, workspace)
        parameters = kind.parse(given).model_dump(exclude_unset=True)
        last_ending.set(None)
        with connected(is_one_process=parameters.get("executor", THREADS) == THREADS):
            timing = called_at.set(started)
            try:
                return super().__call__(return_state=return_state, wait_for=wait_for, **parameters)
            except (ServerLost, httpx.HTTPError):
                # The outcome stands, though the server could not be told of it.
                if not (ending := last_ending.get()):
                    raise
                state, open_run = ending
                open_run.leave(state)
                drop_unsent_history()
                return state if return_state else state.result()
            finally:
                called_at.reset(timing)

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """What the server records of a direct call: no URL's signature, and no endless list."""
        return {name: _recorded(value) for name, value in parameters.items()}


def job_flow(options_type: type[Options]) -> Callable[[Body[Options]], JobFlow]:
    """Make a flow from `body(run, options)`."""

    def decorate(body: Body[Options]) -> JobFlow:
        job = body.__name__.replace("_", "-")
        signature = flow_signature(options_type)

        def run_job(*args: Any, **given: Any) -> State[Any]:
            return run_body(job, body, options_type, signature.bind(*args, **given).arguments)

        update_wrapper(run_job, body, assigned=("__module__", "__name__", "__qualname__"))
        del run_job.__wrapped__  # type: ignore[attr-defined]
        run_job.__doc__ = options_type.__doc__
        flow = JobFlow(run_job, name=job, validate_parameters=False, persist_result=False)
        flow.options_type = options_type
        # Only now, or Prefect would make a schema that few runs read.
        run_job.__signature__ = signature  # type: ignore[attr-defined]
        del flow.parameters
        # Prefect binds calls to the function's signature, and makes the form from the flow's.
        flow.__signature__ = form_signature(options_type)  # type: ignore[attr-defined]
        return flow

    return decorate


def _recorded(value: Any) -> Any:
    if not isinstance(value, list):
        return readable(store.public(value)) if isinstance(value, str) else value
    rest = [f"... and {len(value) - RECORDED_ITEMS:,} more"] if value[RECORDED_ITEMS:] else []
    return [*map(_recorded, value[:RECORDED_ITEMS]), *rest]


@contextmanager
def _opened(options_type: type[JobOptions], given: dict[str, Any]) -> Iterator[Workspace]:
    """The workspace before its run, for what a caller gives as an object."""
    credentials = Credentials(given.get("credentials"), uuid4().hex)
    with connected() if credentials.block else nullcontext(), credentials.in_use():
        yield workspace_of(options_type, store.absolute(given["out"]))
