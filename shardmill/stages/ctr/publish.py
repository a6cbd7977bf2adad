"""Publishing what a run of a recipe wrote, among the days that the dataset keeps."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Journal, highest_number, journal_of
from shardmill.dataset.daily.new_features import ABSENT, missing_values
from shardmill.dataset.daily.reach import events_depend_on_joins
from shardmill.dataset.daily.recording import facts_of
from shardmill.engine import profile
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.plugins.jobs.ctr import doubts
from shardmill.report.outcome import counted
from shardmill.stages.ctr import tallying
from shardmill.stages.ctr.across_rows import AcrossRows
from shardmill.stages.ctr.audit import audit_new_rows
from shardmill.stages.ctr.checks import checked_days, checked_logs, new_days_of
from shardmill.stages.ctr.dataset import RecipeDataset, files_of_days, publish_dataset
from shardmill.stages.ctr.guards import require_kept_values, require_right_rows, unmatched_inputs
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.ctr.scrubbed import with_latest_digests
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.tallying import Profiles
from shardmill.stages.ctr.writing_days import Written, copy_days
from shardmill.stages.run import Run
from shardmill.stages.split import Tables
from shardmill.storage import store
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.shard_files import ShardContents, shard_details
from shardmill.tables.totals import bad_rows_in, require_good_rows


def needs_publish(agenda: Agenda, fitted: Fitted) -> bool:
    """Whether an appending run has a reason to publish, beside damage to mend."""
    setup, latest = agenda.setup, agenda.journal.publications[-1]
    assert setup.published is not None
    before, after = setup.journal, agenda.journal
    expires = setup.window and setup.window.applied_to(before).parts != before.parts
    settings = before.is_stale != after.is_stale or before.final_until != after.final_until
    settings |= setup.options.keep_publications not in (None, before.kept_publications)
    arrivals = latest.days or latest.log_days or latest.matured or setup.backfills
    return bool(arrivals or expires or settings or not fitted.is_part_of(setup.published))


def checked_journal(
    run: Run,
    agenda: Agenda,
    across: AcrossRows,
    fitted: Fitted,
    written: Written,
    profiles: Mapping[int, Profiles],
    arrived: Profiles,
) -> Journal:
    """The journal with the written rows. Wrong rows are refused, and a broken day is held."""
    setup, journal = agenda.setup, tallying.with_written_rows(agenda, written)
    journal = journal.updating_days(
        {stem: {"credits": own} for stem, own in across.credits.items()}
    )
    require_good_rows(
        journal.rows, bad_rows_in(written.results), agenda.mode.max_bad_rows, "filtered out"
    )
    latest = _merged(profiles.get(journal.number, {}))
    _note_doubts(run, agenda, fitted, latest)
    new = new_days_of(agenda, journal, written, profiles, arrived)
    days = [day for day, _ in new.days]
    findings = [
        *across.late.items(),
        *unmatched_inputs(setup, days, written.arrivals or written.results),
    ]
    new = replace(new, findings=[*findings, *checked_logs(agenda, journal, fitted)])
    require_right_rows(setup, fitted, new, latest)
    if setup.backfills:
        require_kept_values(setup, fitted, merged_by_name(map(_merged, profiles.values())))
    return checked_days(run, setup, journal, fitted, new) if setup.options.append else journal


def publish_recipe(
    run: Run, agenda: Agenda, across: AcrossRows, fitted: Fitted, written: Written, tables: Tables
) -> Manifest:
    """Check the new days, expire old ones, and publish."""
    setup, root = agenda.setup, run.workspace.root
    published = setup.published
    old_files = files_of_days(published) if published else []
    new_files = [file for result in written.results for file in result.files if file.role != "work"]
    files, changed = _with_new_files(root, old_files, new_files, agenda.damaged)
    is_same = not changed and len(files) == len(old_files)
    if published and is_same and not needs_publish(agenda, fitted):
        return _mended(run, published, files, agenda.damaged)
    profiles = {n: tallying.profiles_of(root, own) for n, own in written.by_publication.items()}
    arrived = tallying.profiles_of(root, written.arrivals)
    whole = checked_journal(run, agenda, across, fitted, written, profiles, arrived)
    whole = tallying.with_unseen_tokens(whole, fitted, profiles)
    whole = with_latest_digests(run, whole, fitted, tables.shards)
    whole = _completed(run, agenda, whole, fitted, [*new_files, *written.exports], changed)
    journal = _within_window(run, setup, whole)
    copies, copied = copy_days(run, agenda, fitted)
    journal = _with_what_corrections_need(agenda, journal, copies)

    found = tallying.new_records(root, agenda, fitted, written, profiles, arrived)
    if journal.number != agenda.journal.number:  # a dataset that replaces another counts on
        names = {
            name(1): name(journal.number) for name in (records.profiles_name, records.used_ids_name)
        }
        found = {names[name]: content for name, content in found.items()}
    new_records = {name: content for name, content in found.items() if content}
    files = _with_new_files(root, files, [*agenda.files, *copied], ())[0]
    files = [file for file in files if file.name not in found]
    latest = _merged(profiles.get(agenda.journal.number, {}))
    if len(journal.parts) < len(whole.parts) or profiles.keys() - {agenda.journal.number}:
        kept = records.profile_of_kept(root, files, new_records, journal)
    else:
        kept = merged_by_name(deepcopy([setup.profiles["rows"] if published else {}, latest]))
    by_day = {name: own for each in profiles.values() for name, own in each.items()} | arrived
    dataset = RecipeDataset(
        fitted=fitted,
        journal=journal,
        files=[*_in_order(files, journal), *written.exports],
        new_records=new_records,
        details=_details(setup, fitted, written, changed),
        profiles=_profiles(setup, kept, latest),
        decisions=setup.decisions,
        audit=audit_new_rows(run, agenda, fitted, journal, written, by_day, kept),
    )
    for file in agenda.damaged:
        run.remark(f"{file.name} was missing or damaged, and was written again.")
    return publish_dataset(run, dataset, across.summary.sections(), contained=tables.contained)


def _merged(profiles: Profiles) -> profile.Profile:
    return merged_by_name(deepcopy(each) for each in profiles.values())  # merging uses them up


def _with_new_files(
    root: str, old: Sequence[StoredFile], new: Sequence[StoredFile], damaged: Sequence[StoredFile]
) -> tuple[list[StoredFile], list[str]]:
    """The old files and the new, and the names of the shards that were replaced by other bytes.

    A file that has come out as it was stays where it is, untouched.
    """
    files, changed = {file.name: file for file in old}, []
    for file in new:
        if not (was := files.get(file.name)) or was.checksum != file.checksum:
            changed += [file.name] if was and file.role == "shard" else []
            files[file.name] = file
        elif was in damaged:
            files[file.name] = file.model_copy(update={"split": was.split})
        elif file.staged_at:
            store.remove(file.uri(root))
    return list(files.values()), changed


def _mended(
    run: Run, published: Manifest, files: Sequence[StoredFile], damaged: Sequence[StoredFile]
) -> Manifest:
    """The same publication, with its damaged files in place again."""
    restored = {file.name: file for file in files if file.staged_at}
    for file in damaged:
        if file.name not in restored:
            raise BadInput(
                f"{file.uri(run.workspace.root)} is missing or damaged, and its input no longer "
                "gives it. Restore it, or run without append to start over."
            )
        run.remark(f"{file.name} was missing or damaged, and was written again.")
    whole = tuple(restored.get(file.name, file) for file in published.files)
    return run.workspace.publish(published.model_copy(update={"files": whole}))


def _in_order(files: Sequence[StoredFile], journal: Journal) -> list[StoredFile]:
    """Files in the order of their rows, which one that a correction has added must find."""
    places: dict[str, tuple[int, int]] = {}
    for each in journal.publications:
        places |= dict.fromkeys(each.shared_files, (each.number, -1))
        places |= {
            name: (each.number, at) for at, part in enumerate(each.parts) for name in part.files
        }
    return sorted(files, key=lambda file: places.get(file.name, (journal.number + 1, 0)))


def _note_doubts(run: Run, agenda: Agenda, fitted: Fitted, latest: profile.Profile) -> None:
    setup = agenda.setup
    warnings = doubts.about_values(fitted, latest, not setup.mode.in_fit)
    if setup.mode.in_fit:
        warnings += doubts.about_splits(fitted.recipe, [day.input for day in agenda.journal.kept])
    if setup.new_features and not setup.backfills and latest:
        names = ", ".join(setup.new_features)
        warnings.append(f"New from these days on, and missing in earlier ones: {names}.")
    for warning in warnings:
        run.note(warning)


def _completed(
    run: Run,
    agenda: Agenda,
    journal: Journal,
    fitted: Fitted,
    files: list[StoredFile],
    changed: Sequence[str],
) -> Journal:
    """The journal with what its last publication has done."""
    setup, latest = agenda.setup, journal.publications[-1]
    restated = [
        name
        for each in journal.publications[:-1]
        for part in each.parts
        if part.stem in agenda.changed
        for name in (*part.files, *each.shared_files)
    ]
    is_append = latest.kept or latest.matured or any(d.status == "kept" for d in latest.log_days)
    is_correction = latest.restated or (not is_append and (changed or setup.backfills))
    present = run.workspace.published()
    before = journal_of(present) if present and present.job == "ctr" else Journal()
    journal = journal.updating_last(
        number=journal.number
        if setup.published
        else _number(run, [*files, *fitted.files.values()]),
        cause="full run" if not setup.published else "correction" if is_correction else "append",
        new_features=tuple(
            name for name in setup.new_features if name in {o.name for o in fitted.plan.outputs}
        ),
        rewritten_shards=len({name.partition(".")[0] for name in changed}),
        moved_files=tuple(dict.fromkeys(restated)),
        last_hour=agenda.mode.last_hour,
        **facts_of(fitted),
    )
    facts = {
        "numbered": max(journal.numbered, highest_number(f for f in files if f.role == "shard")),
        "sampled_features": setup.sampled_features,
        "kept_publications": setup.options.keep_publications or before.kept_publications,
    }
    return journal.model_copy(update=facts)


def _number(run: Run, files: list[StoredFile]) -> int:
    """The number of a new fit. A dataset that replaces another counts on, unless it is the same."""
    if not (old := run.workspace.published()):
        return max(run.workspace.history.numbers(), default=0) + 1
    checksums = {file.name: file.checksum for file in files}
    same_shards = old.job == "ctr" and all(file.name in checksums for file in old.shards)
    old_checksums = {file.name: file.checksum for file in old.files}
    is_same = same_shards and checksums.items() <= old_checksums.items()
    return run.workspace.history.number_of(old) + (0 if is_same else 1)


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


def _with_what_corrections_need(
    agenda: Agenda, journal: Journal, copies: Mapping[str, tuple[str, ...]]
) -> Journal:
    """The journal with the copies of rows that stay, and only the side tables still needed."""
    needed = {part.stem for part in journal.parts}
    if events_depend_on_joins(agenda.setup.plan):
        needed.update(agenda.planner.context_of_kept(), copies)
    fields: dict[str, dict[str, Any]] = {}
    for day in journal.counted:
        if day.copies != copies.get(day.stem, ()):
            fields[day.stem] = {"copies": copies.get(day.stem, ())}
        if day.side_tables and day.stem not in needed:
            lost = dict.fromkeys(day.side_tables, records.UNKNOWN_VERSION)
            fields.setdefault(day.stem, {})["side_tables"] = lost
    return journal.updating_days(fields)


def _details(
    setup: RunSetup, fitted: Fitted, written: Written, changed: Sequence[str]
) -> dict[str, object]:
    """The shards' format, schema and first rows, and the features that earlier shards lack."""
    details = shard_details(fitted.recipe.output.format, written.results)
    if not (published := setup.published):
        return details
    old = {name: published.details.get(name, []) for name in ("schema", "first_rows")}
    old["first_rows"] = [] if changed else old["first_rows"]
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
    if added and not setup.backfills:
        fills = missing_values(fitted, added)
        absent |= {file.name: absent.get(file.name, {}) | fills for file in published.shards}
    for file in (file for result in written.results for file in result.files):
        absent.pop(file.name, None)
    return details | ({"first_rows": []} if added else old) | {ABSENT: absent}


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
