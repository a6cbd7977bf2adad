"""Entering what a run has written in the journal, and in the records of its publications."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Day, Journal, Part, Publication
from shardmill.dataset.daily.recording import with_unseen, writes_every_event
from shardmill.dataset.daily.spans import spans_of
from shardmill.engine import profile
from shardmill.engine.batch import DOWN_SAMPLED, SHORT_HISTORY, WAITING
from shardmill.engine.forgotten import FORGOTTEN
from shardmill.engine.state import Fitted
from shardmill.engine.used_ids import USED_IDS, merged_records
from shardmill.engine.write.row_sample import sample_to_text
from shardmill.engine.write.writing import InputTotals, TransformResult
from shardmill.recipe.hours import last_hour_of
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.ctr.writing_days import Written
from shardmill.storage import store
from shardmill.tables.mergeable import merged_by_name
from shardmill.tables.shard_files import WriteResult

# By name, the profiles of one publication's parts.
Profiles = dict[str, profile.Profile]


def totals_of(results: Sequence[WriteResult]) -> dict[str, InputTotals]:
    """What became of each input's rows, by its stem."""
    return merged_by_name(each.inputs for each in results if isinstance(each, TransformResult))


def profiles_of(root: str, results: Sequence[WriteResult]) -> Profiles:
    """The profile of each input. Without append there is one for all."""
    by_day: Profiles = {}
    for content in _work_files(root, results, profile.WORK_FILE):
        for name, part in profile.from_bytes(content).items():
            by_day[name] = merged_by_name([by_day.get(name, {}), part])
    return by_day


def with_written_rows(agenda: Agenda, written: Written) -> Journal:
    """The journal with the rows, files and dropped rows of each part that was written."""
    totals = {number: totals_of(own) for number, own in written.by_publication.items()}
    arrived, last_parts = totals_of(written.arrivals), agenda.journal.last_parts

    def of_part(publication: Publication, part: Part) -> dict[str, Any] | None:
        fields: dict[str, Any] = {}
        if (publication.number, part.stem) in agenda.work.parts:
            own = totals.get(publication.number, {}).get(part.stem) or InputTotals()
            fields = _counts(agenda, part, own)
            if isinstance(part, Day) and part.stem in agenda.changed:
                fields |= _facts_of_new_day(agenda, part, arrived.get(part.stem, own))
        dropped = fields.get("dropped", part.dropped)
        # Only a day's last part knows how many of its rows still wait.
        if WAITING in dropped and last_parts[part.stem] is not part:
            fields["dropped"] = {why: rows for why, rows in dropped.items() if why != WAITING}
        return fields

    def shared_files(publication: Publication) -> dict[str, Any]:
        if publication.number not in totals:
            return {}
        owned = {name for own in totals[publication.number].values() for name in own.files}
        files = (f for result in written.by_publication[publication.number] for f in result.files)
        shared = tuple(f.name for f in files if f.role == "shard" and f.name not in owned)
        return {"shared_files": shared, "erased_rows": 0}

    journal = agenda.journal.updating(of_part).changing(shared_files)
    return _with_forgotten_rows(agenda, journal) if agenda.setup.forgotten else journal


def _counts(agenda: Agenda, part: Part, own: InputTotals) -> dict[str, Any]:
    dropped, files = Counter(own.dropped), own.files
    if part.after is None and part.stem in agenda.days.copied:  # which lacks the rows dropped first
        recounted = WAITING, SHORT_HISTORY, DOWN_SAMPLED
        dropped.update({why: rows for why, rows in part.dropped.items() if why not in recounted})
        files += tuple(name for name in part.files if name.startswith("rejects/"))
    elif part.after is None:
        dropped.update(agenda.days.dropped[part.stem])
    return {
        "rows": own.rows,
        "files": files,
        "dropped": {k: n for k, n in sorted(dropped.items()) if n},
    }


def _facts_of_new_day(agenda: Agenda, day: Day, own: InputTotals) -> dict[str, Any]:
    fields: dict[str, Any] = {"row_sample": sample_to_text(own.row_sample)}
    if day.stem not in agenda.surveys and (hours := own.rows_by_hour):
        fields |= {"first_hour": min(hours), "last_hour": last_hour_of(hours)}
        fields["spans"] = spans_of(hours) if writes_every_event(agenda.setup.recipe) else None
    return fields


def _with_forgotten_rows(agenda: Agenda, journal: Journal) -> Journal:
    """Count as forgotten the rows that a day once had, and that were not read again."""

    def accounted(own: Journal) -> Counter[str]:
        found = Counter[str]()
        for part in (part for each in own.publications for part in (*each.days, *each.matured)):
            found[part.stem] += part.rows + sum(part.dropped.values())
        return found

    before, after, fields = accounted(agenda.setup.journal), accounted(journal), {}
    for stem in {stem for _, stem in agenda.work.parts if stem not in agenda.changed}:
        if missing := before[stem] - after[stem]:
            dropped = next(day for day in journal.days if day.stem == stem).dropped
            fields[stem] = {"dropped": dropped | {FORGOTTEN: dropped.get(FORGOTTEN, 0) + missing}}
    return journal.updating_days(fields)


def with_unseen_tokens(
    journal: Journal, fitted: Fitted, profiles: Mapping[int, Profiles]
) -> Journal:
    """The journal with the features that gave some token an unseen id, in each publication."""

    def change(each: Publication) -> dict[str, Any]:
        found = (
            name
            for own in profiles.get(each.number, {}).values()
            for name in with_unseen(fitted, own)
        )
        names = {*each.with_unseen, *found}
        return (
            {"with_unseen": tuple(o.name for o in fitted.plan.outputs if o.name in names)}
            if names
            else {}
        )

    return journal.changing(change)


def new_records(
    root: str,
    agenda: Agenda,
    fitted: Fitted,
    written: Written,
    profiles: Mapping[int, Profiles],
    arrived: Profiles,
) -> dict[str, bytes | None]:
    """By file name, what later runs need to know of the parts written. None is to be removed."""
    setup, journal = agenda.setup, agenda.journal
    if not setup.options.append and not setup.recipe.labels_from_logs:
        return {}
    files, new = setup.published.files if setup.published else (), dict[str, bytes | None]()
    stored, lumped = {file.name: file for file in files}, dict[int, Profiles]()
    if setup.published and not any(
        records.profiles_name(each.number) in stored for each in journal.publications
    ):
        # Days that were written without append have one profile, which goes with the last.
        last = [each for each in setup.journal.publications if each.kept][-1]
        lumped[last.number] = {profile.of_day(last.kept[-1].stem): setup.profiles["rows"]}
    for each in (own for own in journal.publications if own.number in {*profiles, *lumped}):
        number = each.number
        old = lumped.get(number) or records.stored_profiles(root, files, number)
        is_whole = all((number, part.stem) in agenda.work.parts for part in each.parts if part.rows)
        is_by_day = all(profile.of_day(part.stem) in old for part in each.parts if part.rows)
        redone = {
            profile.of_day(stem): profile.Profile()
            for at, stem in agenda.work.parts
            if at == number
        }
        own = old | redone | profiles.get(number, {}) if is_whole or is_by_day else old
        for day in each.kept:
            if (name := profile.of_day(day.stem)) in arrived:
                own[records.on_arrival(day.stem)] = arrived[name]
        new[records.profiles_name(number)] = profile.to_json(**own)
        if number in written.by_publication:
            results = [*written.by_publication[number], *written.arrivals]
            used, before = (
                _work_files(root, results, USED_IDS),
                stored.get(records.used_ids_name(number)),
            )
            is_known = used and (before or is_whole)
            used += [store.read_bytes(before.uri(root))] if before else []
            new[records.used_ids_name(number)] = (
                merged_records(fitted, used).to_bytes() if is_known else None
            )
    return new


def _work_files(root: str, results: Sequence[WriteResult], name: str) -> list[bytes]:
    files = (file for result in results for file in result.files if file.name == name)
    return [store.read_bytes(file.uri(root)) for file in files]
