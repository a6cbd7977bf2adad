"""Appending: which of a run's files are new to the published dataset."""

import json
from collections.abc import Sequence

from shardmill.core import store
from shardmill.core.contents import FILE_KEY, TABLE_KEY, Contents, place_of
from shardmill.core.errors import BadInput
from shardmill.core.manifest import InputFile, Manifest
from shardmill.core.store import FileRef
from shardmill.plugins.jobs.ctr.additions import additions_of
from shardmill.tasks.inputs import first_of_each
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run
from shardmill.tasks.split import Tables, cut_tables, scan_tables

# Each input's size, fingerprint and checksum when it was last read. They vary by machine, so the
# manifest lacks them.
SEEN = "inputs.json"


def split_new_tables(
    run: Run, files: Sequence[FileRef], setup: RunSetup, published: Manifest
) -> Tables:
    """Cut the files whose content is not yet published into shards."""
    _refuse_rewritten_tables(files, published)
    known = _unchanged(run, files, published)
    unread = [file for file in files if file.shown not in known]
    scanned = scan_tables(run, unread, setup.recipe.input, setup.wanted, setup.rows_per_block)
    inputs = [each.input for each in scanned]
    fresh = set(first_of_each(run, inputs, published.inputs))
    _refuse_changes(fresh, [*known.values(), *inputs], published)
    remember(run, files, [*known.values(), *inputs])
    for each in scanned:
        if not each.scan.rows:
            run.note(f"{each.source.shown} has no rows. It will be added once it has some.")
    return cut_tables(
        run,
        [each for each in scanned if each.input in fresh and each.scan.rows],
        setup.rows_per_shard,
        rows_before=sum(file.rows or 0 for file in published.inputs)
        if setup.numbers_rows
        else None,
        taken=[stem for addition in additions_of(published) for stem in addition.stems],
    )


def remember(run: Run, files: Sequence[FileRef], inputs: Sequence[InputFile]) -> None:
    """Record what each file held, so that a later run need not read it while it is untouched."""
    checksums = {file.uri: file.checksum for file in inputs}
    seen = {file.shown: [file.size, file.fingerprint, checksums.get(file.shown)] for file in files}
    store.write_bytes(run.workspace.work_uri(SEEN), json.dumps(seen).encode())


def _unchanged(run: Run, files: Sequence[FileRef], published: Manifest) -> dict[str, InputFile]:
    """The files that are untouched since their content was found to be published."""
    try:
        seen = json.loads(store.read_bytes(run.workspace.work_uri(SEEN)))
        found = [
            InputFile(uri=file.shown, checksum=seen[file.shown][2])
            for file in files
            if seen.get(file.shown, [])[:2] == [file.size, file.fingerprint]
        ]
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}  # it is only a cache
    contents = Contents(published.inputs)
    return {file.uri: file for file in found if contents.find(file)}


def _refuse_rewritten_tables(files: Sequence[FileRef], published: Manifest) -> None:
    """Refuse a snapshot that lacks a published file, whose rows may be back in a new one."""
    for table in dict.fromkeys(file.table for file in files if file.table):
        current = {store.name(file.shown) for file in files if file.table == table}
        for old in published.inputs:
            place = place_of(old)
            is_its = place.get(TABLE_KEY) == table.id or old.uri.startswith(f"{table.root}/")
            if is_its and old.rows and place.get(FILE_KEY, store.name(old.uri)) not in current:
                raise BadInput(
                    f"{table.root} no longer lists {old.uri}, whose rows are published. After a "
                    "delete, an update or a compaction, appending would keep erased rows or add "
                    "others twice. Run without append to start over."
                )


def _refuse_changes(fresh: set[InputFile], offered: list[InputFile], published: Manifest) -> None:
    """Refuse new content at a published path, unless the old content has moved, as logs rotate."""
    contents = Contents(offered)
    latest = {file.uri: file for file in published.inputs if file.rows}
    for uri in sorted(file.uri for file in fresh):
        if uri in latest and not contents.find(latest[uri]):
            raise BadInput(
                f"{uri} has changed since its rows were published, and appending never "
                "rewrites shards. Put new rows in a new file, or run without append to start over."
            )
