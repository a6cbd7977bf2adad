"""Ops and formats by name: ours first, then those of other packages' entry points."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pkgutil import resolve_name
from typing import Any

from shardmill.core.errors import BadInput, nearest_name


@dataclass(frozen=True)
class Registry:
    kind: str
    group: str
    # Where our own are listed, as "module:name".
    listing: str

    @property
    def built_in(self) -> Mapping[str, str]:
        listed: Mapping[str, str] = resolve_name(self.listing)
        return listed

    def names(self) -> list[str]:
        return sorted({*self.built_in, *metadata.entry_points(group=self.group).names})

    def checked(self, name: str) -> str:
        """The name, if it is known. Letter case matters only for a plugin's."""
        if name.lower() in self.built_in:
            return name.lower()
        if name not in self.names():
            raise BadInput(f"unknown {self.kind} {name!r}. {nearest_name(name, self.names())}")
        return name

    def find(self, name: str) -> Any:
        if (name := self.checked(name)) in self.built_in:
            return resolve_name(self.built_in[name])
        return metadata.entry_points(group=self.group)[name].load()


def outside_source(plugin: type) -> str:
    """The source of another package's plugin, so that editing it invalidates the cache."""
    path = getattr(sys.modules.get(plugin.__module__), "__file__", None)
    if plugin.__module__.startswith("shardmill.") or not path:
        return ""
    with open(path, "rb") as file:
        return file.read().hex()
