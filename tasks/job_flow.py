"""Making a job's flow, whose parameters are the fields of its options."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import update_wrapper
from typing import Annotated, Any
from uuid import uuid4

from prefect import Flow, State
from pydantic import Field

from shardmill.core import store
from shardmill.core.summary import Summary
from shardmill.core.workspace import Workspace
from shardmill.options.base import JobOptions
from shardmill.tasks.connection import connected
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.lifecycle import Body, run_body, workspace_of
from shardmill.tasks.sources import Options, saver_of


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
        for name, value in given.items() if given.get("out") else ():
            if save := saver_of(value):
                with _opened(kind, given) as workspace:
                    given[name] = save(value, workspace)
        parameters = kind.parse(given).model_dump(mode="json", exclude_unset=True)
        with connected():
            return super().__call__(return_state=return_state, wait_for=wait_for, **parameters)


def job_flow(options_type: type[Options]) -> Callable[[Body[Options]], JobFlow]:
    """Make a flow from `body(run, options)`."""

    def decorate(body: Body[Options]) -> JobFlow:
        job = body.__name__.replace("_", "-")
        signature = _signature_of(options_type)

        def run_job(*args: Any, **given: Any) -> Summary | State[Any]:
            return run_body(job, body, options_type, signature.bind(*args, **given).arguments)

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


@contextmanager
def _opened(options_type: type[JobOptions], given: dict[str, Any]) -> Iterator[Workspace]:
    """The workspace before its run, for what a caller gives as an object."""
    credentials = Credentials(given.get("credentials"), uuid4().hex)
    with connected() if credentials.block else nullcontext(), credentials.in_use():
        yield workspace_of(options_type, store.absolute(given["out"]))
