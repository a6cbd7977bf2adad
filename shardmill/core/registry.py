"""Plugins by name: our own, and those of other packages' entry points."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pkgutil import resolve_name
from typing import Any

from shardmill.errors import BadInput, nearest_name


@dataclass(frozen=True)
class Registry:
    """The plugins of one kind, which other packages add to by an entry point in `group`."""

    kind: str
    group: str
    # Where our own are listed, as "module:name".
    listing: str

    @property
    def built_in(self) -> Mapping[str, str]:
        """Where each of our own is, as "module:name"."""
        listed: Mapping[str, str] = _resolved(self.listing)
        return listed

    @property
    def installed(self) -> metadata.EntryPoints:
        """The entry points of other packages."""
        return _entry_points(tuple(sys.path)).select(group=self.group)

    def names(self) -> list[str]:
        """Every name that `find` takes."""
        return sorted({*self.built_in, *self.installed.names})

    def checked(self, name: str) -> str:
        """The name, if it is known. Letter case matters only for a plugin's."""
        if name not in self.installed.names and name.lower() in self.built_in:
            return name.lower()
        if name not in self.names():
            raise BadInput(f"unknown {self.kind} {name!r}. {nearest_name(name, self.names())}")
        return name

    def find(self, name: str) -> Any:
        """The class with a name. Another package's wins, so a new one of ours breaks no program."""
        is_surely_ours = name in self.built_in and not _entry_points(tuple(sys.path))
        if is_surely_ours or (name := self.checked(name)) not in self.installed.names:
            module, _, attribute = self.built_in[name].partition(":")
            return getattr(_resolved(module), attribute)
        try:
            return self.installed[name].load()
        except (ImportError, AttributeError) as error:
            raise BadInput(
                f"The {self.kind} {name!r} cannot be loaded ({error}). Mend or remove its package."
            ) from None


_resolved = cache(resolve_name)


@cache
def _entry_points(search_path: tuple[str, ...]) -> metadata.EntryPoints:
    """Cached for each `sys.path`, because listing them reads every package's metadata."""
    every = (entry for package in metadata.distributions() for entry in package.entry_points)
    return metadata.EntryPoints(entry for entry in every if entry.group.startswith("shardmill."))
