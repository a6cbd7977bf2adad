"""Flows as their callers see them, with plain calls in place of Prefect's engine and server.

Options, locks, the cache policy, notes and the summary are the real ones. Nothing is retried.
"""

import logging
from contextlib import nullcontext
from types import SimpleNamespace
from uuid import uuid4

from prefect import Flow

from shardmill.tasks import job_flow, lifecycle, run_page, runner
from shardmill.tasks.executors import Executor
from tests.serverless import InProcess


class NoWatch:
    """A watch that has nobody to report to."""

    was_cancelled = False

    def __init__(self, *args, **options):
        pass

    def begin_stage(self, name, calls):
        return [0.0] * calls

    def running(self, pool, killed_run):
        return nullcontext()

    def finish(self, artifacts, outcome):
        return None

    def server_answers(self):
        return True


def run_flows_inline(monkeypatch):
    """Until the patch is undone, a call of any job's flow in this process needs no server."""
    flow_run = SimpleNamespace(id=uuid4(), deployment_id=None, run_count=1, parameters={})
    context = SimpleNamespace(get=lambda: SimpleNamespace(flow_run=flow_run))

    def call(flow, *, return_state, wait_for, **parameters):
        flow_run.id = uuid4()
        state = flow.fn(**parameters)
        return state if return_state else state.result()

    for owner, name, stand_in in [
        (Flow, "__call__", call),
        (job_flow, "connected", lambda **_: nullcontext()),
        (lifecycle, "FlowRunContext", context),
        (lifecycle, "Watch", NoWatch),
        (lifecycle, "OpenRun", lambda *_: SimpleNamespace(close=lambda: None)),
        (lifecycle, "url_for", lambda *_, **__: None),
        (lifecycle, "executor_for", lambda *_: nullcontext(Executor(InProcess()))),
        (runner, "Task", lambda function, **settings: function),
        (run_page, "get_run_logger", lambda: logging.getLogger(__name__)),
        (run_page, "emit_event", lambda *_, **__: None),
        (run_page, "erase_from_runs", lambda *_: (0, 0, False)),
    ]:
        monkeypatch.setattr(owner, name, stand_in)
