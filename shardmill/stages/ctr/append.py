"""Appending: which of a run's files are new to the published dataset, or correct a day of it."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from shardmill.core.contents import FILE_KEY, TABLE_KEY, ContentIndex, place_of
from shardmill.core.identity import digest
from shardmill.core.manifest import InputFile
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.dataset.daily.new_features import ABSENT, without_features
from shardmill.dataset.daily.reach import LogName
from shardmill.errors import BadInput
from shardmill.plan.plan import Plan
from shardmill.report.outcome import counted
from shardmill.stages.ctr.scrubbed import files_at, scrubbed_inputs
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.inputs import first_of_each
from shardmill.stages.run import Run
from shardmill.stages.split import Scanned, Tables, cut_tables, scan_tables
from shardmill.storage import in_memory, store
from shardmill.storage.store import FileRef
from shardmill.tables.sharding import cut_into_shards

# Each input's size, fingerprint and checksum when it was last read. They vary by machine, so the
# manifest lacks them.
SEEN = "inputs.json"


class Arrivals(NamedTuple):
    """What a run has been given of one log."""

    # The inputs that are new or restated. A restated one has the stem of the day that it replaces.
    tables: Tables
    restated: frozenset[str] = frozenset()
    # By stem, the inputs of earlier days that are on offer still.
    offered: Mapping[str, FileRef] = {}


def split_new_tables(
    run: Run,
    files: Sequence[FileRef],
    setup: RunSetup,
    log: LogName = None,
    taken: Sequence[str] = (),
) -> Arrivals:
    """Cut the files of one log into shards, unless the dataset has dealt with their content."""
    journal, options, reading = (
        setup.journal.of_log(log),
        setup.options,
        setup.plan_of(log).recipe.input,
    )
    files = [*files, *_named_elsewhere(run, files, setup, log)]
    replaces = _days_to_restate(files, journal, options.restate)
    # A day may get its old content back, and an input that was left out may be asked for.
    returning = {uri for uri, day in replaces.items() if uri == day.input.uri}
    days = [
        day
        for day in journal.days
        if not day.is_left_out
        or not (day.input.uri in returning or is_named(day.input.uri, options.accept))
    ]
    settled, earlier = [day.input for day in days], {day.input.uri for day in journal.days}
    known = _unchanged(run, files, settled, log) if settled else {}
    unread = [
        with_later_columns(file, setup, log) if file.shown in earlier else file
        for file in files
        if file.shown not in known
    ]
    scanned = scan_tables(run, unread, reading, setup.wanted_of(log), setup.rows_per_block)
    if setup.earlier and not log:
        for uri, was in scrubbed_inputs(run, scanned, days, journal, setup.earlier).items():
            run.info(f"Not added again: {uri} is {was.uri} without rows of forgotten keys.")
            known[uri] = was.model_copy(update={"uri": uri})
    scanned = [each for each in scanned if each.input.uri not in known]
    if setup.has_inputs:
        _refuse_rewritten_tables(files, journal, _accounted_for(days, known.values()))
    offered = [*known.values(), *(each.input for each in scanned)]
    restated = _restated(scanned, replaces, known, days)
    others = [each.input for each in scanned if each.input.uri not in replaces]
    corrected = [each.input for each in restated.values()]
    fresh = [file for file in first_of_each(run, others, [*settled, *corrected]) if file.rows]
    skipped = [file for file in fresh if is_named(file.uri, options.skip)]
    added = set(fresh) - set(skipped)
    undone = ContentIndex(day.input for day in days if day.status == "replaced")
    back = [
        f
        for f in offered
        if undone.find(f) and f.uri not in replaces and not is_named(f.uri, options.skip)
    ]
    _refuse_changes({*added, *back}, offered, journal, restated)
    if setup.has_inputs and not in_memory.holds(run.workspace.root):
        remember(run, files, offered, log)
    emptied = {*replaces, *(day.input.uri for day in days if day.status == "replaced")}
    for each in scanned:
        if not each.scan.rows and each.input.uri not in emptied:
            run.note(f"{each.source.shown} has no rows. It will be added once it has some.")
    for file in skipped:
        run.note(f"{file.uri} is skipped, now and in later runs, until its content changes.")
    tables = _cut(
        run, [each for each in scanned if each.input in added], restated, setup, log, taken
    )
    by_uri, on_offer = {file.shown: file for file in files}, ContentIndex(offered)
    found = ((day.stem, on_offer.find(day.input)) for day in journal.days if not day.is_left_out)
    return Arrivals(
        tables._replace(skipped=skipped),
        frozenset(restated),
        {stem: by_uri[file.uri] for stem, file in found if file},
    )


def with_later_columns(file: FileRef, setup: RunSetup, log: LogName) -> FileRef:
    """An earlier day's file, which may lack the columns of features that were added after it."""
    names = later_columns(setup).get(log or "", ())
    lacking = ((name, None) for name in names if name not in dict(file.constants))
    return file.model_copy(update={"constants": (*file.constants, *lacking)}) if names else file


def later_columns(setup: RunSetup) -> dict[str, tuple[str, ...]]:
    """By log, the columns that only features read which were added to the dataset, tonight too."""
    found = dict(setup.journal.later_columns)
    absent = setup.published.details.get(ABSENT, {}) if setup.published else {}
    added = {*setup.new_features, *(name for fills in absent.values() for name in fills)}
    if added and setup.earlier:
        old = Plan(without_features(setup.recipe, added, setup.earlier.recipe))
        for log, plan in {"": old, **old.logs}.items():
            known = plan.wanted(labelled=True).required
            new = (n for n in setup.plan_of(log).wanted(labelled=True).required if n not in known)
            found[log] = tuple(dict.fromkeys([*found.get(log, ()), *new]))
    return {log: names for log, names in found.items() if names}


def _cut(
    run: Run,
    added: Sequence[Scanned],
    restated: Mapping[str, Scanned],
    setup: RunSetup,
    log: LogName,
    taken: Sequence[str],
) -> Tables:
    """Cut the new inputs, after the restated ones, which keep their days' names and first rows."""
    journal, is_numbered = setup.journal, setup.numbers_rows and not log
    tables = cut_tables(
        run,
        added,
        setup.rows_per_shard,
        rows_before=journal.rows_read if is_numbered else None,
        taken=[*taken, *(day.stem for day in journal.counted)],
        prefix=f"{log}." if log else "",
    )
    shards, days = [], {day.stem: day for day in journal.counted}
    for stem, each in restated.items():
        first = days[stem].first_row or 0 if is_numbered else 0
        shards += cut_into_shards(
            stem, each.source, each.layout, each.scan, setup.rows_per_shard, first
        )
    return tables._replace(
        shards=[*shards, *tables.shards],
        inputs=[*(each.input for each in restated.values()), *tables.inputs],
        stems=[*restated, *tables.stems],
        dropped_by_stem={stem: each.scan.dropped for stem, each in restated.items()}
        | tables.dropped_by_stem,
    )


def _named_elsewhere(
    run: Run, files: Sequence[FileRef], setup: RunSetup, log: LogName
) -> list[FileRef]:
    """The files to restate in one log that are not among the run's inputs."""
    found: dict[str, InputFile] = {}
    for name in setup.options.restate:
        if any(is_named(file.shown, [name]) for file in files):
            continue
        days = [day for day in setup.journal.counted if is_named(day.input.uri, [name])]
        if not days and store.exists(uri := store.absolute(name)):
            days = [
                day for day in setup.journal.counted if store.name(day.input.uri) == store.name(uri)
            ]
            if len({day.log for day in days}) > 1:
                raise BadInput(
                    f"Several logs have an input named {store.name(uri)}. Mend it where it lies."
                )
            if days and days[-1].log == log:
                found[uri] = days[-1].input.model_copy(update={"uri": uri})
        else:
            found |= {day.input.uri: day.input for day in days if day.log == log}
    return files_at(run, found.values(), setup.plan_of(log).recipe.input)


def _days_to_restate(
    files: Sequence[FileRef], journal: Journal, names: Sequence[str]
) -> dict[str, Day]:
    """By a named file's path, its day: the last from that path, or the only one of that name."""
    days, found = [day for day in journal.days if not day.is_left_out], {}
    for uri in (file.shown for file in files if names and is_named(file.shown, names)):
        alike = [day for day in days if day.input.uri == uri][-1:]
        alike = alike or [day for day in days if store.name(day.input.uri) == store.name(uri)]
        if len(alike) > 1:
            raise BadInput(
                f"Several published inputs are named {store.name(uri)}. Mend it where it lies."
            )
        if alike:
            found[uri] = alike[0]
    return found


def _restated(
    scanned: Sequence[Scanned],
    replaces: Mapping[str, Day],
    known: Mapping[str, InputFile],
    days: Sequence[Day],
) -> dict[str, Scanned]:
    """By stem, the named files whose content is new. None may hold another day's rows."""
    settled = ContentIndex(day.input for day in days)
    counted = ContentIndex(day.input for day in days if not day.is_left_out)
    inputs, found = (
        {**known, **{each.input.uri: each.input for each in scanned}},
        dict[str, Scanned](),
    )
    for uri, day in replaces.items():
        if ContentIndex([day.input]).find(file := inputs[uri]):
            continue
        if file.rows != 0 and (twin := counted.find(file)):
            raise BadInput(
                f"{uri} has the rows of {twin.uri}, which would count twice. Check the file."
            )
        if file.rows == 0 or not settled.find(file):
            if day.stem in found:
                raise BadInput(
                    f"Both {uri} and {found[day.stem].input.uri} would replace {day.input.uri}. "
                    "Give only one."
                )
            found[day.stem] = next(each for each in scanned if each.input.uri == uri)
    return {day.stem: found[day.stem] for day in days if day.stem in found and not day.is_left_out}


def require_known_days(setup: RunSetup, arrivals: Iterable[Arrivals]) -> None:
    """Refuse a name under `restate` that stands for no published input, or for a missing file."""
    arrivals = list(arrivals)
    at_hand = {stem for each in arrivals for stem in (*each.restated, *each.offered)}
    for name in setup.options.restate:
        days = [
            day
            for day in setup.journal.counted
            if is_named(day.input.uri, [name, store.name(name)])
        ]
        if not days:
            raise BadInput(
                f"No published input is named {name}. A new day needs no restating: append it."
            )
        if at_hand.isdisjoint(day.stem for day in days):
            raise BadInput(
                f"There is no new content to restate {days[-1].input.uri} with. Put the corrected "
                "file there, or give its path."
            )


def is_named(uri: str, names: Sequence[str]) -> bool:
    """Whether an input is one of some names: its path, the end of that, or a pattern for either."""
    return any(
        uri in (name, store.absolute(name))
        or f"/{uri}".endswith(f"/{name}")
        or fnmatchcase(f"/{uri}", f"*/{name}")
        for name in names
    )


def without_skipped(
    run: Run, files: Sequence[FileRef], setup: RunSetup, others: Iterable[str]
) -> list[FileRef]:
    """Note the names under `accept` and `skip` that match nothing. A first run leaves files out.

    `others` has the addresses of the second logs' files.
    """
    options = setup.options
    uris = [*(file.shown for file in files), *(day.input.uri for day in setup.journal.days)]
    uris += [*(join.path for join in setup.recipe.join), *setup.new_features, *others]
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


def remember(
    run: Run, files: Sequence[FileRef], inputs: Sequence[InputFile], log: LogName = None
) -> None:
    """Record what each file held, so that a later run need not read it while it is untouched."""
    checksums = {file.uri: file.checksum for file in inputs}
    seen = {file.shown: [*_version(file), checksums.get(file.shown)] for file in files}
    store.write_bytes(_seen_uri(run, log), json.dumps(seen).encode())


def _seen_uri(run: Run, log: LogName) -> str:
    return run.workspace.work_uri(f"{log}.{SEEN}" if log else SEEN)


def _version(file: FileRef) -> list[int | str]:
    """What changes whenever a file's rows may have. A table can rename columns in its log alone."""
    return [file.size, file.fingerprint + (file.table_schema and digest(file.table_schema))]


def _unchanged(
    run: Run, files: Sequence[FileRef], settled: Sequence[InputFile], log: LogName
) -> dict[str, InputFile]:
    """The files that are untouched since their content was found to be among `settled`."""
    try:
        seen = json.loads(store.read_bytes(_seen_uri(run, log)))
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
    files: Sequence[FileRef], journal: Journal, accounted_for: set[str | None]
) -> None:
    """Refuse a snapshot that lacks a published file, whose rows may be back in a new one."""
    for table in dict.fromkeys(file.table for file in files if file.table):
        current = {store.name(file.shown) for file in files if file.table == table}
        for old in (day.input for day in journal.kept if day.input.checksum not in accounted_for):
            place = place_of(old)
            is_its = place.get(TABLE_KEY) == table.id or old.uri.startswith(f"{table.root}/")
            if is_its and old.rows and place.get(FILE_KEY, store.name(old.uri)) not in current:
                raise BadInput(
                    f"{table.root} no longer lists {old.uri}, whose rows are published. After a "
                    "delete, an update or a compaction, appending would keep erased rows or add "
                    "others twice. Run without append to start over."
                )


def _refuse_changes(
    fresh: set[InputFile], offered: list[InputFile], journal: Journal, restated: Collection[str]
) -> None:
    """Refuse new content at a published path, unless the old content has moved, as logs rotate."""
    contents = ContentIndex(offered)
    added = (
        day
        for day in journal.days
        if day.input.rows and not day.is_left_out and day.stem not in restated
    )
    latest = {day.input.uri: day for day in added}
    for uri in sorted(file.uri for file in fresh):
        if uri in latest and latest[uri].status == "kept" and not contents.find(latest[uri].input):
            raise BadInput(
                f"{uri} has changed since its rows were published. To replace them, give "
                f"--restate {uri}. To keep them as they were published, give --skip {uri}."
            )
