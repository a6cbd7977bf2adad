"""The signs that a day is plainly broken, which hold it back whatever the options.

Each compares the day with the last days kept, and leaves room for chance. The limits lie far
beyond a week's usual swings.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from typing import NamedTuple

from shardmill.dataset.daily.journal import Day, Finding
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.state import Fitted
from shardmill.engine.write.row_sample import sample_from_text
from shardmill.tables.mergeable import merged
from shardmill.tables.rejects import BAD_ROWS

RECENT_DAYS = 14
# How many times higher or lower the odds of a label, and the size of amounts, may be.
ODDS_FACTOR, AMOUNT_FACTOR = 3, 10
# How many times fewer rows a day may have, or values a column.
FEWER_FACTOR = 5
BAD_SHARE = 0.1
# A difference must be this many standard errors. Chance gives that once in 150,000 times.
STANDARD_ERRORS = 4.5
# With fewer rows or values than this, little can be told.
ENOUGH = 30


class ProfiledDay(NamedTuple):
    """A day, and the profile of its rows. That is empty if the day was added with others' rows."""

    day: Day
    profile: Profile


Sign = Callable[[ProfiledDay, Sequence[ProfiledDay]], Finding | None]


def signs_of_breakage(
    fitted: Fitted, new: ProfiledDay, recent: Sequence[ProfiledDay]
) -> Iterator[Finding]:
    """What is plainly wrong with a new day. `recent` has the last days kept, oldest first."""
    # An accepted day is no measure of what is usual.
    usual = [each for each in recent if not each.day.findings] or recent
    for sign in _signs(fitted):
        if not (finding := sign(new, usual)):
            continue
        was_accepted = any(finding.is_like(old) for each in recent for old in each.day.findings)
        # Two days in a row show a change that has come to stay.
        if not was_accepted or any(sign(new, [each]) for each in recent[-2:]):
            yield finding


def _signs(fitted: Fitted) -> Iterator[Sign]:
    recipe = fitted.recipe
    yield from (_bad_rows, _doubled_rows)
    if not (recipe.split and recipe.split.files):  # a test set has its own size
        yield _few_rows
    for label in recipe.labels if not recipe.group else ():
        yield _of_column(label.output_name, _label_rate if label.kind == "binary" else _amounts)
    for output in fitted.plan.outputs:
        yield _of_column(output.name, _amounts)
        if not any(node.look_back for node in output.node.lineage):
            yield from (_of_column(output.name, sign) for sign in (_empty, _constant))


def _of_column(
    name: str, sign: Callable[[FeatureProfile, list[FeatureProfile]], Finding | None]
) -> Sign:
    def judge(new: ProfiledDay, usual: Sequence[ProfiledDay]) -> Finding | None:
        own = (each.profile.get(name) for each in usual)
        before, now = [each for each in own if each and each.rows], new.profile.get(name)
        finding = sign(now, before) if now and now.rows and before else None
        return finding and finding.model_copy(update={"column": name})

    return judge


def _bad_rows(new: ProfiledDay, usual: Sequence[ProfiledDay]) -> Finding | None:
    def share(day: Day) -> float:
        return day.dropped.get(BAD_ROWS, 0) / max(day.input.rows or 0, 1)

    bad = new.day.dropped.get(BAD_ROWS, 0)
    limit = max([BAD_SHARE, *(2 * share(each.day) for each in usual)])
    if share(new.day) <= min(limit, 0.9) or (bad < 10 and bad <= new.day.rows):
        return None
    text = f"{bad:,} of its {new.day.input.rows:,} rows are bad. --on-bad-row stop shows why"
    return Finding(check="bad_rows", value=share(new.day), limit=limit, text=text)


def _few_rows(new: ProfiledDay, usual: Sequence[ProfiledDay]) -> Finding | None:
    def rows_a_day(day: Day) -> float:
        hours = (day.last_hour or 0) - (day.first_hour or day.last_hour or 0)
        return day.rows / max(round(hours / 24), 1)

    sizes = [rows_a_day(each.day) for each in usual] or [0]
    # Where small files are common, as the last part of an export is, another one is no sign.
    limit = min(statistics.median(sizes) / FEWER_FACTOR, min(sizes) / 2)
    if statistics.median(sizes) < 3 * ENOUGH or new.day.rows >= limit:
        return None
    text = f"it gives {new.day.rows:,} rows, against a usual {statistics.median(sizes):,.0f}"
    return Finding(check="rows", value=new.day.rows, limit=limit, text=text)


def _doubled_rows(new: ProfiledDay, usual: Sequence[ProfiledDay]) -> Finding | None:
    counts = sample_from_text(new.day.row_sample).values()
    before = [n for each in usual for n in sample_from_text(each.day.row_sample).values()]
    if len(counts) < ENOUGH or 2 * before.count(1) <= len(before) or not before:
        return None
    if (times := math.gcd(*counts)) < 2:
        return None
    text = f"it holds each row {times} times, which the last days did not"
    return Finding(check="repeat", value=times, limit=1, text=text)


def _label_rate(now: FeatureProfile, usual: list[FeatureProfile]) -> Finding | None:
    before = merged(deepcopy(usual))
    table = [[int(each.bins[0]), int(each.bins[1])] for each in (now, before)]
    odds_now, odds_before = ((ones + 0.5) / (zeros + 0.5) for zeros, ones in table)
    factor = max(odds_now / odds_before, odds_before / odds_now)
    if factor <= ODDS_FACTOR or _g_statistic(table) < STANDARD_ERRORS**2:
        return None
    rates = [each.bins[1] / each.rows for each in (now, before)]
    text = f"its rate is {rates[0]:.2%}, against {rates[1]:.2%} in the last days"
    return Finding(check="label_change", value=factor, limit=ODDS_FACTOR, text=text)


def _g_statistic(table: list[list[int]]) -> float:
    """The likelihood ratio test that two rows of counts have the same shares."""
    total, by_column = sum(map(sum, table)), list(map(sum, zip(*table, strict=True)))
    return 2 * sum(
        count * math.log(count * total / (sum(row) * column))
        for row in table
        for count, column in zip(row, by_column, strict=True)
        if count
    )


def _amounts(now: FeatureProfile, usual: list[FeatureProfile]) -> Finding | None:
    both = now, merged(deepcopy(usual))
    if min(each.amounts for each in both) < 5:
        return None
    means = [each.exponents / each.amounts for each in both]
    squared_errors = [
        max(each.squared_exponents / each.amounts - mean**2, 1) / each.amounts
        for each, mean in zip(both, means, strict=True)
    ]
    doublings = abs(means[0] - means[1])
    if doublings <= max(math.log2(AMOUNT_FACTOR), STANDARD_ERRORS * math.sqrt(sum(squared_errors))):
        return None
    factor, way = 2 ** min(doublings, 1000), "larger" if means[0] > means[1] else "smaller"
    text = f"its numbers are about {float(f'{factor:.1g}'):g} times {way} than in the last days"
    return Finding(check="amounts", value=factor, limit=AMOUNT_FACTOR, text=text)


def _empty(now: FeatureProfile, usual: list[FeatureProfile]) -> Finding | None:
    share, lowest = 1 - now.missing / now.rows, min(1 - each.missing / each.rows for each in usual)
    is_clear = lowest * now.rows >= ENOUGH or (lowest == 1 and share == 0 and now.rows >= 10)
    if not is_clear or share >= lowest / FEWER_FACTOR:
        return None
    text = f"it has a value in {share:.1%} of the rows, against {lowest:.1%} or more before"
    return Finding(check="empty", value=share, limit=lowest / FEWER_FACTOR, text=text)


def _constant(now: FeatureProfile, usual: list[FeatureProfile]) -> Finding | None:
    # A single file may have held many days, and then its weekday varied.
    if len(usual) < 3 or now.low is None or now.low != now.high or now.missing:
        return None
    commonest = statistics.mean(int(each.bins.max()) / max(each.values, 1) for each in usual)
    if now.rows < 3 * ENOUGH or commonest > 0.8 or any(each.low == each.high for each in usual):
        return None
    text = "it has one value in every row, which none of the last days had"
    return Finding(check="constant", value=1, limit=commonest, text=text)
