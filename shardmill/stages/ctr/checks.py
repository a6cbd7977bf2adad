"""Checking new days before they are published: each is held back, warned of, or found sound."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from shardmill.dataset.daily import records
from shardmill.dataset.daily.journal import Day, Finding
from shardmill.engine.state import Fitted
from shardmill.errors import ShardmillError
from shardmill.plugins.jobs.ctr import checks, misplaced_days
from shardmill.plugins.jobs.ctr.broken_days import RECENT_DAYS, ProfiledDay, signs_of_breakage
from shardmill.plugins.jobs.ctr.checks import Measure
from shardmill.plugins.jobs.ctr.lost_values import values_lost
from shardmill.stages.ctr.append import is_named
from shardmill.stages.ctr.audit import show_held_days
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.run import Run
from shardmill.storage import store

HELD_EVENT, DOUBTFUL_EVENT = "shardmill.day.held", "shardmill.day.doubtful"
NAMED_FINDINGS = 10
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


def checked_days(run: Run, setup: RunSetup, fitted: Fitted, new: NewDays) -> list[Day]:
    """The days with their figures. If one is held back and not accepted, none is published."""
    kept = setup.profiles["rows"] if setup.published else {}
    fitted_on = setup.profiles.get("baseline", kept)
    measures = [checks.measures_of(fitted, each.profile, kept, fitted_on) for each in new.days]
    held, doubtful = [*new.findings, *_plain_faults(run, setup, fitted, new)], list[Found]()
    for (day, _), own in zip(new.days, measures, strict=True):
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
    _report(run, setup, held, doubtful, [day for day, _ in new.days])
    return [
        day.model_copy(
            update={
                "figures": checks.figures_of(fitted, profile, own),
                "findings": tuple(finding for uri, finding in held if uri == day.input.uri),
            }
        )
        for (day, profile), own in zip(new.days, measures, strict=True)
    ]


def _plain_faults(run: Run, setup: RunSetup, fitted: Fitted, new: NewDays) -> Iterator[Found]:
    """What holds a day back though no limit was given."""
    journal, recent = setup.journal, _recent_days(run, setup)
    days = [day for day, _ in new.days]
    limits = {"unseen": setup.options.max_unseen, "label_change": setup.options.max_label_change}
    yield from misplaced_days.repeats(fitted.recipe, days, journal)
    yield from misplaced_days.wrong_clocks(fitted.recipe, days, new.hours, journal, setup.window)
    for each in new.days:
        findings = list(signs_of_breakage(fitted, each, recent))
        if setup.published:
            findings += checks.tokens_without_ids(fitted, each.profile)
            findings += values_lost(fitted, each.profile, setup.profiles["rows"])
        for finding in findings:
            # A limit that the user gave takes the place of ours.
            if limits.get(finding.check) is None:
                yield each.day.input.uri, finding


def _recent_days(run: Run, setup: RunSetup) -> list[ProfiledDay]:
    if not setup.published:
        return []
    days = [day for day in setup.journal.kept if day.rows][-RECENT_DAYS:]
    profiles = records.profiles_of(run.workspace.root, setup.published.files, setup.journal, days)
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
