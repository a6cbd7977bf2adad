"""A job's command, whose flags are the fields of its options."""

import argparse
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from shardmill.cli.launch import launch
from shardmill.cli.launch import render as render
from shardmill.core.base import mistakes
from shardmill.core.inputs import require_present
from shardmill.errors import BadInput
from shardmill.options import FLOWS
from shardmill.options.locations import DEMO
from shardmill.storage import store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options = FLOWS[parser.get_default("command")].options()
    parser.description = options.__doc__
    fields, positional = options.model_fields, options.positional
    required = [name for name in options.in_order()[1:] if fields[name].is_required()]
    flags = "".join(f"{_flag(name)} {name.upper()} " for name in required)
    parser.usage = f"%(prog)s {_metavar(positional)} {flags}[options]"
    for heading, names in options.grouped().items():
        group = parser.add_argument_group(heading)
        for name in names:
            spelling = name if name == positional else _flag(name)
            group.add_argument(spelling, **_settings(name, fields[name], name == positional))
    implied = ", ".join(f"{name}={value}" for name, value in options.script_parameters.items())
    script = parser.add_argument_group(
        "the pandas script's flags", implied and f"Either implies {implied}."
    )
    for flag, name in options.script_flags.items():
        script.add_argument(f"--{flag}", metavar=_metavar(name))


def run(args: argparse.Namespace) -> dict[str, Any]:
    options = FLOWS[args.command].options()
    given = {name: value for name, value in vars(args).items() if name in options.model_fields}
    script = {name: getattr(args, flag) for flag, name in options.script_flags.items()}
    if any(script.values()):
        given = script | options.script_parameters | given
    try:
        valid = options.model_validate(given)
    except ValidationError as error:
        names = {options.positional: _metavar(options.positional)}
        lines = (
            f"{names.get(str(place[0])) or _flag(str(place[0]))}: {message}" if place else message
            for place, message in mistakes(error)
        )
        raise BadInput("\n".join(lines)) from None
    for location in getattr(valid, "inputs", ()):
        if store.is_local(location) and not DEMO.fullmatch(location):
            require_present(location)
    return launch(args.command, given)


def _settings(name: str, field: FieldInfo, is_positional: bool) -> dict[str, Any]:
    """How argparse takes and describes one field."""
    types = list(types_in(field.annotation))
    choices = [
        str(item) for kind in types if get_origin(kind) is Literal for item in get_args(kind)
    ]
    is_list = any(get_origin(kind) in (list, tuple) for kind in types)
    text = field.description or ""
    if not field.is_required() and field.default not in (None, [], (), "") and bool not in types:
        text += f" Default: {field.default}."
    settings: dict[str, Any] = {"default": argparse.SUPPRESS, "help": text.replace("%", "%%")}
    if is_positional:
        settings |= {"nargs": "*" if is_list else "?", "metavar": _metavar(name)}
    elif bool in types:
        is_switch = field.default is False
        settings["action"] = "store_true" if is_switch else argparse.BooleanOptionalAction
    else:
        settings["metavar"] = "|".join(choices) or ("N" if int in types or float in types else None)
        if is_list:
            settings |= {"nargs": "+", "action": "extend"}
    return settings


def _metavar(name: str) -> str:
    return name.upper().removesuffix("S")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def types_in(annotation: Any) -> Iterator[Any]:
    """An annotation and all that it is made of."""
    if isinstance(annotation, type) or get_origin(annotation):
        yield annotation if get_origin(annotation) in (None, Literal, list, tuple) else None
    if get_origin(annotation) is not Literal:
        for part in get_args(annotation):
            yield from types_in(part)
