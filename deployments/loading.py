"""Prefect's deployment YAML, checked before anything runs. Reading it needs no Prefect."""

import json
import re
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from shardmill.core.base import Model, mistake_at, mistakes
from shardmill.core.names import Texts
from shardmill.core.yaml_file import read_yaml
from shardmill.errors import BadInput, nearest_name, readable
from shardmill.options import FLOWS
from shardmill.options.locations import DEPLOYED
from shardmill.storage import store

SHIPPED = Path(__file__).parent
_TEMPLATE = re.compile(r"\{\{\s*[\w.$\[\]-]+\s*\}\}")
_STEPS = ("build", "push", "pull")
_JOB_OF = {job.entrypoint: name for name, job in FLOWS.items()}


class Schedule(Model):
    """When a deployment runs by itself."""

    cron: str | None = None
    interval: timedelta | None = None
    rrule: str | None = None
    timezone: str | None = None
    anchor_date: str | None = None
    day_or: bool | None = None
    active: bool = True
    slug: str | None = None
    parameters: dict[str, Any] = {}

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if [self.cron, self.interval, self.rrule].count(None) != 2:
            raise ValueError("give exactly one of `cron`, `interval` and `rrule`")
        return self


class ConcurrencyLimit(Model):
    """How many runs of a deployment may work at once, and what becomes of more."""

    limit: PositiveInt
    collision_strategy: Literal["ENQUEUE", "CANCEL_NEW"] = "ENQUEUE"
    grace_period_seconds: int | None = None


class WorkPool(Model):
    """Which workers run a deployment, and with what settings."""

    name: str | None = None
    work_queue_name: str | None = None
    job_variables: dict[str, Any] | None = None


class Deployment(Model):
    """One entry of a deployment file."""

    name: str
    entrypoint: str
    description: str | None = None
    version: str | float | None = None
    tags: Texts = ()
    paused: bool = False
    parameters: dict[str, Any] = {}
    schedule: Schedule | None = None
    schedules: tuple[Schedule, ...] = ()
    concurrency_limit: ConcurrencyLimit | None = None
    triggers: tuple[dict[str, Any], ...] = ()
    # These are for workers. `serve` passes over them.
    work_pool: WorkPool | None = None
    build: Any = None
    push: Any = None
    pull: Any = None
    enforce_parameter_schema: Any = None

    @field_validator("entrypoint")
    @classmethod
    def _is_ours(cls, entrypoint: str) -> str:
        """Admit only our flows, since any other entry point would be code to run."""
        if (dotted := entrypoint.replace(":", ".")) not in _JOB_OF:
            raise ValueError(f"not one of shardmill's flows. {nearest_name(dotted, _JOB_OF)}")
        return dotted

    @field_validator("concurrency_limit", mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return {"limit": given} if isinstance(given, int) else given

    @model_validator(mode="after")
    def _has_valid_parameters(self) -> Self:
        for added in ({}, *(schedule.parameters for schedule in self.all_schedules)):
            for name, value in (self.parameters | added).items():
                if (text := json.dumps(value, ensure_ascii=False, default=str)) != readable(text):
                    message = "Prefect stores no name that is not UTF-8. Name its folder"
                    raise mistake_at(("parameters", name), message)
                if _TEMPLATE.search(text):
                    message = "shardmill does not fill in Prefect's templates. Write the value"
                    raise mistake_at(("parameters", name), message)
            try:
                FLOWS[self.job].options().model_validate(self.parameters | added, context=DEPLOYED)
            except ValidationError as error:
                # What is left out can be given when a run is started.
                kinds = (detail["type"] for detail in error.errors())
                for kind, (place, message) in zip(kinds, mistakes(error), strict=True):
                    if kind != "missing":
                        raise mistake_at(("parameters", *place), message) from None
        return self

    @property
    def job(self) -> str:
        return _JOB_OF[self.entrypoint]

    @property
    def all_schedules(self) -> list[Schedule]:
        return [*filter(None, [self.schedule]), *self.schedules]


class _File(Model):
    deployments: tuple[Deployment, ...] = Field(min_length=1)

    @model_validator(mode="before")
    @classmethod
    def _only_deployments(cls, given: Any) -> Any:
        """Give each deployment the file's steps, and pass over keys such as `definitions`."""
        if not isinstance(given, dict):
            return given
        if not isinstance(listed := given.get("deployments"), list):
            return {key: given[key] for key in given.keys() & {"deployments"}}
        steps = {key: given[key] for key in _STEPS if given.get(key)}
        return {"deployments": [steps | d if isinstance(d, dict) else d for d in listed]}


def load_deployments(file: str | None = None) -> list[Deployment]:
    """Load the deployments of one file, or all that ship with shardmill."""
    uris = [store.absolute(file)] if file else sorted(map(str, SHIPPED.glob("*.yaml")))
    found = [each for uri in uris for each in read_yaml(uri).validate(_File).deployments]
    names = [f"{each.job}/{each.name}" for each in found]
    for repeated in {name for name in names if names.count(name) > 1}:
        raise BadInput(f"{file} has two deployments named {repeated}. Rename one.")
    return found


def find_deployment(name: str, file: str | None) -> Deployment:
    """Find a deployment by its name, or as Prefect spells it: flow/name."""
    deployments = load_deployments(file)
    found = [each for each in deployments if name in (each.name, f"{each.job}/{each.name}")]
    if len(found) > 1:
        raise BadInput(f"Several flows have a deployment {name!r}. Write {found[0].job}/{name}.")
    if not found:
        hint = nearest_name(name, (each.name for each in deployments))
        raise BadInput(f"No deployment {name!r} in {file or 'the shipped files'}. {hint}")
    return found[0]
