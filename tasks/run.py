"""One run of a job: the stages that it submits, and what it has to say."""

from collections import Counter
from collections.abc import Callable, Iterable
from copy import copy

from shardmill.core.errors import readable
from shardmill.core.grouping import packed, sharing_tasks
from shardmill.core.pool import WorkerPool
from shardmill.core.sizes import size_text
from shardmill.core.workspace import Workspace
from shardmill.tasks.cache import Result, record_type
from shardmill.tasks.run_page import RunPage
from shardmill.tasks.runners import Executor
from shardmill.tasks.shard_task import Call, PlacedCall, RunConfig, prefect_task


class Run:
    """One run of a job, through which its flow submits stages and speaks to the user."""

    def __init__(
        self,
        job: str,
        workspace: Workspace,
        pool: WorkerPool,
        executor: Executor,
        page: RunPage,
        config: RunConfig,
    ) -> None:
        self.job = job
        self.workspace = workspace
        self.workers = pool.workers
        self.cluster_size = executor.cluster_size
        self.is_local = executor.is_local
        self.memory = config.memory
        self.page = page
        self.watch = page.watch
        self.notes = page.notes
        # The notes that are about the data, which the report has too.
        self.warnings: list[str] = []
        self.ran: list[str] = []
        self.cached: list[str] = []
        # The cache keys in use. A finished run removes the work of all others.
        self.keys: set[str] = set()
        self._pool = pool
        self._runner = executor.runner
        self._config = config
        self._stages: Counter[str] = Counter()

    def in_workspace(self, workspace: Workspace) -> "Run":
        """This run, at work on another output."""
        other = copy(self)
        other.workspace, other.warnings = workspace, []
        return other

    def note(self, note: str) -> None:
        """Warn of something in the data: in the terminal, the result, the UI and the report."""
        if readable(note) not in self.warnings:
            self.warnings.append(readable(note))
        self.remark(note)

    def remark(self, note: str) -> None:
        """Note something of this attempt alone. The report omits it, so that reruns match."""
        self.page.say(readable(note))

    def info(self, text: str) -> None:
        """Tell the user something that is no warning, such as which recipe was proposed."""
        self.page.inform(readable(text))

    def require_space(self, needed: float) -> None:
        """Warn if the disk seems too small. The need is an estimate, and no shard would be lost."""
        free = self.workspace.free_bytes()
        if free is not None and free < needed:
            self.remark(
                f"The output may need about {size_text(needed)}, but {self.workspace.root} has "
                f"{size_text(free)} free. If the disk fills, free some and run again to resume."
            )

    def one(self, call: Call[Result]) -> Result:
        """Run a stage of one call."""
        return self.all([call])[0]

    def all(self, calls: Iterable[Call[Result]], *, abreast: bool = False) -> list[Result]:
        """Run one stage. The results, and the first error, come in the order of the calls.

        Calls on many small files share tasks. `abreast` is for calls that use one thread each: a
        task then makes as many at once as it has threads.
        """
        calls = list(calls)
        if not calls:
            return []
        self._pool.check()
        if abreast:
            groups = packed(calls, lambda call: 1, self.workers)
        else:
            groups = sharing_tasks(calls, lambda call: call.file_bytes)
        stage, records = calls[0].task.stage, record_type(calls[0].task.result_type)
        self._stages[stage] += 1
        prefix = f"{stage}.{self._stages[stage]}."
        shares = self.watch.begin_stage(stage, len(groups))
        place = prefix, self.workspace, self._config, self._pool
        placed = [
            PlacedCall(group, abreast, *place, _adding_to(shares, index))
            for index, group in enumerate(groups)
        ]
        # Equal calls would share a folder, so they run once.
        distinct = {call.key: call for call in placed}
        self.keys.update(distinct)
        self.workspace.prune(self.keys, prefix)
        task = prefect_task(stage, self.workspace.records_uri, self._config.credentials)
        futures = {key: self._runner.submit(task, {"call": call}) for key, call in distinct.items()}
        results = []
        for index, call in enumerate(placed):
            future = futures[call.key]
            results += records.model_validate_json(future.result()).located(self.workspace.root)
            (self.cached if future.state.name == "Cached" else self.ran).extend(call.names)
            shares[index] = 1
        self._pool.forget()
        return results


def _adding_to(shares: list[float], index: int) -> Callable[[float], None]:
    def advance(share: float) -> None:
        shares[index] = min(shares[index] + share, 1)

    return advance
