"""Deploying to a work pool. Unlike `prefect deploy`, this keeps what was set in the UI."""

from collections.abc import Sequence

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.exceptions import ObjectNotFound

from shardmill.deployments.loading import Deployment
from shardmill.deployments.registering import for_prefect, register
from shardmill.errors import BadInput
from shardmill.tasks.connection import connected


def deploy(deployments: Sequence[Deployment]) -> list[str]:
    """Create or update each deployment, and give notes on the UI's settings that were kept."""
    with connected(), get_client(sync_client=True) as client:
        for deployment in deployments:  # a mistake in any is refused before the first is applied
            _require_deployable(client, deployment)
        return [
            note for each in deployments for note in register(client, each, for_workers=True).notes
        ]


def _require_deployable(client: SyncPrefectClient, deployment: Deployment) -> None:
    for_prefect(deployment)
    name, pool = f"Deployment {deployment.name}", deployment.work_pool
    if not pool or not pool.name:
        raise BadInput(f"{name} has no work pool. Add `work_pool: {{name: NAME}}`, or serve it.")
    if deployment.build or deployment.push:
        raise BadInput(
            f"{name} has `build` or `push` steps, which shardmill does not run. Build the image "
            "first, name it under the work pool's `job_variables`, and remove the steps."
        )
    try:
        client.read_work_pool(pool.name)
    except ObjectNotFound:
        raise BadInput(
            f"{name}: the server has no work pool {pool.name!r}. Make one with "
            f"`prefect work-pool create {pool.name} --type process`."
        ) from None
