"""The base of every settings and record type, and how their mistakes are worded."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from shardmill.errors import BadInput, nearest_name, readable


class Model(BaseModel):
    """Frozen plain data. An unknown key is refused, with the nearest valid one."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        names = cls.model_fields
        for key in given:
            if key not in names and key not in (spelt := [f.alias or n for n, f in names.items()]):
                hint = nearest_name(str(key), spelt)
                raise mistake_at((key,), f"unknown name {key!r}. {hint}")
        return given

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """Load a pickle. One of an earlier release gets the defaults of the fields added since."""
        stored = state["__dict__"]
        values = {
            name: stored[name] if name in stored else field.get_default(call_default_factory=True)
            for name, field in type(self).model_fields.items()
        }
        super().__setstate__(state | {"__dict__": values | stored})


def mistake_at(place: tuple[str | int, ...], message: str) -> PydanticCustomError:
    """An error for a validator to raise about something inside the value that it checks."""
    context = {"message": readable(message), "place": place}
    return PydanticCustomError("mistake", "{message}", context)


def mistakes(error: ValidationError) -> list[tuple[tuple[str | int, ...], str]]:
    """Each mistake's place and a sentence about it."""
    found = []
    for detail in error.errors(include_url=False):
        context = detail.get("ctx", {})
        message = detail["msg"].removeprefix("Value error, ")
        if detail["type"] == "literal_error":
            choices = context["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            message += f". {nearest_name(str(detail['input']), choices)}"
        if detail["type"] == "model_type":
            message = "expected names with their values, as in `name: value`"
        found.append(((*detail["loc"], *context.get("place", ())), message))
    return found


def describe_place(place: tuple[str | int, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(
        "."
    )


def explain(error: ValidationError) -> str:
    return "\n".join(
        f"{describe_place(place)}: {message}" if place else message
        for place, message in mistakes(error)
    )


def require_readable(uri: str, version: object, newest: int) -> None:
    """Refuse a stored file that a later release wrote, before its fields are misread."""
    if not isinstance(version, int):
        raise BadInput(f"{uri} has no format version, so shardmill did not write it.")
    if version > newest:
        raise BadInput(
            f"{uri} has format version {version}; this release reads up to {newest}. "
            "Upgrade shardmill."
        )
