"""Serving deployments: this process starts their runs, with no work pool."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule, RRuleSchedule
from prefect.runner import Runner
from prefect.settings import get_current_settings
from prefect.types.entrypoint import EntrypointType
from pydantic import ValidationError

from shardmill.core.base import explain
from shardmill.core.errors import BadInput
from shardmill.deployments.loading import Deployment, Schedule
from shardmill.options import JOBS
from shardmill.tasks.connection import connected

POLL_SECONDS = 2


class _StoppableRunner(Runner):
    """Notes a signal and stops in its own time.

    Prefect's handler raises until the runner has started, and Python drops an exception that lands
    in a finalizer, of which every import has some. The process would then serve for ever.
    """

    is_asked_to_stop = False

    def handle_sigterm(self, number: int, *args: Any, **kwargs: Any) -> None:
        if self.is_asked_to_stop and number == signal.SIGINT:  # a second Ctrl-C does not wait
            raise KeyboardInterrupt
        self.is_asked_to_stop = True

    async def run_until_asked(self) -> None:
        running = asyncio.create_task(self.start())
        while not running.done():
            await asyncio.wait([running], timeout=0.1)
            if self.is_asked_to_stop and self.started:
                await self.astop()
        await running


def serve(deployments: Sequence[Deployment], announce: Callable[[str | None, bool], None]) -> None:
    """Until interrupted. `announce` is given the UI's address, and whether the server is ours."""
    prepared = [_for_prefect(deployment) for deployment in deployments]
    with connected() as server:
        # Schedules stay on when this stops, so the runs that it missed start when it is back.
        runner = _StoppableRunner(query_seconds=POLL_SECONDS, pause_on_shutdown=False)
        for deployment in prepared:
            _refuse_unknown_parameters(runner.add_deployment(deployment))
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, runner.handle_sigterm)
        announce(get_current_settings().ui_url, server is not None)
        asyncio.run(runner.run_until_asked())


def _for_prefect(deployment: Deployment) -> Any:
    flow, limit = JOBS[deployment.job].flow(), deployment.concurrency_limit
    try:
        return flow.to_deployment(
            deployment.name,
            description=deployment.description,
            version=deployment.version and str(deployment.version),
            tags=list(deployment.tags),
            paused=deployment.paused,
            parameters=deployment.parameters,
            schedules=list(map(_schedule, deployment.all_schedules)),
            concurrency_limit=limit and ConcurrencyLimitConfig(**limit.model_dump()),
            triggers=list(deployment.triggers),
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
    except ValidationError as error:
        raise BadInput(f"Deployment {deployment.name}: {explain(error)}") from None


def _schedule(schedule: Schedule) -> DeploymentScheduleCreate:
    kind = CronSchedule if schedule.cron else RRuleSchedule if schedule.rrule else IntervalSchedule
    own = {"active", "slug", "parameters"}
    rule = kind(**schedule.model_dump(exclude=own, exclude_none=True))
    return DeploymentScheduleCreate(schedule=rule, **schedule.model_dump(include=own))


def _refuse_unknown_parameters(deployment_id: Any) -> None:
    """Prefect's own schema lets a misspelt name through, and the run then crashes."""
    assert isinstance(deployment_id, UUID)
    with get_client(sync_client=True) as client:
        schema = client.read_deployment(deployment_id).parameter_openapi_schema or {}
        strict = DeploymentUpdate(parameter_openapi_schema=schema | {"additionalProperties": False})
        client.update_deployment(deployment_id, strict)
