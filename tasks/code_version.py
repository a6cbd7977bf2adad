"""The version of the code that a task runs: a digest of its module and of all that it imports."""

import re
import sys
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from shardmill.core.identity import digest
from shardmill.core.registries import OPS, READERS, WRITERS

# Plugins are found by name, not imported: code that uses a contract may run any that fulfil it.
_CONTRACTS = {"shardmill.recipe.op": [OPS], "shardmill.tables.format": [READERS, WRITERS]}
# Faster than parsing, and a false match only adds a module.
_IMPORT = re.compile(r"\n[ \t]*+(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|.*)")


@cache
def code_version(module: str) -> str:
    """A digest that changes with any code that a module can reach, except installed libraries."""
    sources: dict[str, str] = {}
    packages, waiting = {"shardmill", module.partition(".")[0]}, [module]
    while waiting:
        name = waiting.pop()
        # The top package imports the whole public library, but only for type checkers.
        if name in sources or name == "shardmill" or not (origin := _source_file(name)):
            continue
        if "-packages/" in origin and name.partition(".")[0] not in packages:
            continue
        sources[name], imported = _read(name, origin)
        waiting += imported
        for registry in _CONTRACTS.get(name, ()):
            waiting += [target.partition(":")[0] for target in registry.built_in.values()]
            for entry in registry.installed:
                waiting.append(entry.module)
                packages |= {entry.module.partition(".")[0]}
                files = entry.dist.files if entry.dist else None
                packages |= {file.parts[0].removesuffix(".py") for file in files or ()}
    return digest(sorted(sources.items()))


@cache
def _read(module: str, origin: str) -> tuple[str, list[str]]:
    """A module's digest, and the names that it imports. Not all of those are modules."""
    source = Path(origin).read_text("utf-8", errors="replace")
    imported = [parent := module.rpartition(".")[0]]
    package = module if origin.endswith("__init__.py") else parent
    for dots, target, names in _IMPORT.findall(f"\n{source}"):
        base = [package.rsplit(".", len(dots) - 1)[0]] if dots else []
        for name in ["", *re.findall(r"[\w.]+", re.sub(r"#.*| as \w+", "", names))]:
            imported.append(".".join(filter(None, [*base, target, name])))
    return digest(source), imported


def _source_file(name: str) -> str | None:
    origin = getattr(_spec(name), "origin", None) or ""
    return origin if origin.endswith(".py") else None


@cache
def _spec(name: str) -> ModuleSpec | None:
    """Where a module is, found without running it or its packages."""
    parent, _, last = name.rpartition(".")
    if not last.isidentifier() or name in sys.stdlib_module_names or name == "__main__":
        return None
    if name == last:
        return find_spec(name)
    folders = getattr(_spec(parent), "submodule_search_locations", None)
    return PathFinder.find_spec(last, list(folders)) if folders else None
