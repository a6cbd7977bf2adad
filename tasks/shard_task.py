"""The one place that knows about retries, cache keys and receipts."""

import errno
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache, update_wrapper
from pathlib import Path
from typing import Any, Concatenate, Generic, NamedTuple, ParamSpec

from prefect import Task

from shardmill.core import store
from shardmill.core.errors import ShardmillError, readable
from shardmill.core.identity import digest
from shardmill.core.manifest import Receipt
from shardmill.core.memory import MemoryBound
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.options import JOBS
from shardmill.tasks.cache import SERIALIZER, IntactFiles, Record, RemoteRecords
from shardmill.tasks.code_version import code_version
from shardmill.tasks.credentials import Credentials

Arguments = ParamSpec("Arguments")

RETRY_DELAYS = [0.5, 1, 2, 4, 4, 4]
_LASTING_ERRORS = (
    *(ShardmillError, MemoryError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)
_LASTING_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


class ShardTask(Generic[Arguments]):
    def __init__(
        self, stage: str, function: Callable[Concatenate[TaskContext, Arguments], Receipt]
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
) -> Callable[[Callable[Concatenate[TaskContext, Arguments], Receipt]], ShardTask[Arguments]]:
    return lambda function: ShardTask(stage, function)


@dataclass(frozen=True)
class Call:
    task: ShardTask[...]
    label: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return readable(f"{self.task.stage} {self.label}".strip())


class RunConfig(NamedTuple):
    """What a worker must know of the run that a call belongs to."""

    run_id: str = ""
    memory: int | None = None
    credentials: Credentials = Credentials()


class PlacedCall:
    """A call with its place in a run. No dataclass, or Prefect would walk all its arguments."""

    def __init__(
        self,
        call: Call,
        prefix: str,
        workspace: Workspace,
        config: RunConfig,
        pool: WorkerPool,
        advance: Callable[[float], None],
    ) -> None:
        self.call = call
        self.name = call.name
        self.prefix = prefix
        self.code_version = code_version(call.task.function.__module__)
        self.key = prefix + digest([call.task.name, self.code_version, call.args, call.kwargs])
        self.workspace = workspace
        self.config = config
        # Neither travels to a cluster.
        self.local: tuple[WorkerPool, Callable[[float], None]] | None = pool, advance

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"local": None}

    def context(self) -> TaskContext:
        root, folder = self.workspace.root, self.workspace.task_folder(self.key)
        if self.local:
            return TaskContext(root, folder, *self.local)
        if self.code_version != code_version(self.call.task.function.__module__):
            raise ShardmillError(
                "A Dask worker has another version of shardmill or a plugin than the flow. "
                "Install the same everywhere, and restart the workers."
            )
        if store.is_local(root) and not store.exists(self.workspace.lock_uri):
            raise ShardmillError(
                f"A Dask worker cannot see {root}. Give a URL, or a folder that all workers mount."
            )
        pool = _pool_on_this_worker(self.config.run_id)
        pool.enter(self.prefix)
        if self.config.memory and not pool.memory:
            pool.memory = MemoryBound(self.config.memory)
        return TaskContext(root, folder, pool)


@lru_cache(maxsize=256)
def _pool_on_this_worker(run_id: str) -> WorkerPool:
    """Each task has one thread: Dask has given the others to other tasks."""
    return WorkerPool()


def stop_on_this_worker(run_id: str) -> None:
    pool = _pool_on_this_worker(run_id)
    pool.stopping.set()
    pool.forget()


def is_transient(task: Any, task_run: Any, state: Any) -> bool:
    error = state.data
    is_lasting = isinstance(error, _LASTING_ERRORS)
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_ERROR_NUMBERS


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Keeps a run's summary, or the cause of its failure, from being buried in Prefect's lines."""
    if str(record.msg).startswith("Engine execution exited") and record.exc_info:
        return not isinstance(record.exc_info[1], ShardmillError)
    # The list of task runs has their states.
    is_our_task = record.name == "prefect.task_runs" and getattr(record, "flow_name", "") in JOBS
    return not (is_our_task and str(record.msg).startswith("Finished in state"))


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_is_worth_logging)

RETRIES: dict[str, Any] = {
    "retries": len(RETRY_DELAYS),
    "retry_delay_seconds": RETRY_DELAYS,
    "retry_condition_fn": is_transient,
}


def prefect_task(stage: str, records: str, credentials: Credentials) -> "Task[..., str]":
    task = Task(
        _attempt,
        name=stage,
        task_run_name="{call.name}",
        cache_policy=IntactFiles(),
        persist_result=True,
        result_serializer=SERIALIZER,
        cache_result_in_memory=True,
        **RETRIES,
    )
    # The constructor takes only blocks that are saved on the server, where each run's would stay.
    task.result_storage = (
        Path(records)
        if store.is_local(records)
        else RemoteRecords(folder=records, credentials=credentials)
    )
    return task


def _attempt(call: PlacedCall) -> str:
    """Gives text, in which Prefect's JSON reader cannot mistake a column for a class to import."""
    context = call.context()
    context.pool.check()
    with call.config.credentials.in_use():
        store.remove(store.join(context.root, call.workspace.task_folder(call.key)))
        receipt = call.call.task.function(context, *call.call.args, **call.call.kwargs)
        context.pool.require_room(0)
        return Record.of(receipt, context.root).model_dump_json()
