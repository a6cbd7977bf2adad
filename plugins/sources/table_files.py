"""From whatever a user names as a table to the files that readers read."""

from collections.abc import Callable, Sequence

from shardmill.core.inputs import Inputs, find_inputs
from shardmill.core.registries import READERS, SOURCES
from shardmill.core.table import TableInput
from shardmill.errors import BadInput
from shardmill.plugins.sources.archives import is_archive, members_of
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies
from shardmill.tables.scanning import detect_format
from shardmill.tables.source import Selection, Source, SourceContext

_TAKEN_BY = {
    "member": "a zip or tar archive",
    "snapshot": "a Delta or Iceberg table",
    "query": "a postgresql:// address",
    "split": "a Hugging Face dataset or another run's output",
}


def table_files(
    locations: Sequence[str],
    table: TableInput,
    selection: Selection,
    copies: InputCopies,
    *,
    settle_seconds: float = 0,
    is_output: Callable[[str], bool] = lambda uri: False,
) -> Inputs:
    """The files to read, in order, with notes on what is left out or in doubt."""
    used: set[str] = set()
    notes: list[str] = []
    context = SourceContext(selection, copies, notes, is_output)

    def listed(location: str) -> list[FileRef] | None:
        if not (source := _source_of(location, context)):
            return None
        used.update(source.takes)
        return source.files(location)

    found = find_inputs(
        locations, settle_seconds=settle_seconds, is_output=is_output, source_files=listed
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


def _source_of(location: str, context: SourceContext) -> Source | None:
    """The source that claims a location. Other packages' come first, as ours ask the storage."""
    outside = {name: SOURCES.find(name)(context) for name in sorted(SOURCES.installed.names)}
    if len(claims := [name for name, each in outside.items() if each.detects(location)]) > 1:
        raise BadInput(
            f"The sources {' and '.join(claims)} both claim {location}. Uninstall one of them."
        )
    ours = (SOURCES.find(name)(context) for name in SOURCES.built_in if name not in outside)
    return outside[claims[0]] if claims else next((s for s in ours if s.detects(location)), None)


def _is_for_a_plugin(file: FileRef, table: TableInput) -> bool:
    """Whether another package reads this archive as a format of its own."""
    if not READERS.installed:
        return False
    try:
        return detect_format(file, table) in READERS.installed.names
    except BadInput:  # the readers of text refuse an archive
        return False
