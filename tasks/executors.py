"""Where tasks run: on this process's threads, or on a Dask cluster. No other file knows Dask."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from prefect.task_runners import TaskRunner, ThreadPoolTaskRunner

from shardmill.core.extras import import_extra
from shardmill.core.memory import most_threads
from shardmill.core.pool import THREADS_PER_TASK, WorkerPool, usable_cores
from shardmill.errors import ShardmillError
from shardmill.options.base import DASK, THREADS, JobOptions
from shardmill.tasks.shard_task import stop_on_this_worker

LOOPBACK = "127.0.0.1"
WORKER_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"


class Executor(NamedTuple):
    """What runs a run's tasks."""

    runner: TaskRunner[Any]
    # How many tasks a cluster ran at once when the run began. None for threads.
    cluster_size: int | None = None
    # Whether all tasks run on this machine.
    is_local: bool = True


def pool_for(options: JobOptions) -> WorkerPool:
    """The threads of the flow's own process."""
    if options.executor != THREADS:
        return WorkerPool()
    cores, memory = options.workers or usable_cores(), options.memory_bytes
    return WorkerPool(min(cores, most_threads(memory)) if memory else cores, memory)


@contextmanager
def executor_for(options: JobOptions, pool: WorkerPool, run_id: str) -> Iterator[Executor]:
    """Start the executor that the options name, and stop its tasks when the block ends."""
    with _threads(pool) if options.executor == THREADS else _dask(options, pool, run_id) as found:
        try:
            yield found
        finally:
            # Tasks end at their next block, so as not to outlive the lock.
            pool.stopping.set()


@contextmanager
def _threads(pool: WorkerPool) -> Iterator[Executor]:
    # Tasks share the pool's threads. A second task fills the gaps that the first one leaves.
    at_once = 1 if pool.workers == 1 or pool.memory else max(2, pool.workers // THREADS_PER_TASK)
    with ThreadPoolTaskRunner[Any](at_once) as runner:
        yield Executor(runner)


@contextmanager
def _dask(options: JobOptions, pool: WorkerPool, run_id: str) -> Iterator[Executor]:
    prefect_dask = import_extra("prefect_dask", "dask")
    from dask import config
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    with ExitStack() as stack:
        # Dask has its workers give back every freed page, which makes ours twice as slow.
        stack.enter_context(config.set({f"{WORKER_ENVIRONMENT}.MALLOC_TRIM_THRESHOLD_": None}))
        # Its profiler calls `sys._current_frames`, which can deadlock Python 3.11 (gh-106883).
        stack.enter_context(config.set({"distributed.worker.profile.enabled": False}))
        runner = stack.enter_context(prefect_dask.DaskTaskRunner(**_cluster(options)))
        try:
            client = runner.client
        except OSError as error:
            raise ShardmillError(
                f"No Dask scheduler answers at {options.executor} ({error}). Check `executor`."
            ) from None

        def pass_on_the_stop() -> None:
            pool.stopping.wait()
            with suppress(Exception):  # a cluster that is gone has nothing left to stop
                client.run(stop_on_this_worker, run_id, on_error="ignore")

        size = sum(client.nthreads().values())
        stopper = threading.Thread(target=pass_on_the_stop, daemon=True)
        stopper.start()
        stack.callback(stopper.join, 10)
        try:
            yield Executor(runner, size, is_local=options.executor == DASK)
        except KilledWorker:
            raise ShardmillError(
                "Every worker that took one of the tasks died, most likely for lack of memory. "
                "Set `memory` below the workers' limit, and run again: finished shards are kept."
            ) from None
        except FutureCancelledError:
            raise ShardmillError(
                "The Dask scheduler was lost. Run again: finished shards are kept."
            ) from None


def _cluster(options: JobOptions) -> dict[str, Any]:
    if options.executor != DASK:
        return {"address": options.executor}
    local = {
        "n_workers": options.workers or usable_cores(),
        "threads_per_worker": 1,
        # Dask would pause or kill a worker, where our own bound says what to change.
        "memory_limit": 0,
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "worker_dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    return {"cluster_kwargs": local}
