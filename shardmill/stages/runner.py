"""What runs a stage's tasks. The one here makes plain calls; `tasks/` has Prefect's."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar
from uuid import uuid4

from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.stages.task import Call, Result

Outcome = TypeVar("Outcome")


class Runner(ABC):
    """Runs the tasks of one run, and keeps a list of them."""

    # How many tasks a cluster ran at once when the run began. None for threads.
    cluster_size: int | None = None
    # Whether all tasks run on this machine.
    is_local = True
    # The bytes that each process may use, if there is a limit.
    memory: int | None = None

    def __init__(self, pool: WorkerPool) -> None:
        self.pool = pool
        # The names of the tasks that ran, and of those whose results came from the cache.
        self.ran: list[str] = []
        self.cached: list[str] = []
        # The cache keys in use. A finished run removes the work of all others.
        self.keys: set[str] = set()

    @abstractmethod
    def run_stage(
        self, calls: Sequence[Call[Result]], workspace: Workspace, *, single_threaded: bool
    ) -> list[Result]:
        """Run the calls of one stage. The results, and the first error, come in their order."""

    def run_uncached(self, stage: str, action: Callable[[], Outcome]) -> Outcome:
        """Run a stage that has one action in this process, whose outcome is never reused."""
        return action()


class InlineRunner(Runner):
    """Makes each call in turn on the pool's threads, with no cache and no retry."""

    def run_stage(
        self, calls: Sequence[Call[Result]], workspace: Workspace, *, single_threaded: bool
    ) -> list[Result]:
        def make(call: Call[Result]) -> Result:
            folder = workspace.task_folder(f"{call.task.stage}.{uuid4().hex}")
            return call.run(TaskContext(workspace.root, folder, self.pool))

        self.ran += (name for call in calls for name in call.names)
        return list(self.pool.map(make, calls) if single_threaded else map(make, calls))
