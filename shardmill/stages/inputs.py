"""The files that a run reads."""

import os
from collections.abc import Sequence

import xxhash

from shardmill.core.contents import ContentIndex
from shardmill.core.home import home
from shardmill.core.manifest import InputFile
from shardmill.core.table import TableInput
from shardmill.options.base import TableOptions
from shardmill.plugins.sources.table_files import table_files
from shardmill.stages.run import Run
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies
from shardmill.tables.source import Selection

NAMED_FILES = 5


def list_inputs(
    run: Run, options: TableOptions, defaults: TableInput | None = None
) -> list[FileRef]:
    """List a run's input files, and note each one that is left out. `defaults` are a recipe's."""
    copies = InputCopies(run.workspace.work_uri("copies"))
    files, notes = table_files(
        options.inputs,
        options.table_input(defaults),
        Selection(options.member, options.snapshot, options.query, options.split),
        copies,
        settle_seconds=options.settle_seconds,
        is_output=run.workspace.owned_uris().__contains__,
    )
    copies.remove_unused()
    for note in notes:
        run.note(note)
    return [with_storable_name(run, file) for file in files]


def with_storable_name(run: Run, file: FileRef) -> FileRef:
    """The file, or if its path is not UTF-8, a link to it that JSON and Arrow can name."""
    path = os.fsencode(file.uri)
    if (readable := path.decode(errors="replace")) == file.uri:
        return file
    folder = home() / "links" / xxhash.xxh3_64_hexdigest(path)
    link = folder / store.name(readable).replace("\ufffd", "_")
    if not link.is_symlink():
        folder.mkdir(parents=True, exist_ok=True)
        link.symlink_to(file.uri)
    run.note(f"The name of {readable} is not UTF-8, so it is read through the link {link}.")
    return file.model_copy(update={"uri": str(link)})


def first_of_each(
    run: Run, inputs: Sequence[InputFile], published: Sequence[InputFile] = ()
) -> list[InputFile]:
    """The inputs whose content is neither published nor that of an earlier one."""
    known, fresh, duplicates = ContentIndex(published), [], []
    for file in inputs:
        first = known.find(file) if file.rows != 0 else None
        if not first:
            known.add(file)
            fresh.append(file)
        elif first.uri != file.uri:
            duplicates.append(f"{file.uri} has the same content as {first.uri}")
    if duplicates:
        rest = len(duplicates) - NAMED_FILES
        more = f"; and so for {rest:,} more" if rest > 0 else ""
        run.note(f"Not added twice: {'; '.join(duplicates[:NAMED_FILES])}{more}.")
    return fresh
