"""Appending: which of a run's files are new to the published dataset."""

import json
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from shardmill.core.contents import FILE_KEY, TABLE_KEY, ContentIndex, place_of
from shardmill.core.identity import digest
from shardmill.core.manifest import InputFile, Manifest
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.errors import BadInput
from shardmill.report.outcome import counted
from shardmill.stages.ctr.scrubbed import scrubbed_inputs
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.inputs import first_of_each
from shardmill.stages.run import Run
from shardmill.stages.split import Tables, cut_tables, scan_tables
from shardmill.storage import store
from shardmill.storage.store import FileRef

# Each input's size, fingerprint and checksum when it was last read. They vary by machine, so the
# manifest lacks them.
SEEN = "inputs.json"


def split_new_tables(
    run: Run, files: Sequence[FileRef], setup: RunSetup, published: Manifest
) -> Tables:
    """Cut the files into shards whose content is neither published, expired nor skipped."""
    journal, options = setup.journal, setup.options
    assert setup.earlier is not None
    days = [
        day
        for day in journal.days
        if not (day.status == "skipped" and is_named(day.input.uri, options.accept))
    ]
    settled = [day.input for day in days]
    known = _unchanged(run, files, settled)
    unread = [file for file in files if file.shown not in known]
    scanned = scan_tables(run, unread, setup.recipe.input, setup.wanted, setup.rows_per_block)
    for uri, was in scrubbed_inputs(run, scanned, days, journal, setup.earlier).items():
        run.info(f"Not added again: {uri} is {was.uri} without rows of forgotten keys.")
        known[uri] = was.model_copy(update={"uri": uri})
    scanned = [each for each in scanned if each.input.uri not in known]
    _refuse_rewritten_tables(files, published, _accounted_for(days, known.values()))
    inputs = [each.input for each in scanned]
    fresh = [file for file in first_of_each(run, inputs, settled) if file.rows]
    skipped = [file for file in fresh if is_named(file.uri, options.skip)]
    added = set(fresh) - set(skipped)
    _refuse_changes(added, [*known.values(), *inputs], journal)
    remember(run, files, [*known.values(), *inputs])
    for each in scanned:
        if not each.scan.rows:
            run.note(f"{each.source.shown} has no rows. It will be added once it has some.")
    for file in skipped:
        run.note(f"{file.uri} is skipped, now and in later runs, until its content changes.")
    tables = cut_tables(
        run,
        [each for each in scanned if each.input in added],
        setup.rows_per_shard,
        rows_before=journal.rows_read if setup.numbers_rows else None,
        taken=[day.stem for day in journal.days],
    )
    return tables._replace(skipped=skipped)


def is_named(uri: str, names: Sequence[str]) -> bool:
    """Whether an input is one of some names: its path, the end of that, or a pattern for either."""
    return any(
        uri in (name, store.absolute(name))
        or f"/{uri}".endswith(f"/{name}")
        or fnmatchcase(f"/{uri}", f"*/{name}")
        for name in names
    )


def without_skipped(run: Run, files: Sequence[FileRef], setup: RunSetup) -> list[FileRef]:
    """Note the names under `accept` and `skip` that match nothing. A first run leaves files out."""
    options = setup.options
    uris = [*(file.shown for file in files), *(day.input.uri for day in setup.journal.days)]
    uris += [join.path for join in setup.recipe.join]
    for flag, names in (("accept", options.accept), ("skip", options.skip)):
        for name in names:
            if not any(is_named(uri, [name]) for uri in uris):
                run.note(f"No input is named {name}, which --{flag} asks for.")
    if setup.published:  # it records what they hold
        return list(files)
    if not (kept := [file for file in files if not is_named(file.shown, options.skip)]):
        raise BadInput("No rows: every input is skipped.")
    if len(kept) < len(files):
        run.note(f"Skipped as asked: {counted(len(files) - len(kept), 'input')}.")
    return kept


def remember(run: Run, files: Sequence[FileRef], inputs: Sequence[InputFile]) -> None:
    """Record what each file held, so that a later run need not read it while it is untouched."""
    checksums = {file.uri: file.checksum for file in inputs}
    seen = {file.shown: [*_version(file), checksums.get(file.shown)] for file in files}
    store.write_bytes(run.workspace.work_uri(SEEN), json.dumps(seen).encode())


def _version(file: FileRef) -> list[int | str]:
    """What changes whenever a file's rows may have. A table can rename columns in its log alone."""
    return [file.size, file.fingerprint + (file.table_schema and digest(file.table_schema))]


def _unchanged(
    run: Run, files: Sequence[FileRef], settled: Sequence[InputFile]
) -> dict[str, InputFile]:
    """The files that are untouched since their content was found to be among `settled`."""
    try:
        seen = json.loads(store.read_bytes(run.workspace.work_uri(SEEN)))
        found = [
            InputFile(uri=file.shown, checksum=seen[file.shown][2])
            for file in files
            if seen.get(file.shown, [])[:2] == _version(file)
        ]
    except (FileNotFoundError, ValueError, LookupError, TypeError, AttributeError):
        return {}  # it is only a cache
    contents = ContentIndex(settled)
    return {file.uri: file for file in found if contents.find(file)}


def _accounted_for(days: Sequence[Day], known: Iterable[InputFile]) -> set[str | None]:
    """The checksums of the inputs whose rows are all on offer still, or forgotten."""
    emptied = (day.input for day in days if day.scrubbed and not day.scrubbed.rows)
    return {file.checksum for file in (*known, *emptied) if file.checksum}


def _refuse_rewritten_tables(
    files: Sequence[FileRef], published: Manifest, accounted_for: set[str | None]
) -> None:
    """Refuse a snapshot that lacks a published file, whose rows may be back in a new one."""
    for table in dict.fromkeys(file.table for file in files if file.table):
        current = {store.name(file.shown) for file in files if file.table == table}
        for old in (each for each in published.inputs if each.checksum not in accounted_for):
            place = place_of(old)
            is_its = place.get(TABLE_KEY) == table.id or old.uri.startswith(f"{table.root}/")
            if is_its and old.rows and place.get(FILE_KEY, store.name(old.uri)) not in current:
                raise BadInput(
                    f"{table.root} no longer lists {old.uri}, whose rows are published. After a "
                    "delete, an update or a compaction, appending would keep erased rows or add "
                    "others twice. Run without append to start over."
                )


def _refuse_changes(fresh: set[InputFile], offered: list[InputFile], journal: Journal) -> None:
    """Refuse new content at a published path, unless the old content has moved, as logs rotate."""
    contents = ContentIndex(offered)
    added = (day for day in journal.days if day.input.rows and day.status != "skipped")
    latest = {day.input.uri: day for day in added}
    for uri in sorted(file.uri for file in fresh):
        if uri in latest and latest[uri].status == "kept" and not contents.find(latest[uri].input):
            raise BadInput(
                f"{uri} has changed since its rows were published, and appending never rewrites "
                "shards. Put new rows in a new file, or run without append to start over. To keep "
                f"the rows as they were published, give --skip {uri}."
            )
