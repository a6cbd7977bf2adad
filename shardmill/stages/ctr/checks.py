"""Checking new days before they are published: each is held back, warned of, or found sound."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Day, Finding, Journal
from shardmill.engine import profile
from shardmill.engine.state import Fitted
from shardmill.errors import ShardmillError
from shardmill.plugins.jobs.ctr import checks, misplaced_days
from shardmill.plugins.jobs.ctr.broken_days import RECENT_DAYS, ProfiledDay, signs_of_breakage
from shardmill.plugins.jobs.ctr.checks import Measure
from shardmill.plugins.jobs.ctr.lost_values import values_lost
from shardmill.recipe.model import looks_across_rows
from shardmill.stages.ctr.append import is_named
from shardmill.stages.ctr.audit import show_held_days
from shardmill.stages.ctr.planning import Agenda
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.tallying import Profiles, totals_of
from shardmill.stages.ctr.writing_days import Written
from shardmill.stages.run import Run
from shardmill.storage import store

HELD_EVENT, DOUBTFUL_EVENT = "shardmill.day.held", "shardmill.day.doubtful"
NAMED_FINDINGS = 10
# Fewer events than this may match no row by chance.
UNMATCHED_EVENTS = 100
# An input's address, and what was found in it.
Found = tuple[str, Finding]


@dataclass(frozen=True)
class NewDays:
    """The days that a run is about to add, and what their rows were like."""

    days: Sequence[ProfiledDay]
    # By each day's stem, how many rows fall in each hour.
    hours: Mapping[str, Mapping[int, int]]
    # What earlier stages have found, by input.
    findings: Sequence[Found] = ()
    # The days of which some rows have waited, with the profile of those rows' labels.
    labelled: Sequence[ProfiledDay] = ()


def new_days_of(
    agenda: Agenda,
    journal: Journal,
    written: Written,
    profiles: Mapping[int, Profiles],
    arrived: Profiles,
) -> NewDays:
    """The days of the main log that are new or restated, as they have been written."""
    days, hours = list[ProfiledDay](), dict[str, Mapping[int, int]]()
    for each in (own for own in journal.publications if own.number in written.by_publication):
        totals, found = (
            totals_of(written.by_publication[each.number]),
            arrived or profiles[each.number],
        )
        for day in (own for own in each.kept if own.stem in agenda.changed):
            days.append(ProfiledDay(_as_it_arrived(day), found.get(profile.of_day(day.stem), {})))
            timed = agenda.surveys.get(day.stem) or totals.get(day.stem)
            hours[day.stem] = timed.rows_by_hour if timed else {}
    names, latest = (
        {label.output_name for label in agenda.setup.recipe.labels_from_logs},
        journal.publications[-1],
    )
    labelled = [
        ProfiledDay(agenda.by_stem[part.stem], {name: own[name] for name in names & own.keys()})
        for part in (latest.parts if names and agenda.setup.published else ())
        if (own := profiles[latest.number].get(profile.of_day(part.stem)))
    ]
    return NewDays(days, hours, labelled=labelled)


def checked_logs(agenda: Agenda, journal: Journal, fitted: Fitted) -> Iterator[Found]:
    """What is plainly wrong with the new days of the second logs."""
    hours = {stem: each.rows_by_hour for stem, each in agenda.surveys.items()}
    reached = max((day.spans[-1][1] for day in journal.days if day.spans), default=0)
    for log in fitted.recipe.logs if agenda.setup.options.append else ():
        earlier, recipe = (
            _before(agenda.setup.journal.of_log(log), agenda.changed),
            fitted.plan.logs[log].recipe,
        )
        days = [day for day in journal.counted if day.log == log and day.stem in agenda.changed]
        recent = [ProfiledDay(day, {}) for day in earlier.counted if day.log == log and day.rows][
            -RECENT_DAYS:
        ]
        yield from misplaced_days.repeats(recipe, days, earlier)
        yield from misplaced_days.wrong_clocks(recipe, days, hours, earlier)
        yield from misplaced_days.overlaps(days, earlier)
        for day in days:
            signs = signs_of_breakage(fitted.of_log(log), ProfiledDay(day, {}), recent)
            yield from (
                (day.input.uri, each)
                for each in signs
                if not _is_late_supplement(day, each, earlier)
            )
            for name, credits in day.credits.items():
                has_rows = day.spans and day.spans[0][0] <= reached
                if has_rows and credits.unmatched >= UNMATCHED_EVENTS and not any(credits.delays):
                    text = (
                        "none of its events is credited to a row. Check both logs' keys and clocks"
                    )
                    yield (
                        day.input.uri,
                        Finding(check="join", column=name, value=0, limit=1, text=text),
                    )


def _as_it_arrived(day: Day) -> Day:
    """A day with all its rows, though some or all of them wait for their labels."""
    return day if day.until is None else day.model_copy(update={"rows": day.events or 0})


def _before(journal: Journal, stems: Collection[str]) -> Journal:
    """A journal without the days that are being restated, which their new rows may well repeat."""
    days = {
        day.stem: _as_it_arrived(day).model_dump(include={"rows"})
        for day in journal.days
        if day.until
    }
    return journal.updating_days(days | {stem: {"rows": 0, "row_sample": ""} for stem in stems})


def _is_late_supplement(day: Day, finding: Finding, earlier: Journal) -> bool:
    """Whether a day has few rows because it only adds some that were missing from earlier ones."""
    is_restated = any(each.stem == day.stem for each in earlier.days)
    is_late = day.last_hour is not None and day.last_hour <= (earlier.last_hour or 0)
    return finding.check == "rows" and is_late and day.events is not None and not is_restated


def checked_days(
    run: Run, setup: RunSetup, journal: Journal, fitted: Fitted, new: NewDays
) -> Journal:
    """The journal with the days' figures. One that is held and not accepted stops the run."""
    kept = setup.profiles["rows"] if setup.published else {}
    fitted_on = setup.profiles.get("baseline", kept)
    measures = [checks.measures_of(fitted, each.profile, kept, fitted_on) for each in new.days]
    labelled = [checks.measures_of(fitted, each.profile, kept, fitted_on) for each in new.labelled]
    held, doubtful = [*new.findings, *_plain_faults(run, setup, fitted, new)], list[Found]()
    for (day, _), own in zip([*new.days, *new.labelled], [*measures, *labelled], strict=True):
        for measure in own if setup.published else ():
            given = getattr(setup.options, f"max_{measure.check}")
            if finding := _past_limit(measure, given):
                (doubtful if given is None else held).append((day.input.uri, finding))
    doubtful = [
        (uri, finding)
        for uri, finding in doubtful
        if not any(uri == other and finding.column == each.column for other, each in held)
    ]
    show_held_days(run, setup, fitted, new.days, held)
    _report(run, setup, held, doubtful, journal.counted)
    fields: dict[str, dict[str, Any]] = {
        day.stem: {"figures": checks.figures_of(fitted, found, own), "findings": ()}
        for (day, found), own in zip(new.days, measures, strict=True)
    }
    for day, found in new.labelled:
        figures = fields.get(day.stem, {}).get("figures", day.figures)
        rate = checks.figures_of(fitted, found, []).label_rate
        fields.setdefault(day.stem, {})["figures"] = figures.model_copy(update={"label_rate": rate})
    for uri, day in {day.input.uri: day for day in journal.counted}.items() if held else ():
        if own_findings := tuple(finding for at, finding in held if at == uri):
            fields.setdefault(day.stem, {})["findings"] = own_findings
    return journal.updating_days(fields)


def _plain_faults(run: Run, setup: RunSetup, fitted: Fitted, new: NewDays) -> Iterator[Found]:
    """What holds a day back though no limit was given."""
    days = [day for day, _ in new.days]
    journal = _before(setup.journal, {day.stem for day in days})
    recent = _recent_days(
        run,
        setup,
        journal,
        records.on_arrival if fitted.recipe.labels_from_logs else profile.of_day,
    )
    limits = {"unseen": setup.options.max_unseen, "label_change": setup.options.max_label_change}
    yield from misplaced_days.repeats(fitted.recipe, days, journal)
    yield from misplaced_days.wrong_clocks(fitted.recipe, days, new.hours, journal, setup.window)
    if looks_across_rows(fitted.recipe):
        yield from misplaced_days.overlaps(days, journal)
    usual = _recent_days(run, setup, setup.journal, profile.of_day) if new.labelled else []
    for each in new.labelled if limits["label_change"] is None else ():
        signs = signs_of_breakage(fitted, each, usual)
        yield from ((each.day.input.uri, own) for own in signs if own.check == "label_change")
    for each in new.days:
        findings = [
            f
            for f in signs_of_breakage(fitted, each, recent)
            if not _is_late_supplement(each.day, f, journal)
        ]
        if setup.published:
            findings += checks.tokens_without_ids(fitted, each.profile)
            findings += values_lost(fitted, each.profile, setup.profiles["rows"])
        for finding in findings:
            # A limit that the user gave takes the place of ours.
            if limits.get(finding.check) is None:
                yield each.day.input.uri, finding


def _recent_days(
    run: Run, setup: RunSetup, journal: Journal, name_of: Callable[[str], str]
) -> list[ProfiledDay]:
    if not setup.published:
        return []
    has_rows = {part.stem for part in journal.parts if part.rows}
    days = [day for day in journal.kept if day.stem in has_rows][-RECENT_DAYS:]
    names = {day.stem: name_of(day.stem) for day in days}
    profiles = records.profiles_of(run.workspace.root, setup.published.files, journal, names)
    if days and not any(profiles):  # they were written without append, and have one profile
        profiles[-1] = setup.profiles["rows"]
    return list(map(ProfiledDay, days, profiles))


def _past_limit(measure: Measure, given: float | None) -> Finding | None:
    limit = measure.usual_limit if given is None else given
    if measure.value <= limit:
        return None
    flag = f"--max-{measure.check.replace('_', '-')}"
    advice = (
        f"To hold such a day back, set {flag}"
        if given is None
        else f"{flag} allows {100 * given:g}%"
    )
    text = f"{measure.text} in the days kept. {advice}"
    return Finding(
        check=measure.check, column=measure.column, value=measure.value, limit=limit, text=text
    )


def _report(
    run: Run, setup: RunSetup, held: list[Found], doubtful: list[Found], days: Sequence[Day]
) -> None:
    failed = [each for each in held if not is_named(each[0], setup.options.accept)]
    if published := [each for each in (*held, *doubtful) if each not in failed]:
        for line in _lines(published):
            run.note(line)
        run.page.emit(DOUBTFUL_EVENT, run.workspace.root, _payload(published))
    if failed:
        run.page.emit(HELD_EVENT, run.workspace.root, _payload(failed))
        name = _short_name(failed[0][0], days)
        raise ShardmillError(
            f"{' '.join(_lines(failed))} Nothing was published. Mend the input and run again, or "
            f"give --accept {name} or --skip {name}."
        )


def _lines(findings: Sequence[Found]) -> list[str]:
    rest = len(findings) - NAMED_FINDINGS
    more = [f"And so for {rest:,} more columns or days."] if rest > 0 else []
    return [*(finding.about(uri) for uri, finding in findings[:NAMED_FINDINGS]), *more]


def _payload(findings: Sequence[Found]) -> dict[str, Any]:
    shown = [
        {"input": uri, **finding.model_dump(exclude={"text"})}
        for uri, finding in findings[:NAMED_FINDINGS]
    ]
    return {"message": " ".join(_lines(findings)), "findings": shown}


def _short_name(uri: str, days: Sequence[Day]) -> str:
    """An input's file name, or its path if another new input has that name too."""
    twins = [day for day in days if store.name(day.input.uri) == store.name(uri)]
    return store.name(uri) if len(twins) == 1 else uri
