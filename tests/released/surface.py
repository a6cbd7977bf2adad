"""The public surface, a line for each thing that a program may rely on.

    python -m tests.released.surface

adds new lines to surface.txt. It removes none, because a release's lines must hold for ever.
"""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import shardmill
from shardmill.cli.main import COMMANDS, parser_of
from shardmill.deployments.loading import load_deployments
from shardmill.engine.format import WRITERS
from shardmill.engine.registry import OPS
from shardmill.options import FLOWS
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes

PINNED = Path(__file__).with_name("surface.txt")
# By the paths that the first release gave them.
CLASSES = [
    *(
        f"shardmill.plugins.ops.base.{name}"
        for name in ("Op", "FittedOp", "Statistic", "Collector", "State", "Context")
    ),
    "shardmill.plugins.formats.base.Writer",
    "shardmill.core.summary.Summary",
]


def surface():
    for name in shardmill.__all__:
        yield from _lines_of(name, getattr(shardmill, name))
    for path in CLASSES:
        yield from _lines_of(path, resolve_name(path))
    for module in ("shardmill.ops", "shardmill.formats", "shardmill.testing"):
        for name, value in vars(resolve_name(module)).items():
            if name.startswith("_") or inspect.ismodule(value):
                continue
            yield from _lines_of(f"{module}.{name}", value)
    for command in COMMANDS:
        for action in parser_of(command)._actions:
            yield from (
                f"shardmill {command} {flag}" for flag in action.option_strings or [action.dest]
            )
    for job in FLOWS.values():
        yield from _parameters(job.entrypoint, job.flow().fn)
    yield from (f"deployment {each.job}/{each.name}" for each in load_deployments())
    yield from (f"recipe {name}" for name in built_in_recipes())
    yield from (f"format {name}" for name in WRITERS.built_in)
    for name in OPS.built_in:
        yield from (
            f"op {name} {setting}".strip() for setting in ("", *OPS.find(name).model_fields)
        )
    for part, schema in shardmill.Recipe.model_json_schema()["$defs"].items():
        yield from (f"recipe key {part}.{key}" for key in schema.get("properties", ()))


def _lines_of(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    if not inspect.isclass(value):
        return
    yield from (f"{name}.{field}" for field in getattr(value, "model_fields", ()))
    for kind in value.__mro__:
        for member, found in vars(kind).items() if kind.__module__.startswith("shardmill") else ():
            if member == "__init__" or not member.startswith(("_", "model_")):
                yield f"{name}.{member}"
                if inspect.isfunction(found := getattr(found, "__func__", found)):
                    yield from _parameters(f"{name}.{member}", found)


def _parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = "" if each.kind is each.KEYWORD_ONLY else f"{place}: "
        default = "" if each.default is each.empty else f"={each.default!r}"
        if each.name not in ("self", "cls"):
            yield f"{name}({position}{each.name}{default})"


if __name__ == "__main__":
    PINNED.touch()
    PINNED.write_text("\n".join(sorted({*PINNED.read_text().splitlines(), *surface()})) + "\n")
