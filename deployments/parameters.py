"""A deployment's parameters, spelt as Prefect's server wants them."""

from typing import Annotated, Any

from prefect.utilities.schema_tools import validate
from pydantic import TypeAdapter

from shardmill.deployments.loading import Deployment
from shardmill.options import FLOWS
from shardmill.options.locations import DEPLOYED


def with_declared_types(deployment: Deployment) -> Deployment:
    """Convert what we admit and the server would refuse, such as `keep: 30` for `keep: "30"`."""
    job = FLOWS[deployment.job]
    options, schema = job.options(), job.flow().parameters.model_dump_for_openapi()

    def declared(name: str, value: Any) -> Any:
        if value is None or not validate({name: value}, schema, ignore_required=True):
            return value
        if value == "":
            return None
        field = options.model_fields[name]
        kind: Any = Annotated[field.annotation, field]
        adapter = TypeAdapter[Any](kind, config=options.model_config)
        return adapter.dump_python(adapter.validate_python(value, context=DEPLOYED), mode="json")

    def converted(parameters: dict[str, Any]) -> dict[str, Any]:
        return {"parameters": {name: declared(name, value) for name, value in parameters.items()}}

    schedules = tuple(
        s.model_copy(update=converted(s.parameters)) for s in deployment.all_schedules
    )
    return deployment.model_copy(
        update=converted(deployment.parameters) | {"schedule": None, "schedules": schedules}
    )
