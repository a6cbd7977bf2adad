"""Inputs that are not plain files: demo data and objects in memory."""

import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, TypeVar

from shardmill.core.home import home
from shardmill.core.manifest import checksum_of
from shardmill.core.workspace import Workspace
from shardmill.errors import BadInput
from shardmill.options.base import JobOptions
from shardmill.options.locations import DEMO
from shardmill.storage import store

Options = TypeVar("Options", bound=JobOptions)


def with_demo_data(job: str, options: Options) -> Options:
    """Replace each input `demo:ROWS` by generated data, which is kept for the next run."""

    def resolved(location: str) -> str:
        if not (demo := DEMO.fullmatch(location)):
            return location
        folder = home() / "demo" / f"{job}-{demo[1]}"
        pointer = folder / ".path"
        if not pointer.exists():
            folder.mkdir(parents=True, exist_ok=True)
            path = resolve_name(options.demo_data)(str(folder), int(demo[1]))
            _mark_complete(*folder.rglob("*"))
            store.write_bytes(str(pointer), os.path.relpath(path, folder).encode())
        return store.absolute(folder / pointer.read_text())

    if not hasattr(options, "demo_data"):
        return options
    given = getattr(options, options.positional)
    inputs = resolved(given) if isinstance(given, str) else list(map(resolved, given))
    return options.model_copy(update={options.positional: inputs})


def saver_of(parameter: Any) -> Callable[[Any, Workspace], str] | None:
    """What makes a file of a parameter that is an object, for a run to store and to cache on."""
    if hasattr(parameter, "to_parquet") or hasattr(parameter, "__arrow_c_stream__"):
        return _saved_table
    return _saved_recipe if hasattr(parameter, "to_yaml") else None


def _saved_recipe(recipe: Any, workspace: Workspace) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "recipe.yaml")
        path.write_text(recipe.to_yaml(), encoding="utf-8")
        return _saved(path, workspace)


def _saved_table(table: Any, workspace: Workspace) -> str:
    """A pandas DataFrame, a `datasets.Dataset`, or anything that gives an Arrow stream."""
    from shardmill.tables.copies import save_stream

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "dataframe.parquet")
        try:
            if hasattr(table, "to_parquet"):
                table.to_parquet(str(path))
            else:
                save_stream(table, str(path))
        except (TypeError, ValueError, NotImplementedError) as error:
            raise BadInput(
                f"The table cannot be stored: {error}. Give each column one type."
            ) from None
        return _saved(path, workspace)


def _saved(path: Path, workspace: Workspace) -> str:
    """Store a file in place of the last one of its name, at a path that its content decides.

    Another object is then another input, and no run can read what a second caller saved.
    """
    folder, checksum = workspace.work_uri(path.stem), checksum_of(str(path))
    uri = store.join(folder, f".{checksum.partition(':')[2]}", path.name)
    if not store.exists(uri) or checksum_of(uri) != checksum:
        with workspace.locked():
            store.remove(folder)
            store.copy_in(str(path), uri)
        if store.is_local(uri):
            _mark_complete(Path(uri))
    return uri


def _mark_complete(*paths: Path) -> None:
    """Our own files need no time to settle."""
    earlier = time.time() - 24 * 3600
    for path in paths:
        os.utime(path, (earlier, earlier))
