"""From whatever a user names as a table to the files that readers read."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.inputs import Inputs, find_inputs, snapshot_format
from shardmill.core.store import FileRef
from shardmill.core.table import TableInput
from shardmill.engine.registry import READERS
from shardmill.engine.table.source import detect_format
from shardmill.plugins.formats.archives import is_archive, members_of
from shardmill.plugins.formats.copies import Copies
from shardmill.plugins.formats.datasets import dataset_files
from shardmill.plugins.formats.delta import delta_files
from shardmill.plugins.formats.iceberg import METADATA, iceberg_files
from shardmill.plugins.formats.published import published_files
from shardmill.plugins.formats.sql import is_database, query_result

_TAKEN_BY = {
    "member": "a zip or tar archive",
    "snapshot": "a Delta or Iceberg table",
    "query": "a postgresql:// address",
    "split": "a Hugging Face dataset or another run's output",
}


class Selection(NamedTuple):
    """What to read of an archive, of a table with snapshots, of a database and of a dataset."""

    member: str | None = None
    snapshot: str | None = None
    query: str | None = None
    split: str | None = None


def table_files(
    locations: Sequence[str],
    table: TableInput,
    selection: Selection,
    copies: Copies,
    *,
    settle_seconds: float = 0,
    is_output: Callable[[str], bool] = lambda uri: False,
) -> Inputs:
    """The files to read, in order, with notes on what is left out or in doubt."""
    used: set[str] = set()
    notes: list[str] = []

    def of_dataset(location: str) -> list[FileRef] | None:
        if (files := dataset_files(location, selection.split, notes.append)) is not None:
            return files
        return published_files(location, selection.split, copies, notes.append, is_output)

    def listed(location: str) -> list[FileRef] | None:
        if is_database(location):
            used.add("query")
            found = query_result(location, selection.query, copies)
        elif (files := of_dataset(location)) is not None:
            used.add("split")
            return files
        elif (kind := _snapshot_kind(location)) == "Delta":
            used.add("snapshot")
            found = delta_files(location, selection.snapshot, copies)
        elif kind == "Iceberg":
            used.add("snapshot")
            found = iceberg_files(location, selection.snapshot, copies)
        else:
            return None
        notes.extend(found.notes)
        return found.files

    found = find_inputs(
        locations, settle_seconds=settle_seconds, is_output=is_output, dataset_files=listed
    )
    files = []
    for file in found.files:
        if not file.table and is_archive(file) and not _is_for_a_plugin(file, table):
            used.add("member")
            members = members_of(file, selection.member, copies)
            files += members.files
            notes += members.notes
        else:
            files.append(file)
    for name, value in selection._asdict().items():
        if value is not None and name not in used:
            raise BadInput(f"--{name} is for {_TAKEN_BY[name]}, and no input is one. Leave it out.")
    return Inputs(files, [*found.notes, *notes])


def _snapshot_kind(location: str) -> str | None:
    if location.endswith(METADATA) and store.name(store.parent(location)) == "metadata":
        return "Iceberg"
    return snapshot_format(location) if store.is_folder(location) else None


def _is_for_a_plugin(file: FileRef, table: TableInput) -> bool:
    """Whether another package reads this archive as a format of its own."""
    if not READERS.installed:
        return False
    try:
        return detect_format(file, table) in READERS.installed.names
    except BadInput:  # the readers of text refuse an archive
        return False
