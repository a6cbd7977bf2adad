"""What a run does about a day that fails a check: a warning or a refusal, and an event."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardmill.core import store
from shardmill.core.errors import ShardmillError
from shardmill.engine.daily.hours import hour_text
from shardmill.engine.daily.journal import Day
from shardmill.plugins.jobs.ctr.checks import Measure
from shardmill.tasks.append import is_named
from shardmill.tasks.recipe_plan import RunSetup
from shardmill.tasks.run import Run

HELD_EVENT, DOUBTFUL_EVENT = "shardmill.day.held", "shardmill.day.doubtful"
NAMED_FINDINGS = 10


class Finding(NamedTuple):
    """A figure of one day that is past its limit."""

    input: str
    check: str
    column: str
    value: float
    limit: float
    message: str
    # Whether it keeps the day from being published.
    fails: bool


def require_sound_days(
    run: Run, setup: RunSetup, days: Sequence[Day], measures: Sequence[list[Measure]]
) -> None:
    """Warn of doubtful days, and refuse to publish if one that is not accepted fails a check."""
    findings = _time_jumps(setup, days)
    for day, own in zip(days, measures, strict=True):
        findings += filter(None, (_judged(setup, day, measure) for measure in own))
    failed = [f for f in findings if f.fails and not is_named(f.input, setup.options.accept)]
    if doubtful := [each for each in findings if each not in failed]:
        for line in _lines(doubtful):
            run.note(line)
        run.page.emit(DOUBTFUL_EVENT, run.workspace.root, _payload(doubtful))
    if failed:
        run.page.emit(HELD_EVENT, run.workspace.root, _payload(failed))
        name = _short_name(failed[0].input, days)
        raise ShardmillError(
            f"{' '.join(_lines(failed))} Nothing was published. Mend the input and run again, or "
            f"give --accept {name} or --skip {name}."
        )


def _judged(setup: RunSetup, day: Day, measure: Measure) -> Finding | None:
    given: float | None = getattr(setup.options, f"max_{measure.check}")
    limit = measure.usual_limit if given is None else given
    if measure.value <= limit:
        return None
    flag = f"--max-{measure.check.replace('_', '-')}"
    advice = (
        f"To hold such a day back, set {flag}"
        if given is None
        else f"{flag} allows {100 * given:g}%"
    )
    if measure.check == "unseen" and not setup.options.grow and not setup.options.fitted:
        advice += ". If spare ids have run out, --grow adds more"
    message = (
        f"{day.input.uri}, column {measure.column}: {measure.text} in the days kept. {advice}."
    )
    figures = round(measure.value, 6), round(limit, 6)
    return Finding(
        day.input.uri, measure.check, measure.column, *figures, message, given is not None
    )


def _time_jumps(setup: RunSetup, days: Sequence[Day]) -> list[Finding]:
    """The first day so far ahead of all before it that they would expire, as with a wrong clock."""
    window, last, time = setup.window, setup.journal.last_hour, setup.recipe.time
    if not window or last is None or not time:
        return []
    # A window of one day loses all it had every night, so a jump must be longer than that.
    hours = max(window.hours or 0, 7 * 24)
    for day in sorted(days, key=lambda day: day.last_hour or 0):
        if day.last_hour is not None and window.hours and day.last_hour - last > hours:
            message = (
                f"{day.input.uri}, column {time.column}: its rows end at "
                f"{hour_text(day.last_hour)}, and those before at {hour_text(last)}, so that all "
                "the days kept would expire."
            )
            return [
                Finding(
                    day.input.uri, "time", time.column, day.last_hour - last, hours, message, True
                )
            ]
        last = max(last, day.last_hour or last)
    return []


def _lines(findings: Sequence[Finding]) -> list[str]:
    rest = len(findings) - NAMED_FINDINGS
    more = [f"And so for {rest:,} more columns or days."] if rest > 0 else []
    return [*(each.message for each in findings[:NAMED_FINDINGS]), *more]


def _payload(findings: Sequence[Finding]) -> dict[str, Any]:
    fields = ("input", "check", "column", "value", "limit")
    shown = [{name: getattr(each, name) for name in fields} for each in findings[:NAMED_FINDINGS]]
    return {"message": " ".join(_lines(findings)), "findings": shown}


def _short_name(uri: str, days: Sequence[Day]) -> str:
    """An input's file name, or its path if another new input has that name too."""
    twins = [day for day in days if store.name(day.input.uri) == store.name(uri)]
    return store.name(uri) if len(twins) == 1 else uri
