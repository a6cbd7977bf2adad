"""Dask's profiler can deadlock a worker on Python 3.11, so the local cluster runs without it."""

from shardmill.core.pool import WorkerPool
from shardmill.options.ctr import CtrOptions
from shardmill.tasks.executors import executor_for


def test_no_local_worker_samples_its_threads():
    options = CtrOptions(inputs=["demo:1"], out="out", executor="dask", workers=1)

    with executor_for(options, pool := WorkerPool(), "run") as executor:
        found = executor.runner.client.run(lambda dask_worker: [*dask_worker.periodic_callbacks])
        pool.stopping.set()

    [callbacks] = found.values()
    assert "heartbeat" in callbacks
    assert "profile" not in callbacks
