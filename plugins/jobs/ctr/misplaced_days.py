"""Days that do not follow on from those before: they repeat one, or their clock is wrong."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from shardmill.dataset.daily.journal import Day, Finding, Journal
from shardmill.dataset.daily.spans import overlap, widened
from shardmill.dataset.daily.window import RollingWindow
from shardmill.engine.write.row_sample import sample_from_text, shared_rows
from shardmill.recipe.hours import HOURS_A_DAY, STRAY_GAP_HOURS, STRAY_SHARE, hour_text
from shardmill.recipe.model import Recipe
from shardmill.report.outcome import counted

REPEATED_SHARE = 0.75
# How many distinct rows it takes to tell a repeat from chance, with times and without.
TIMED_ROWS, UNTIMED_ROWS = 2, 30
WEEK, MONTH, HALF_YEAR = (days * HOURS_A_DAY for days in (7, 30, 180))


def repeats(recipe: Recipe, days: Sequence[Day], journal: Journal) -> Iterator[tuple[str, Finding]]:
    """The new days that have the rows of an earlier one, or may have."""
    needed = TIMED_ROWS if recipe.time else UNTIMED_ROWS
    earlier = [(day, sample_from_text(day.row_sample)) for day in journal.days if day.rows]
    for day in days:
        sample = sample_from_text(day.row_sample)
        for old, old_sample in reversed(earlier):
            shared, compared = shared_rows(sample, old_sample)
            share = shared / max(compared, 1)
            is_later = (day.first_hour or 0) > (old.last_hour or day.first_hour or 0)
            if compared >= needed and share >= REPEATED_SHARE:
                text = f"it repeats the rows of {old.input.uri}, which would then count twice"
            elif old.input.uri == day.input.uri and old.status == "expired" and not is_later:
                if compared >= UNTIMED_ROWS:
                    continue
                text = "it has changed since it expired, and may be that old day again"
            else:
                continue
            yield (
                day.input.uri,
                Finding(check="repeat", value=share, limit=REPEATED_SHARE, text=text),
            )
            break
        earlier.append((day, sample))


def overlaps(days: Sequence[Day], journal: Journal) -> Iterator[tuple[str, Finding]]:
    """The new days with rows that are not merely late: they repeat some, or precede all by far."""
    earlier = [day for day in journal.days if day.spans and not day.is_left_out]
    first_hour = min(
        (day.first_hour for day in earlier if day.first_hour is not None), default=None
    )
    for day in (each for each in days if each.spans):
        sample, inside = sample_from_text(day.row_sample), widened(day.spans or (), -1, -1)
        for old in (each for each in earlier if overlap(inside, each.spans or ())):
            shared, compared = shared_rows(sample, sample_from_text(old.row_sample))
            if TIMED_ROWS <= shared < REPEATED_SHARE * compared:
                text = f"it repeats some rows of {old.input.uri}, which would then count twice"
                yield (
                    day.input.uri,
                    Finding(check="repeat", value=shared / compared, limit=0, text=text),
                )
        if (
            first_hour is not None
            and day.first_hour is not None
            and day.first_hour < first_hour - HALF_YEAR
        ):
            own, began = hour_text(day.first_hour), hour_text(first_hour)
            text = f"it has rows of {own}, and the log began at {began}"
            gap = first_hour - day.first_hour
            yield day.input.uri, Finding(check="time", value=gap, limit=HALF_YEAR, text=text)


def wrong_clocks(
    recipe: Recipe,
    days: Sequence[Day],
    hours: Mapping[str, Mapping[int, int]],
    journal: Journal,
    window: RollingWindow | None = None,
) -> Iterator[tuple[str, Finding]]:
    """The new days with rows so far ahead of all others that their times cannot be right."""
    rows = sum((Counter(hours.get(day.stem, {})) for day in days), Counter[int]())
    # A window of one day loses all it had every night, so a jump must be longer than that.
    longest = max(window.hours, WEEK) if window and window.hours else HALF_YEAR
    if not recipe.time or not (jump := _first_jump(rows, journal.last_hour, longest)):
        return
    before, after = jump
    for day in days:
        if ahead := sum(n for hour, n in hours.get(day.stem, {}).items() if hour >= after):
            text = (
                f"it has {counted(ahead, 'row')} from {hour_text(after)} on, and the rows before "
                f"end at {hour_text(before)}. Windows would empty, and the days kept expire"
            )
            figures = {"value": after - before, "limit": STRAY_GAP_HOURS}
            yield (
                day.input.uri,
                Finding(check="time", column=recipe.time.column, text=text, **figures),
            )


def is_in_the_future(hour: int) -> bool:
    """Whether an hour has not come yet in any time zone."""
    return hour > time.time() / 3600 + HOURS_A_DAY


def _first_jump(rows: Counter[int], last_hour: int | None, longest: int) -> tuple[int, int] | None:
    """The hours on both sides of the first gap in time that no real log has."""
    hours = sorted({*rows, *filter(None, [last_hour])})
    later = total = rows.total()
    for before, after in pairwise(hours):
        later -= rows[before]
        gap = after - before
        if last_hour is not None and after <= last_hour:
            continue
        are_strays = gap > MONTH and later <= 10 * STRAY_SHARE * total
        leaves_the_present = gap > WEEK and is_in_the_future(after) and not is_in_the_future(before)
        if are_strays or leaves_the_present:
            return before, after
        if last_hour is not None and (
            gap > longest or (gap > STRAY_GAP_HOURS and later <= STRAY_SHARE * total)
        ):
            return before, after
    return None
