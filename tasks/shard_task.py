"""The one place that knows about retries, cache keys and receipts."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, update_wrapper
from pathlib import Path
from typing import Any, Concatenate, Generic, ParamSpec

from prefect import Task

from shardmill.core import store
from shardmill.core.crew import Crew
from shardmill.core.errors import ShardmillError
from shardmill.core.identity import digest
from shardmill.core.manifest import Receipt
from shardmill.core.work import Work
from shardmill.core.workspace import Workspace
from shardmill.tasks.cache import SERIALIZER, IntactFiles, Record, code_version

Arguments = ParamSpec("Arguments")

RETRY_DELAYS = [0.5, 1, 2, 4, 4, 4]
_LASTING_ERRORS = (
    *(ShardmillError, MemoryError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)
_LASTING_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


class ShardTask(Generic[Arguments]):
    def __init__(
        self, stage: str, function: Callable[Concatenate[Work, Arguments], Receipt]
    ) -> None:
        self.stage = stage
        self.function = function
        self.name = f"{function.__module__}.{function.__qualname__}"
        update_wrapper(self, function)  # type: ignore[arg-type]

    def on(self, label: str, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> "Call":
        """A call for `Run.all`. The label names its task run; the arguments are its cache key."""
        return Call(self, label, args, kwargs)

    def __reduce__(self) -> str:
        return self.function.__qualname__


def shard_task(
    stage: str,
) -> Callable[[Callable[Concatenate[Work, Arguments], Receipt]], ShardTask[Arguments]]:
    return lambda function: ShardTask(stage, function)


@dataclass(frozen=True)
class Call:
    task: ShardTask[...]
    label: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"{self.task.stage} {self.label}".strip()


class PlacedCall:
    """A call with its place in a run. No dataclass, or Prefect would walk all its arguments."""

    def __init__(
        self,
        call: Call,
        prefix: str,
        workspace: Workspace,
        crew: Crew,
        advance: Callable[[float], None],
    ) -> None:
        self.call = call
        self.name = call.name
        self.key = prefix + digest([call.task.name, code_version(), call.args, call.kwargs])
        self.workspace = workspace
        self.crew = crew
        self.advance = advance

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("crew", "advance")
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, crew=_crew_of_this_worker(), advance=lambda share: None)


@cache
def _crew_of_this_worker() -> Crew:
    return Crew()


def is_transient(task: Any, task_run: Any, state: Any) -> bool:
    error = state.data
    is_lasting = isinstance(error, _LASTING_ERRORS)
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_ERROR_NUMBERS


RETRIES: dict[str, Any] = {
    "retries": len(RETRY_DELAYS),
    "retry_delay_seconds": RETRY_DELAYS,
    "retry_condition_fn": is_transient,
}


def prefect_task(stage: str, records: Path | Any) -> "Task[..., str]":
    return Task(
        _attempt,
        name=stage,
        task_run_name="{call.name}",
        cache_policy=IntactFiles(),
        persist_result=True,
        result_storage=records,
        result_serializer=SERIALIZER,
        cache_result_in_memory=True,
        **RETRIES,
    )


def _attempt(call: PlacedCall) -> str:
    """Gives text, in which Prefect's JSON reader cannot mistake a column for a class to import."""
    call.crew.check()
    root, folder = call.workspace.root, call.workspace.task_folder(call.key)
    store.remove(store.join(root, folder))
    work = Work(root, folder, call.crew, call.advance)
    receipt = call.call.task.function(work, *call.call.args, **call.call.kwargs)
    return Record.of(receipt, root).model_dump_json()
