"""Publishing what a run of a recipe wrote, after the days that the dataset keeps."""

from collections import Counter
from collections.abc import Sequence
from copy import deepcopy
from typing import NamedTuple

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Day, Journal, Publication, highest_number, journal_of
from shardmill.dataset.daily.new_features import ABSENT, missing_values
from shardmill.dataset.daily.recording import facts_of, with_unseen
from shardmill.engine import profile
from shardmill.engine.state import Fitted
from shardmill.engine.used_ids import USED_IDS, merged_records
from shardmill.engine.write.row_sample import sample_to_text
from shardmill.engine.write.writing import InputTotals, TransformResult
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr import doubts
from shardmill.plugins.jobs.ctr.broken_days import ProfiledDay
from shardmill.recipe.hours import last_hour_of
from shardmill.report.outcome import counted
from shardmill.stages.ctr.audit import audit_new_rows
from shardmill.stages.ctr.checks import NewDays, checked_days
from shardmill.stages.ctr.dataset import RecipeDataset, files_of_days, publish_dataset
from shardmill.stages.ctr.events import KeyedStreams
from shardmill.stages.ctr.guards import require_right_rows, unmatched_inputs
from shardmill.stages.ctr.scrubbed import with_latest_digests
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run
from shardmill.stages.split import Tables
from shardmill.storage import store
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.shard_files import ShardContents, WriteResult, shard_details
from shardmill.tables.totals import bad_rows_in, require_good_rows


class NewRows(NamedTuple):
    """What a run has encoded, with the profile of each day and of them all."""

    written: Sequence[WriteResult]
    by_day: dict[str, profile.Profile]
    latest: profile.Profile


def needs_publish(setup: RunSetup, tables: Tables, fitted: Fitted) -> bool:
    """Whether an appending run has anything to publish."""
    assert setup.published is not None
    expires = setup.window and setup.window.applied_to(setup.journal).kept != setup.journal.kept
    return bool(
        tables.inputs or tables.skipped or expires or not fitted.is_part_of(setup.published)
    )


def checked_new_days(
    run: Run, setup: RunSetup, tables: Tables, fitted: Fitted, streams: KeyedStreams, new: NewRows
) -> list[Day]:
    """The days that a run adds. Rows that are wrong are refused, and a broken day is held."""
    written, by_day, latest = new
    rows = setup.journal.rows + sum(result.rows for result in written)
    require_good_rows(rows, bad_rows_in(written), setup.mode.max_bad_rows, "filtered out")
    _note_doubts(run, setup, tables, fitted, latest)
    totals = merged_by_name(each.inputs for each in written if isinstance(each, TransformResult))
    days = _days_of(tables, totals)
    found = NewDays(
        [ProfiledDay(day, by_day.get(profile.of_day(day.stem), {})) for day in days],
        {stem: each.rows_by_hour for stem, each in totals.items()},
        [*streams.late.items(), *unmatched_inputs(setup, days, written)],
    )
    require_right_rows(setup, fitted, found, latest)
    return checked_days(run, setup, fitted, found) if setup.options.append else days


def publish_recipe(
    run: Run,
    setup: RunSetup,
    tables: Tables,
    fitted: Fitted,
    written: Sequence[WriteResult],
    streams: KeyedStreams,
) -> Manifest:
    """Check the new days, expire old ones, and publish."""
    published, root = setup.published, run.workspace.root
    by_day = _profiles_by_day(root, written)
    latest = merged_by_name(deepcopy(each) for each in by_day.values())  # merging uses them up
    days = checked_new_days(run, setup, tables, fitted, streams, NewRows(written, by_day, latest))
    new_files = [file for result in written for file in result.files if file.role != "work"]
    publication = _publication(run, setup, tables, fitted, days, new_files, latest)
    numbered = max(
        setup.journal.numbered, highest_number(f for f in new_files if f.role == "shard")
    )
    whole = setup.journal.adding(publication).model_copy(
        update={"numbered": numbered, "sampled_features": setup.sampled_features}
    )
    whole = with_latest_digests(run, whole, fitted, [shard.file for shard in tables.shards])
    journal = _within_window(run, setup, whole)

    old_files = files_of_days(published) if published else []
    new_records = _new_records(root, setup, fitted, written, by_day, publication.number)
    if len(journal.kept) < len(whole.kept):
        kept = records.profile_of_kept(root, old_files, new_records, journal)
    else:
        kept = merged_by_name(deepcopy([setup.profiles["rows"] if published else {}, latest]))
    dataset = RecipeDataset(
        fitted=fitted,
        journal=journal,
        files=[*old_files, *new_files],
        new_records=new_records,
        details=_details(setup, fitted, written),
        profiles=_profiles(setup, kept, latest),
        decisions=setup.decisions,
        audit=audit_new_rows(run, setup, fitted, journal, written, by_day, kept),
    )
    sections = streams.summary.sections()
    return publish_dataset(run, dataset, published, sections, contained=tables.contained)


def _note_doubts(
    run: Run,
    setup: RunSetup,
    tables: Tables,
    fitted: Fitted,
    latest: profile.Profile,
) -> None:
    warnings = doubts.about_values(fitted, latest, not setup.mode.in_fit)
    if setup.mode.in_fit:
        warnings += doubts.about_splits(fitted.recipe, tables.inputs)
    if setup.new_features and tables.inputs:
        names = ", ".join(setup.new_features)
        warnings.append(f"New from these days on, and missing in earlier ones: {names}.")
    for warning in warnings:
        run.note(warning)


def _profiles_by_day(root: str, written: Sequence[WriteResult]) -> dict[str, profile.Profile]:
    """The profile of each input. Without append there is one for all."""
    by_day: dict[str, profile.Profile] = {}
    for content in _work_files(root, written, profile.WORK_FILE):
        for name, part in profile.from_bytes(content).items():
            by_day[name] = merged_by_name([by_day.get(name, {}), part])
    return by_day


def _work_files(root: str, written: Sequence[WriteResult], name: str) -> list[bytes]:
    files = (file for result in written for file in result.files if file.name == name)
    return [store.read_bytes(file.uri(root)) for file in files]


def _days_of(tables: Tables, totals: dict[str, InputTotals]) -> list[Day]:
    days = []
    for file, stem in zip(tables.inputs, tables.stems, strict=True):
        own = totals.get(stem, InputTotals())
        dropped = Counter(tables.dropped_by_stem[stem]) + Counter(own.dropped)
        days.append(
            Day(
                input=file,
                stem=stem,
                rows=own.rows,
                dropped=dict(sorted(dropped.items())),
                files=own.files,
                first_hour=min(own.rows_by_hour, default=None),
                last_hour=last_hour_of(own.rows_by_hour),
                row_sample=sample_to_text(own.row_sample),
            )
        )
    return days


def _publication(
    run: Run,
    setup: RunSetup,
    tables: Tables,
    fitted: Fitted,
    days: list[Day],
    files: list[StoredFile],
    latest: profile.Profile,
) -> Publication:
    owned = {name for day in days for name in day.files}
    return Publication(
        number=_number(run, setup, [*files, *fitted.files.values()]),
        days=(*days, *(Day(input=file, status="skipped") for file in tables.skipped)),
        shared_files=tuple(f.name for f in files if f.role == "shard" and f.name not in owned),
        with_unseen=with_unseen(fitted, latest),
        rows_per_shard=setup.rows_per_shard,
        numbered_after=setup.journal.numbered,
        last_hour=setup.mode.last_hour,
        **facts_of(fitted),
    )


def _number(run: Run, setup: RunSetup, files: list[StoredFile]) -> int:
    """The next number. A dataset that replaces another counts on, unless it has the same files."""
    if setup.published:
        return setup.journal.number + 1
    if not (old := run.workspace.published()) or old.job != run.job:
        return 1
    checksums = {file.name: file.checksum for file in files}
    same_shards = all(file.name in checksums for file in old.shards)
    old_checksums = {file.name: file.checksum for file in old.files}
    is_same = same_shards and checksums.items() <= old_checksums.items()
    return journal_of(old).number + (0 if is_same else 1)


def _within_window(run: Run, setup: RunSetup, journal: Journal) -> Journal:
    """The journal after the days outside the rolling window have expired."""
    if not (window := setup.window):
        return journal
    rest, new = window.applied_to(journal), {day.stem for day in journal.publications[-1].kept}
    if unused := new - {day.stem for day in rest.kept}:
        run.note(
            f"Of the new inputs, {len(unused):,} already lay outside --keep {setup.options.keep}, "
            "so the dataset has none of their rows."
        )
    if waiting := len(window.leaving(rest)):
        run.remark(
            f"Still kept: {counted(waiting, 'input')} outside the window, whose rows share shards "
            "with later ones."
        )
    require_good_rows(rest.rows, 0, 0, f"outside --keep {setup.options.keep}")
    return rest


def _new_records(
    root: str,
    setup: RunSetup,
    fitted: Fitted,
    written: Sequence[WriteResult],
    by_day: dict[str, profile.Profile],
    number: int,
) -> dict[str, bytes]:
    """What later runs need to know of this one's days, by file name."""
    if not setup.options.append:
        return {}
    new = {records.profiles_name(number): profile.to_json(**by_day)}
    if setup.options.reuse_ids:
        used = merged_records(fitted, _work_files(root, written, USED_IDS))
        new[records.used_ids_name(number)] = used.to_bytes()
    names = records.record_names(setup.journal)
    if setup.published and not any(file.name in names for file in setup.published.files):
        # Days that were written without append have one profile, which goes with the last.
        last = [each for each in setup.journal.publications if each.kept][-1]
        whole = {profile.of_day(last.kept[-1].stem): setup.profiles["rows"]}
        new[records.profiles_name(last.number)] = profile.to_json(**whole)
    return new


def _details(setup: RunSetup, fitted: Fitted, written: Sequence[WriteResult]) -> dict[str, object]:
    """The shards' format, schema and first rows, and the features that earlier shards lack."""
    details = shard_details(fitted.recipe.output.format, written)
    if not (published := setup.published):
        return details
    old = {name: published.details.get(name, []) for name in ("schema", "first_rows")}
    absent = dict(published.details.get(ABSENT, {}))
    added = [name for name in setup.new_features if name in {o.name for o in fitted.plan.outputs}]
    if added and not details["schema"]:
        raise BadInput(
            f"The new days have no row left to write {added[0]} for. Add it with others."
        )
    if details["schema"]:
        known = [{key: each[key] for key in ("name", "type", "shape")} for each in old["schema"]]
        now = [each for each in details["schema"] if each["name"] not in added]
        ShardContents(features=known).merge(ShardContents(features=now))  # which refuses a change
    if added:
        fills = missing_values(fitted, added)
        absent |= {file.name: absent.get(file.name, {}) | fills for file in published.shards}
        old = {}
    return details | old | {ABSENT: absent}


def _profiles(
    setup: RunSetup, kept: profile.Profile, latest: profile.Profile
) -> dict[str, profile.Profile]:
    """The profile of all rows, and with older state, of its own rows and of the latest."""
    if not setup.profiles:
        return {"rows": kept}
    if not latest:  # no day is new
        return setup.profiles | {"rows": kept}
    baseline = setup.profiles.get("baseline", setup.profiles["rows"])
    return {"rows": kept, "baseline": baseline, "latest": latest}
