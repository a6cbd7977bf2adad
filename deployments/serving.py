"""Serving deployments: this process starts their runs, with no work pool."""

import asyncio
import signal
from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from prefect.client.orchestration import get_client
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.settings import get_current_settings

from shardmill.deployments.loading import Deployment
from shardmill.deployments.registering import for_prefect, register
from shardmill.errors import ShardmillError
from shardmill.server import control
from shardmill.tasks.connection import connected

POLL_SECONDS = 2


class _Applied(RunnerDeployment):
    """A deployment that is on the server already. The runner would apply it over the UI's edits."""

    id: UUID

    async def aapply(self, *args: Any, **kwargs: Any) -> UUID:
        return self.id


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

    async def run_until_asked(self, server: control.Server | None) -> None:
        running = asyncio.create_task(self.start())
        while not running.done():
            await asyncio.wait([running], timeout=0.1)
            if self.is_asked_to_stop and self.started:
                await self.astop()
            elif server and not control.is_alive():
                await asyncio.to_thread(_restart, server)
        await running


def serve(
    deployments: Sequence[Deployment], announce: Callable[[str | None, bool, list[str]], None]
) -> None:
    """Serve until interrupted.

    `announce` is given the UI's address, whether the server is ours, and any notes.
    """
    for deployment in deployments:  # a mistake in any is refused before the first is applied
        for_prefect(deployment)
    with connected() as server, get_client(sync_client=True) as client:
        # Schedules stay on when this stops, so the runs that it missed start when it is back.
        runner = _StoppableRunner(query_seconds=POLL_SECONDS, pause_on_shutdown=False)
        notes = []
        for deployment in deployments:
            registered = register(client, deployment)
            runner.add_deployment(_Applied(id=registered.id, name=deployment.name))
            notes += registered.notes
        for ending in (signal.SIGINT, signal.SIGTERM):
            signal.signal(ending, runner.handle_sigterm)
        announce(get_current_settings().ui_url, server is not None, notes)
        asyncio.run(runner.run_until_asked(server))


def _restart(server: control.Server) -> None:
    """Start the local server again. No schedule fires without it, and nobody may be there."""
    if control.ensure_running(server.port).port != server.port:
        raise ShardmillError("The local Prefect server moved to another port. Start `serve` again.")
