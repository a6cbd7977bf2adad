"""The version of the code that a task runs: a digest of its module and of all that it imports."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path

from shardmill.core.identity import digest
from shardmill.engine.registry import OPS, READERS, WRITERS

# Plugins are found by name, not imported: code that uses a contract may run any that fulfil it.
_CONTRACTS = {"shardmill.engine.op": [OPS], "shardmill.engine.format": [READERS, WRITERS]}
# Ten times as fast as parsing, and a false match only adds a module.
_IMPORT = re.compile(r"^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([^)]*\)|.*)", re.MULTILINE)


@cache
def code_version(module: str) -> str:
    """A digest that changes with any code that a module can reach, except installed libraries."""
    sources: dict[str, str] = {}
    packages, waiting = {"shardmill", module.partition(".")[0]}, [module]
    while waiting:
        name = waiting.pop()
        # The top package imports the whole public library, but only for type checkers.
        if name in sources or name == "shardmill" or not (path := _source_file(name)):
            continue
        is_installed = any(part.endswith("-packages") for part in path.parts)
        if is_installed and name.partition(".")[0] not in packages:
            continue
        sources[name] = path.read_text("utf-8", errors="replace")
        parent = name.rpartition(".")[0]
        waiting += [parent, *_imports(sources[name], name if path.stem == "__init__" else parent)]
        for registry in _CONTRACTS.get(name, ()):
            waiting += [target.partition(":")[0] for target in registry.built_in.values()]
            for entry in registry.installed:
                waiting.append(entry.module)
                packages |= {entry.module.partition(".")[0]}
                files = entry.dist.files if entry.dist else None
                packages |= {file.parts[0].removesuffix(".py") for file in files or ()}
    return digest(sorted(sources.items()))


def _imports(source: str, package: str) -> Iterator[str]:
    """The names that a module imports. Not all of them are modules."""
    for dots, origin, names in _IMPORT.findall(source):
        base = [package.rsplit(".", len(dots) - 1)[0]] if dots else []
        for name in ["", *re.findall(r"[\w.]+", re.sub(r"#.*| as \w+", "", names))]:
            yield ".".join(filter(None, [*base, origin, name]))


def _source_file(name: str) -> Path | None:
    spec = _spec(name)
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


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
