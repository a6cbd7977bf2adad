"""The click-log flow's own body, cache policy and publishing, without Prefect's engine.

Its server would make tests of hundreds of runs a hundred times slower.
"""

import inspect
import json
import os
import signal
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import shardmill
from shardmill.core.pool import WorkerPool
from shardmill.core.workspace import Workspace
from shardmill.flows.ctr import ctr
from shardmill.flows.forget import forget
from shardmill.flows.restate import restate
from shardmill.flows.rollback import rollback
from shardmill.options.ctr import CtrOptions
from shardmill.options.forget import ForgetOptions
from shardmill.options.restate import RestateOptions
from shardmill.options.rollback import RollbackOptions
from shardmill.stages.run import Run
from shardmill.storage.spool import spooling
from shardmill.tasks import cache, runner
from shardmill.tasks.executors import Executor
from shardmill.tasks.shard_task import RunConfig
from shardmill.tasks.state_messages import restoring_values

CHANGES_TO_DISK = {"os.rename", "os.remove", "os.link", "os.mkdir", "os.rmdir"}


class InProcess:
    """Runs a task as Prefect does: from its record if the cache policy keeps that, else afresh."""

    def submit(self, task, inputs):
        if not isinstance(task.result_storage, os.PathLike | str):  # a bucket's are not kept
            with restoring_values():
                result = json.loads(json.dumps(task.fn(**inputs)))
            return SimpleNamespace(result=lambda: result, state=SimpleNamespace(name="Completed"))
        key = task.cache_policy.compute_key(None, inputs, {})
        record, state = Path(task.result_storage, key), SimpleNamespace(name="Cached")
        if not record.exists():
            metadata = {"serializer": cache.SERIALIZER.model_dump(mode="json")}
            with restoring_values():  # since an error comes from here, and not from `result`
                text = json.dumps({"metadata": metadata, "result": json.dumps(task.fn(**inputs))})
            record.parent.mkdir(parents=True, exist_ok=True)
            record.write_text(text)
            state.name = "Completed"
        result = json.loads(json.loads(record.read_text())["result"])
        return SimpleNamespace(result=lambda: result, state=state)


def run_job(inputs, out, **given):
    """Run the flow's body. Gives its manifest, notes, and the tasks that ran."""
    if isinstance(recipe := given.get("recipe"), dict):
        given["recipe"] = Path(f"{out}.yaml")
        given["recipe"].write_text(shardmill.Recipe(**recipe).to_yaml())
    options = CtrOptions.parse({"inputs": inputs, "out": out, "settle_seconds": 0} | given)
    return _run(ctr, options)


def run_forget(out, column, values, **given):
    """Run the body of `forget`, on a file of keys or a list of them."""
    if isinstance(values, list):
        keys, values = values, Path(f"{out}.keys")
        values.write_text("".join(f"{key}\n" for key in keys))
    return _run(forget, ForgetOptions(out=out, column=column, values=values, **given))


def run_restate(out, files, **given):
    return _run(restate, RestateOptions(out=out, files=files, **given))


def run_rollback(out, to):
    return _run(rollback, RollbackOptions(out=out, to=to))


def _run(flow, options):
    page = mock.Mock()
    page.begin_stage = page.watch.begin_stage = lambda stage, calls: [0] * calls
    body, workspace = inspect.getclosurevars(flow.fn).nonlocals["body"], Workspace(options.out)
    with (
        workspace.locked(),
        spooling(options.out),
        closing(WorkerPool(options.workers or 1)) as pool,
        mock.patch.object(runner, "Task", lambda function, **settings: function),
    ):
        workspace.recover()
        tasks = runner.PrefectRunner(pool, Executor(InProcess()), page.watch, RunConfig())
        run = Run(flow.name, workspace, tasks, page)
        manifest = body(run, options)
    return SimpleNamespace(
        manifest=manifest,
        rows=manifest.rows,
        notes=[call.args[0] for call in page.method_calls if call[0] in ("say", "inform")],
        events=[call.args for call in page.emit.call_args_list],
        ran=tasks.ran,
    )


def run_and_kill(changes, run=run_job, **given):
    """Kill a run just before its n-th change to the disk. False if it finished first."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL), status
        return status != 0

    def count(event, arguments):
        nonlocal changes
        changes -= event in CHANGES_TO_DISK
        if changes == 0 and event in CHANGES_TO_DISK:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(count)
    try:
        run(**given)
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def rows_in(out, split=None):
    """A split's rows, as dicts of plain values."""
    batches = shardmill.load(out).batches(split, 10**7)
    return [row for batch in batches for row in as_rows(batch)]


def as_rows(features):
    """Arrays by name, as a dict of plain values for each row."""
    columns = {
        n: [v.tolist() if hasattr(v, "tolist") else v for v in c] for n, c in features.items()
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
