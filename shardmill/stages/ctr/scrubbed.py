"""Inputs from which the user takes the rows of forgotten keys. They stay the days they were."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from shardmill.core.contents import FILE_KEY, TABLE_KEY, ContentIndex, place_of
from shardmill.core.manifest import InputFile
from shardmill.core.partitions import partition_of
from shardmill.core.table import Shard, TableInput
from shardmill.dataset.daily.journal import Day, Journal
from shardmill.dataset.forgetting import scrubbing
from shardmill.dataset.forgetting.scrubbing import Digested
from shardmill.engine.day_shard import stem_of
from shardmill.engine.forgotten import ForgottenKeys
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plugins.sources.table_files import table_files
from shardmill.stages.run import Run
from shardmill.stages.split import Scanned
from shardmill.stages.task import shard_task
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies
from shardmill.tables.source import Selection

digest_rows = shard_task("digest")(scrubbing.digest_rows)


def with_digests(
    run: Run, journal: Journal, fitted: Fitted, earlier: ForgottenKeys, now: ForgottenKeys
) -> Journal:
    """The journal with what each day's input would hold without the keys that are forgotten now.

    An input that is gone, or that has other rows than were published, keeps the digest it had.
    """
    journal = _with_columns(journal, fitted)
    files = files_at(
        run, (day.input for day in journal.days if day.input.rows), fitted.recipe.input
    )
    results = _digest(run, files, journal, fitted, [earlier, now])

    def of_day(day: Day) -> Day:
        found = results.get(day.input.uri)
        if not found or not found.input:
            return day
        if ContentIndex([day.input]).find(found.input) or day.scrubbed == found.digests[0]:
            return day.model_copy(update={"scrubbed": found.digests[1]})
        return day

    return journal.changing(lambda each: {"days": tuple(map(of_day, each.days))})


def with_latest_digests(
    run: Run, journal: Journal, fitted: Fitted, shards: Sequence[Shard]
) -> Journal:
    """The journal with the digests of the days that a run has added, if any key is forgotten."""
    if not (forgotten := ForgottenKeys.load(fitted.root, fitted.files.values())).hashes:
        return journal
    journal = _with_columns(journal, fitted)
    results = _digest(run, [shard.file for shard in shards], journal, fitted, [forgotten])
    digests = {uri: found.digests[0] for uri, found in results.items() if found.digests}

    by_stem = {stem_of(shard): digests.get(shard.file.shown) for shard in shards}
    return journal.updating_days({stem: {"scrubbed": own} for stem, own in by_stem.items()})


def scrubbed_inputs(
    run: Run, scanned: Sequence[Scanned], days: Sequence[Day], journal: Journal, fitted: Fitted
) -> dict[str, InputFile]:
    """By path, the files that are one of some days without forgotten keys, and that day's input."""

    def candidates(file: InputFile) -> list[Day]:
        return [
            day
            for day in days
            if day.scrubbed and 0 < (file.rows or 0) <= (day.input.rows or 0)
            if fitted.recipe.explode or day.scrubbed.rows <= (file.rows or 0)
            if partition_of(day.input.uri) == partition_of(file.uri)
        ]

    contents = ContentIndex(day.input for day in days)
    changed = [each for each in scanned if not contents.find(each.input) and candidates(each.input)]
    if not changed:
        return {}
    forgotten = ForgottenKeys.load(fitted.root, fitted.files.values())
    results = _digest(run, [each.source for each in changed], journal, fitted, [forgotten])
    return {
        each.input.uri: day.input
        for each in changed
        for day in candidates(each.input)
        if [day.scrubbed] == results[each.input.uri].digests
    }


def _with_columns(journal: Journal, fitted: Fitted) -> Journal:
    """The columns stay those of the first digest, though the recipe may gain features."""
    wanted = fitted.plan.wanted(labelled=True)
    columns = journal.digested_columns or (*wanted.required, *wanted.optional)
    return journal.model_copy(update={"digested_columns": columns})


def files_at(run: Run, inputs: Iterable[InputFile], reading: TableInput) -> list[FileRef]:
    """Those of some earlier inputs that can still be read at their paths, with their partitions."""
    copies, files = InputCopies(run.workspace.work_uri("copies")), list[FileRef]()
    for uri, file in {file.uri: file for file in inputs}.items():
        place = (pair for pair in place_of(file).items() if pair[0] not in (TABLE_KEY, FILE_KEY))
        update = {"constants": tuple(place)}
        with suppress(BadInput, OSError):
            if store.exists(uri):
                found = table_files([uri], reading, Selection(), copies, settle_seconds=0).files
                files += (each.model_copy(update=update) for each in found)
    return files


def _digest(
    run: Run,
    files: Sequence[FileRef],
    journal: Journal,
    fitted: Fitted,
    without: list[ForgottenKeys],
) -> dict[str, Digested]:
    columns, distinct = journal.digested_columns, {file.shown: file for file in files}
    results = run.all(
        digest_rows.on(store.name(uri), file, fitted.recipe, columns, without)
        for uri, file in distinct.items()
    )
    return dict(zip(distinct, results, strict=True))
