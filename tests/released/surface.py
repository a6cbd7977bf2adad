"""The public surface: a line for each thing that the manual shows, and so a program may rely on.

    python -m tests.released.surface

adds new lines to surface.txt. Remove one only together with an upgrade step in the changelog.
"""

import inspect
import re
from pathlib import Path
from pkgutil import resolve_name

import shardmill
from shardmill.cli.main import COMMANDS, parser_of
from shardmill.core.registries import OPS, WRITERS
from shardmill.deployments.loading import load_deployments
from shardmill.options import FLOWS
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes

PINNED = Path(__file__).with_name("surface.txt")
DOCS = Path(__file__).parents[2] / "docs"
FOR_CONTRIBUTORS = {"architecture.md", "contributing.md"}


def surface():
    yield from _library()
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


def _library():
    """What the API reference lists. Of the modules for plugins, only what their guide names."""
    in_manual = _code_words(p for p in DOCS.glob("*.md") if p.name not in FOR_CONTRIBUTORS)
    in_guide = _code_words([DOCS / "plugins.md"])
    reference = (DOCS / "api.md").read_text()
    for path, options in re.findall(r"^::: (\S+)\n((?: .*\n)*)", reference, re.M):
        if inspect.ismodule(value := resolve_name(path)):
            for name, member in vars(value).items():
                if name in in_guide and not inspect.ismodule(member):
                    yield from _lines_of(f"{path}.{name}", member, in_guide)
        elif listed := re.search(r"members: \[(.*)\]", options):
            yield from _lines_of(path.removeprefix("shardmill."), value, listed[1].split(", "))
        else:
            name = path.removeprefix("shardmill.") if path.count(".") == 1 else path
            hidden = {"__init__"} if "merge_init_into_class: false" in options else set()
            yield from _lines_of(name, value, (in_manual | _with_docstrings(value)) - hidden)


def _code_words(pages):
    code = (re.findall(r"```.*?```|`[^`]+`", page.read_text(), re.S) for page in pages)
    return {word for blocks in code for block in blocks for word in re.findall(r"\w+", block)}


def _with_docstrings(kind):
    members = vars(kind).items() if inspect.isclass(kind) else ()
    return {name for name, member in members if inspect.getdoc(member)} | {"__init__"}


def _lines_of(name, value, shown):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    if not inspect.isclass(value):
        return
    yield from (f"{name}.{field}" for field in getattr(value, "model_fields", ()) if field in shown)
    for kind in value.__mro__:
        for member, found in vars(kind).items() if kind.__module__.startswith("shardmill") else ():
            is_public = member in ("__init__", "__call__") or not member.startswith(("_", "model_"))
            if is_public and member in shown:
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
