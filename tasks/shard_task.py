"""Calls as a Prefect task: the one place that knows about retries, cache keys and results."""

import errno
import logging
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from prefect import Task

from shardmill.core.identity import digest
from shardmill.core.manifest import TaskResult
from shardmill.core.memory import MemoryBound
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.errors import ShardmillError
from shardmill.options import FLOWS
from shardmill.stages.task import Call
from shardmill.storage import store
from shardmill.storage.writeback import start_writeback
from shardmill.tasks.cache import (
    SERIALIZER,
    IntactFiles,
    RemoteRecords,
    record_type,
)
from shardmill.tasks.code_version import code_version
from shardmill.tasks.credentials import Credentials
from shardmill.tasks.state_messages import withholding_values

RETRY_DELAYS = [0.5, 1, 2, 4, 4, 4]
_LASTING_ERRORS = (
    *(ShardmillError, MemoryError, PermissionError, IsADirectoryError, NotADirectoryError),
    *(ArithmeticError, AssertionError, AttributeError, LookupError, TypeError, ValueError),
)
_LASTING_ERROR_NUMBERS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


class RunConfig(NamedTuple):
    """What a worker must know of the run that a call belongs to."""

    run_id: str = ""
    memory: int | None = None
    credentials: Credentials = Credentials()


class PlacedCall:
    """The calls of one Prefect task. No dataclass, or Prefect would walk all their arguments."""

    def __init__(
        self,
        calls: Sequence[Call[Any]],
        single_threaded: bool,
        prefix: str,
        workspace: Workspace,
        config: RunConfig,
        pool: WorkerPool,
        advance: Callable[[float], None],
    ) -> None:
        self.calls = calls
        self.single_threaded = single_threaded
        self.task = calls[0].task
        first, *others = self.names = [name for call in calls for name in call.names]
        self.name = f"{first} and {len(others)} more" if others else first
        self.prefix = prefix
        self.code_version = code_version(self.task.module)
        arguments = [(call.args, call.kwargs) for call in calls]
        self.key = prefix + digest([self.task.name, self.code_version, arguments])
        self.workspace = workspace
        self.config = config
        # Neither travels to a cluster.
        self.local: tuple[WorkerPool, Callable[[float], None]] | None = pool, advance

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"local": None}

    def run(self) -> list[TaskResult]:
        """Make the calls, each with a folder of its own."""
        pool, advance = self.local or (self._worker_pool(), lambda share: None)
        root, folder = self.workspace.root, self.workspace.task_folder(self.key)

        def make(at: int) -> TaskResult:
            pool.check()
            own = store.join(folder, str(at)) if at else folder
            task = TaskContext(root, own, pool, lambda share: advance(share / len(self.names)))
            result: TaskResult = self.calls[at].run(task)
            return result

        pool.check()
        store.remove(store.join(root, folder))
        places = range(len(self.calls))
        results = list(pool.map(make, places) if self.single_threaded else map(make, places))
        pool.require_room(0)
        return results

    def _worker_pool(self) -> WorkerPool:
        root = self.workspace.root
        if self.code_version != code_version(self.task.module):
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
        return pool


@lru_cache(maxsize=256)
def _pool_on_this_worker(run_id: str) -> WorkerPool:
    """Each task has one thread: Dask has given the others to other tasks."""
    return WorkerPool()


def stop_on_this_worker(run_id: str) -> None:
    """End a run's tasks on this Dask worker at their next block."""
    pool = _pool_on_this_worker(run_id)
    pool.stopping.set()
    pool.forget()


def is_transient(task: Any, task_run: Any, state: Any) -> bool:
    """Whether another attempt at a failed task may succeed."""
    error = state.data
    is_lasting = isinstance(error, _LASTING_ERRORS)
    return not is_lasting and getattr(error, "errno", None) not in _LASTING_ERROR_NUMBERS


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Keeps a run's summary, or the cause of its failure, from being buried in Prefect's lines."""
    if str(record.msg).startswith("Engine execution exited") and record.exc_info:
        return not isinstance(record.exc_info[1], ShardmillError)
    is_our_task = record.name == "prefect.task_runs" and getattr(record, "flow_name", "") in FLOWS
    if not is_our_task or not str(record.msg).startswith("Finished in state"):
        return True
    # A failed task's page needs the cause. The run logs it once more, as its one error.
    has_failed = record.levelno > logging.INFO
    record.levelno, record.levelname = logging.INFO, "INFO"
    return has_failed


for _name in ("prefect.flow_runs", "prefect.task_runs"):
    logging.getLogger(_name).addFilter(_is_worth_logging)

RETRIES: dict[str, Any] = {
    "retries": len(RETRY_DELAYS),
    "retry_delay_seconds": RETRY_DELAYS,
    "retry_condition_fn": is_transient,
}


def prefect_task(stage: str, records: str, credentials: Credentials) -> "Task[..., str]":
    """The Prefect task of one stage, with our cache policy and retries."""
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
    """Run a task. It gives text, in which Prefect cannot mistake a column for a class to import."""
    with call.config.credentials.in_use(), withholding_values():
        record = record_type(call.task.result_type).of(call.run(), call.workspace.root)
    if store.is_local(root := call.workspace.root):
        files = (file for result in record.results for file in result.files)
        start_writeback([file.uri(root) for file in files if file.role != "work"])
    return record.model_dump_json()
