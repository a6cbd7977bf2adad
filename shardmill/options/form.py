"""A job's options as the parameters of its flow, and as the fields of Prefect's form."""

import re
from inspect import Parameter, Signature
from typing import Annotated, Any, get_args

from pydantic import Field, GetPydanticSchema

from shardmill.options.base import COMMON, JobOptions
from shardmill.storage.urls import SECRET_ADVICE, SECRET_PATTERN

PATH_RULE = "A path must be absolute, start with ~, or be a URL."
_SECRET = {"type": "string", "pattern": SECRET_PATTERN}
# The server checks parameters before it stores them, and quotes this part when it refuses one.
_NO_SECRET: dict[str, Any] = {
    "not": {
        "description": SECRET_ADVICE,
        "anyOf": [_SECRET, {"type": "array", "contains": _SECRET}],
    }
}
_CHOICE_NAMES = {True: "yes", False: "no", ".": "point", ",": "comma", " ": "space"}


def flow_signature(options: type[JobOptions]) -> Signature:
    """The input and `out`, by position or name, then every other option by name."""
    parameters = []
    headings = {name: heading for heading, names in options.grouped().items() for name in names}
    for place, (name, heading) in enumerate(headings.items()):
        field = options.model_fields[name]
        rule = f" {PATH_RULE}" if name in options.paths else ""
        # Prefect's form has no sections, so a field's title names its group.
        title = name if heading == COMMON else f"{heading.capitalize()} › {name}"
        extra: dict[str, Any] = {"title": title} | (_NO_SECRET if rule else {})
        described = Field(description=f"{field.description}{rule}", json_schema_extra=extra)
        parameters.append(
            Parameter(
                name,
                Parameter.POSITIONAL_OR_KEYWORD if place < 2 else Parameter.KEYWORD_ONLY,
                default=Parameter.empty if field.is_required() else field.get_default(),
                annotation=Annotated[field.annotation, *field.metadata, described],
            )
        )
    return Signature(parameters)


def form_signature(options: type[JobOptions]) -> Signature:
    """The flow's signature, but an option that defaults to None is a field that starts empty.

    Prefect's form draws `str | None = None` as two tabs, and the None tab stores its null as soon
    as it is drawn. In a schedule, that null would override the deployment's own value.
    """
    signature = flow_signature(options)
    plain = GetPydanticSchema(get_pydantic_json_schema=lambda core, build: _plain(build(core)))
    return signature.replace(
        parameters=[
            each.replace(
                default=Field(),
                annotation=Annotated[each.annotation, plain, Field(default_factory=lambda: None)],
            )
            if each.default is None
            else each
            for each in signature.parameters.values()
        ]
    )


def _plain(nullable: dict[str, Any]) -> dict[str, Any]:
    """The server admits null for a bare type with no default, but not for a list of choices."""
    schema: dict[str, Any] = nullable["anyOf"][0]
    choices = [True, False] if schema["type"] == "boolean" else schema.get("enum")
    if not choices:
        return schema
    names = [_CHOICE_NAMES.get(choice, choice) for choice in choices]
    chosen = schema | {"title": "choose", "enum": choices, "x-enum-varnames": names}
    return {"anyOf": [chosen, {"title": "default", "type": "null"}]}


def in_form_terms(text: str, options: type[JobOptions]) -> str:
    """Reword the flags in a message as fields: --on-bad-row skip becomes `on_bad_row: skip`."""

    def reword(flag: re.Match[str]) -> str:
        name, next_word = flag[1].replace("-", "_"), flag[2] or ""
        if name not in options.model_fields:
            return flag[0]
        if next_word.strip() in get_args(options.model_fields[name].annotation):
            return f"`{name}:{next_word}`"
        return f"`{name}`{next_word}"

    return re.sub(r"(?<!\S)--([a-z][a-z0-9-]*)( [a-z]+)?", reword, text)
