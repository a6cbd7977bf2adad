"""Write recipe-reference.md from the docstrings and fields of the recipe's models and ops.

python docs/recipe_reference.py
"""

import inspect
import textwrap
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from shardmill import Recipe
from shardmill.cli.job import types_in
from shardmill.recipe.model import Feature
from shardmill.recipe.op import OPS

PAGE = Path(__file__).with_name("recipe-reference.md")
INTRODUCTION = """\
# Recipe keys and ops

<!-- recipe_reference.py writes this page from the docstrings. -->

[Recipes](recipes.md) shows these at work. A duration is a number and one of `ms`, `s`, `m`, `h`,
`d` or `w`."""
FIRST_KEYS = ["features", "history", "window", "label"]


def current_page() -> str:
    fields = Recipe.model_fields | {
        name: Feature.model_fields[name] for name in ("history", "window")
    }
    keys = [*FIRST_KEYS, *(key for key in fields if key not in [*FIRST_KEYS, "version", "name"])]
    parts = [INTRODUCTION, "## Keys"]
    for key in keys:
        parts += [f"### {key}", fields[key].description or describe(model_in(fields[key]))]
    parts.append("## Ops")
    for name in sorted(OPS.built_in):
        parts += [f"### Op `{name}`", describe(OPS.find(name))]
    return "\n\n".join(parts) + "\n"


def describe(model: type[BaseModel]) -> str:
    """A model's docstring, and then its settings."""
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    parts = [inspect.cleandoc(model.__doc__ or "")]
    if fields and all(field.description for field in fields.values()):
        lines = (f"- {setting(name, field)}: {field.description}" for name, field in fields.items())
        parts.append("\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines))
    elif fields:
        listed = ", ".join(setting(name, field) for name, field in fields.items())
        parts.append(textwrap.fill(f"Settings: {listed}.", 100))
    return "\n\n".join(parts)


def setting(name: str, field: FieldInfo) -> str:
    """A setting's name, with its default and its other choices."""
    default = None if field.is_required() else field.default
    literals = (each for each in types_in(field.annotation) if get_origin(each) is Literal)
    others = [choice for each in literals for choice in get_args(each) if isinstance(choice, str)]
    if isinstance(default, tuple) and default:
        default, others = f"[{', '.join(default)}]", []
    parts = [f"default {spelt(default)}"] if isinstance(default, str | int | float) else []
    if listed := ", ".join(spelt(choice) for choice in others if choice != default):
        parts.append(f"or {listed}" if parts else listed)
    return f"`{name}` ({', '.join(parts)})" if parts else f"`{name}`"


def spelt(value: str | float) -> str:
    """A value as a recipe writes it."""
    if isinstance(value, bool):
        return f"`{str(value).lower()}`"
    return "a space" if value == " " else f"`{value}`"


def model_in(field: FieldInfo) -> type[BaseModel]:
    kinds = filter(inspect.isclass, types_in(field.annotation))
    return next(kind for kind in kinds if issubclass(kind, BaseModel))


if __name__ == "__main__":
    PAGE.write_text(current_page())
