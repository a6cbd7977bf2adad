"""The runner of flows, which makes each call a Prefect task that is cached and retried."""

from collections import Counter
from collections.abc import Callable, Sequence

from prefect import Task
from prefect.cache_policies import NO_CACHE

from shardmill.core.grouping import packed, sharing_tasks
from shardmill.core.pool import WorkerPool
from shardmill.core.workspace import Workspace
from shardmill.stages.runner import Outcome, Runner
from shardmill.stages.task import Call, Result
from shardmill.tasks.bundles import Bundle, bundled
from shardmill.tasks.cache import record_type
from shardmill.tasks.executors import Executor
from shardmill.tasks.shard_task import RETRIES, PlacedCall, RunConfig, prefect_task
from shardmill.tasks.state_messages import restoring_values, withholding_values
from shardmill.tasks.watch import Watch


class PrefectRunner(Runner):
    """Submits tasks to an executor, and reports their progress to a watch."""

    def __init__(
        self, pool: WorkerPool, executor: Executor, watch: Watch, config: RunConfig
    ) -> None:
        super().__init__(pool)
        self.cluster_size = executor.cluster_size
        self.is_local = executor.is_local
        self.memory = config.memory
        self._submit = executor.runner.submit
        self._watch = watch
        self._config = config
        self._stages: Counter[str] = Counter()

    def run_stage(
        self, calls: Sequence[Call[Result]], workspace: Workspace, *, single_threaded: bool
    ) -> list[Result]:
        """Calls on many small files share tasks, and so do as many single-threaded ones as fit."""
        if single_threaded:
            groups = packed(calls, lambda call: 1, self.pool.workers)
        else:
            groups = sharing_tasks(calls, lambda call: call.file_bytes)
        stage, records = calls[0].task.stage, record_type(calls[0].task.result_type)
        self._stages[stage] += 1
        prefix = f"{stage}.{self._stages[stage]}."
        shares = self._watch.begin_stage(stage, len(groups))
        place = prefix, workspace, self._config, self.pool
        placed = [
            PlacedCall(group, single_threaded, *place, _adding_to(shares, index))
            for index, group in enumerate(groups)
        ]
        # Equal calls would share a folder, so they run once.
        distinct = {call.key for call in placed}
        # A cluster's tasks are its only parallelism.
        may_bundle = self.cluster_size is None and len(distinct) == len(placed)
        tasks: Sequence[PlacedCall | Bundle] = bundled(placed) if may_bundle else placed
        self.keys.update(distinct, (each.key for each in tasks))
        workspace.prune(self.keys, prefix)
        task = prefect_task(stage, workspace.records_uri, self._config.credentials)
        by_key = {each.key: each for each in tasks}
        futures = {key: self._submit(task, {"call": each}) for key, each in by_key.items()}
        results, done = [], 0
        for each in tasks:
            future = futures[each.key]
            with restoring_values():
                results += records.model_validate_json(future.result()).located(workspace.root)
            ran = each.ran if isinstance(each, Bundle) else {each.key}
            for call in each.parts if isinstance(each, Bundle) else [each]:
                has_run = future.state.name != "Cached" and call.key in ran
                (self.ran if has_run else self.cached).extend(call.names)
                shares[done], done = 1, done + 1
        return results

    def run_uncached(self, stage: str, action: Callable[[], Outcome]) -> Outcome:
        self._watch.begin_stage(stage, 1)

        def attempt() -> Outcome:
            with withholding_values():
                return action()

        task = Task(
            attempt,
            name=stage,
            task_run_name=stage,
            cache_policy=NO_CACHE,
            persist_result=False,
            **RETRIES,
        )
        with restoring_values():
            outcome: Outcome = task()
        return outcome


def _adding_to(shares: list[float], index: int) -> Callable[[float], None]:
    def advance(share: float) -> None:
        shares[index] = min(shares[index] + share, 1)

    return advance
