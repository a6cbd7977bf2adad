"""Bringing a deployment on the server up to date with its file, without undoing edits in the UI.

What the file said is kept in the deployment's parameter schema. No form edits that, it is on
whichever server is in use, and it is deleted with the deployment.
"""

from typing import Any, NamedTuple
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import ConcurrencyLimitConfig, DeploymentSchedule
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule, RRuleSchedule
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType
from prefect.utilities.callables import parameter_schema
from pydantic import ValidationError

from shardmill.core.base import explain, require_readable
from shardmill.deployments.loading import Deployment, Schedule
from shardmill.deployments.merging import RULES, Settings, flattened, group, merged, paired
from shardmill.deployments.parameters import with_declared_types
from shardmill.errors import BadInput
from shardmill.options import FLOWS
from shardmill.storage.urls import SECRET_ADVICE, holds_secret

LAST_SERVED = "x-shardmill-served"
# Version 2 adds the work pool and its job variables.
FORMAT_VERSION = 2
_FOR_WORKERS = ("work_pool", "job_variables.")
_KINDS: dict[str, Any] = {
    "cron": CronSchedule,
    "interval": IntervalSchedule,
    "rrule": RRuleSchedule,
}


class Registered(NamedTuple):
    """A deployment as the server now has it."""

    id: UUID
    # The settings in which the server differs from the file.
    kept: list[str]
    name: str

    @property
    def notes(self) -> list[str]:
        """What to tell the user of those."""
        kept = ", ".join(self.kept)
        return [f"{self.name} keeps the UI's settings for {kept}."] if kept else []


def for_prefect(deployment: Deployment) -> Any:
    """Make Prefect's `RunnerDeployment`, which checks the schedules and triggers."""
    flow, limit = FLOWS[deployment.job].flow(), deployment.concurrency_limit
    try:
        return flow.to_deployment(
            deployment.name,
            description=deployment.description,
            version=deployment.version and str(deployment.version),
            tags=list(deployment.tags),
            paused=deployment.paused,
            parameters=_given(deployment.parameters),
            schedules=[_schedule(_settings_of(each)) for each in deployment.all_schedules],
            concurrency_limit=limit and ConcurrencyLimitConfig(**limit.model_dump()),
            triggers=list(deployment.triggers),
            entrypoint_type=EntrypointType.MODULE_PATH,
            _sync=True,
        )
    except ValidationError as error:
        raise BadInput(f"Deployment {deployment.name}: {explain(error)}") from None


def register(
    client: SyncPrefectClient, deployment: Deployment, *, for_workers: bool = False
) -> Registered:
    """Create the deployment, or apply what its file has changed since it was last registered."""
    deployment = with_declared_types(deployment)
    wanted = for_prefect(deployment)
    try:
        live = client.read_deployment_by_name(wanted.full_name)
    except ObjectNotFound:
        live = client.read_deployment(wanted.apply(_sync=True))
    now = _settings(wanted, wanted.concurrency_limit) | {"triggers": list(deployment.triggers)}
    if for_workers and (pool := deployment.work_pool):
        now |= _worker_settings(pool.name, pool.work_queue_name, pool.job_variables)
    schedules = list(map(_settings_of, deployment.all_schedules))
    last = (live.parameter_openapi_schema or {}).get(LAST_SERVED)
    last = last or _first_record(client, live, now, schedules)
    require_readable(f"Deployment {deployment.name}", last["format_version"], FORMAT_VERSION)

    limit, said = live.global_concurrency_limit, last["settings"]
    if not live.work_pool_name:  # it is new or was served, so the UI has chosen nothing for workers
        said = {key: said[key] for key in said if not key.startswith(_FOR_WORKERS)}
    was = _settings(live, limit.limit if limit else None) | {"triggers": said["triggers"]}
    was |= _worker_settings(live.work_pool_name, live.work_queue_name, live.job_variables)
    settings = merged(said, now, was)
    for name, value in group(settings, "parameters").items():
        if holds_secret(value):
            raise BadInput(f"Deployment {deployment.name}, `{name}` in the UI: {SECRET_ADVICE}.")
    if settings["triggers"] != was["triggers"]:
        client.delete_resource_owned_automations(f"prefect.deployment.{live.id}")
        for trigger in wanted.triggers:
            trigger.set_deployment_id(live.id)
            client.create_automation(trigger.as_automation())
    ids = _merge_schedules(client, live, last["schedules"], schedules)
    record = {"format_version": FORMAT_VERSION, "settings": now, "schedules": ids}
    schema = parameter_schema(FLOWS[deployment.job].flow()).model_dump_for_openapi()
    pool_name, queue = settings["work_pool"] if for_workers else (None, None)
    update = DeploymentUpdate(
        **{key: settings[key] for key in ("description", "version", "paused")},
        **({} if settings["limit"] == was["limit"] else {"concurrency_limit": settings["limit"]}),
        concurrency_options=group(settings, "concurrency") or None,
        parameters=_given(group(settings, "parameters")),
        tags=list(group(settings, "tags")),
        entrypoint=wanted.entrypoint,
        work_pool_name=pool_name,
        work_queue_name=queue,
        job_variables=group(settings, "job_variables"),
        pull_steps=(deployment.pull or []) if for_workers else None,
        # Prefect's own schema lets a misspelt name through, and the run then crashes.
        parameter_openapi_schema=schema | {"additionalProperties": False, LAST_SERVED: record},
    )
    client.update_deployment(live.id, update)
    kept = [key for key in now if settings.get(key) != now[key]]
    if ids.keys() - {str(each.id) for each in client.read_deployment_schedules(live.id)}:
        kept.append("schedules")
    return Registered(live.id, kept, deployment.name)


def _first_record(
    client: SyncPrefectClient, live: DeploymentResponse, now: Settings, schedules: list[Settings]
) -> dict[str, Any]:
    """Stand in for a missing record of the file. Whatever differs is taken to be the UI's."""
    for each in live.schedules:
        # The form of release 0.1.0 stored a null over every optional parameter.
        named = {key for schedule in schedules for key in group(schedule, "parameters")}
        meant = {k: v for k, v in each.parameters.items() if v is not None or k in named}
        if meant != each.parameters:
            client.update_deployment_schedule(live.id, each.id, parameters=meant)
    ids = paired({str(each.id): _live_settings(each) for each in live.schedules}, schedules)
    return {
        "format_version": FORMAT_VERSION,
        "settings": now,
        "schedules": {ids.get(at, f"deleted-{at}"): each for at, each in enumerate(schedules)},
    }


def _merge_schedules(
    client: SyncPrefectClient,
    deployment: DeploymentResponse,
    last: dict[str, Settings],
    now: list[Settings],
) -> dict[str, Settings]:
    """Apply the file's schedules, and give them by id. Those added in the UI are not touched."""
    live = {str(each.id): each for each in deployment.schedules}
    ids = paired(last, now)
    for removed in (last.keys() - ids.values()) & live.keys():
        client.delete_deployment_schedule(deployment.id, live.pop(removed).id)
    record: dict[str, Settings] = {}
    for place, schedule in enumerate(now):
        key = ids.get(place, "")
        if schedule != last.get(key):
            # A start that was cut short may have created it already.
            twins = (k for k in live if k not in last | record and _is_twin(live[k], schedule))
            if found := live.get(key) or live.get(next(twins, "")):
                settings = merged(last.get(key, {}), schedule, _live_settings(found))
                new = _schedule(settings)
                client.update_deployment_schedule(
                    deployment.id,
                    found.id,
                    active=new.active,
                    schedule=new.schedule,
                    parameters=new.parameters,
                    slug=new.slug,
                )
            else:
                (found,) = client.create_deployment_schedules(deployment.id, [_schedule(schedule)])
            key = str(found.id)
        record[key] = schedule
    return record


def _is_twin(live: DeploymentSchedule, schedule: Settings) -> bool:
    settings = _live_settings(live)
    if schedule["slug"]:
        return bool(settings["slug"] == schedule["slug"])
    return all(settings.get(key) == value for key, value in schedule.items() if value is not None)


def _given(parameters: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in parameters.items() if value is not None}


def _settings(deployment: Any, limit: int | None) -> Settings:
    """The settings of a deployment that is to be sent to the server, or was read from it."""
    fields = {"description", "version", "paused", "parameters", "tags", "concurrency_options"}
    parts = deployment.model_dump(mode="json", include=fields)
    options = _given(parts.pop("concurrency_options") or {})
    return flattened(**parts, limit=limit) | {f"concurrency.{k}": v for k, v in options.items()}


def _worker_settings(
    pool: str | None, queue: str | None, variables: dict[str, Any] | None
) -> Settings:
    """A queue belongs to its pool, so the two are one setting."""
    named = {f"job_variables.{name}": value for name, value in (variables or {}).items()}
    return named | {"work_pool": [pool, queue or "default"]}


def _settings_of(schedule: Schedule) -> Settings:
    parts = schedule.model_dump(mode="json")
    return flattened(rule=_given({name: parts.pop(name) for name in RULES}), **parts)


def _live_settings(live: DeploymentSchedule) -> Settings:
    own = live.model_dump(include={"active", "slug", "parameters"})
    return _settings_of(Schedule(**live.schedule.model_dump(mode="json"), **own))


def _schedule(settings: Settings) -> DeploymentScheduleCreate:
    (name,) = settings["rule"]
    parts = _given({key: settings.get(key) for key in _KINDS[name].model_fields})
    return DeploymentScheduleCreate(
        schedule=_KINDS[name](**parts | settings["rule"]),
        active=settings["active"],
        slug=settings["slug"],
        parameters=group(settings, "parameters"),
    )
