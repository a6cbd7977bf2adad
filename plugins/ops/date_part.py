"""Times to their parts."""

from typing import ClassVar, Literal

from shardmill.expressions.expr import Expr, where
from shardmill.recipe.op import Op, TakesText

Part = Literal["year", "month", "day", "weekday", "weekend", "hour", "minute"]
DAY = 86_400
THURSDAY = 4
# The calendar repeats after 400 years. One such era began this many days before 1970, on 1 March.
ERA_DAYS, DAYS_BEFORE_1970 = 146_097, 719_468


class DatePart(TakesText, Op):
    """One part of a time, in UTC, as a number. Sunday is weekday 0.

    Example: `date_part: hour`.

    `format` is `iso`, `unix`, `unix_ms`, `excel` or a `strptime` pattern. `iso` also takes any
    spelling that reads in only one way, such as `25 Dec 2026`, and refuses `03/04/2026`. A zone is
    an offset, `UTC` or `GMT`.
    """

    shorthand: ClassVar[str] = "part"
    part: Part
    format: str = "iso"

    def lower(self, x: Expr) -> Expr:
        seconds = x.to_seconds(self.format).floor()
        if self.part == "minute":
            return _divmod(_divmod(seconds, 60)[0], 60)[1]
        if self.part == "hour":
            return _divmod(_divmod(seconds, 3600)[0], 24)[1]
        days = _divmod(seconds, DAY)[0]
        if self.part not in ("weekday", "weekend"):
            return _date_of(days)[self.part]
        weekday = _divmod(days + THURSDAY, 7)[1]
        if self.part == "weekday":
            return weekday
        return where(weekday.is_missing(), weekday, weekday.equals(0) | weekday.equals(6))


def _divmod(x: Expr, divisor: int) -> tuple[Expr, Expr]:
    quotient = (x / divisor).floor()
    return quotient, x - quotient * divisor


def _date_of(days: Expr) -> dict[str, Expr]:
    """The date of a day since 1970. Years are counted from March, so leap days come last."""
    era, day_of_era = _divmod(days + DAYS_BEFORE_1970, ERA_DAYS)
    century, quarter_days = _divmod(4 * day_of_era + 3, ERA_DAYS)
    year, quarter_days = _divmod(4 * (quarter_days / 4).floor() + 3, 1461)
    # From March on, every five months have 153 days.
    month, fifths = _divmod(5 * (quarter_days / 4).floor() + 2, 153)
    is_next_year = month > 9
    return {
        "year": 400 * era + 100 * century + year + is_next_year,
        "month": month + where(is_next_year, -9, 3),
        "day": (fifths / 5).floor() + 1,
    }
