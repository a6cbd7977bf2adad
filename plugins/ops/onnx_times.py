"""The op `date_part` in ONNX, which has no calendar of its own."""

import numpy as np

from shardmill.dataset.exporting import Inexact
from shardmill.dataset.onnx.graph import INTEGER, NUMBER, Tensor
from shardmill.dataset.onnx.values import as_integers, as_numbers, parts, trimmed, truncated
from shardmill.kernels.times import EARLIEST, EXCEL, EXCEL_EPOCH, LATEST, UNIX_UNITS
from shardmill.plugins.ops.date_part import DAY, ISO, THURSDAY, DatePart

# The calendar repeats after 400 years. These are the days on which one such cycle's months begin.
FIRST_YEAR, CYCLE_YEARS, CYCLE_DAYS = 1970, 400, 146_097
MONTH_STARTS = np.arange(12 * CYCLE_YEARS + 1).astype("datetime64[M]").astype("datetime64[D]")
MONTH_STARTS = MONTH_STARTS.astype(np.int64)


def date_part(op: DatePart, text: Tensor) -> Tensor:
    """The part, as an integer, of each time that is there."""
    if op.format in (*UNIX_UNITS, EXCEL):
        exact = as_numbers(text.unless(text.is_missing(), "0"))
        if op.format == EXCEL:
            exact = (exact - EXCEL_EPOCH) * DAY + 0.5
        else:
            exact = exact / UNIX_UNITS[op.format]
        exact = exact.requiring((exact >= EARLIEST) & ~(exact > LATEST), "expected a time")
        whole = truncated(exact)
        seconds = whole.cast(INTEGER) - (whole > exact).cast(INTEGER)
    elif op.format == "iso":
        seconds = _from_iso(text.unless(text.is_missing(), "1970-01-01"))
    else:
        raise Inexact(f"only iso, unix, unix_ms and excel are read there, not {op.format!r}")
    if op.part in ("hour", "minute"):
        return seconds // 3600 % 24 if op.part == "hour" else seconds // 60 % 60
    days = seconds // DAY
    if op.part in ("weekday", "weekend"):
        weekday = (days + THURSDAY) % 7
        return weekday if op.part == "weekday" else (weekday % 6).equals(0).cast(INTEGER)
    in_cycle = days % CYCLE_DAYS
    month = in_cycle.cast(NUMBER).edges_reached(MONTH_STARTS[1:])
    if op.part == "day":
        return in_cycle - month.picks(MONTH_STARTS, INTEGER) + 1
    if op.part == "month":
        return month % 12 + 1
    return days // CYCLE_DAYS * CYCLE_YEARS + month // 12 + FIRST_YEAR


def _from_iso(text: Tensor) -> Tensor:
    """Whole seconds since 1970."""
    text = text.requiring(text.matches(ISO), "expected a time in ISO 8601")
    before_t, after_t = parts(parts(parts(text, "U", 2)[0], "Z", 2)[0], "T", 2)
    date, after_space = parts(before_t, " ", 2)
    clock, east = parts(after_t + after_space, "+", 2)
    clock, west = parts(clock, "-", 2)
    year, month, day = map(as_integers, parts(date, "-", 3))
    months = (year - FIRST_YEAR) % CYCLE_YEARS * 12 + month - 1
    in_cycle = months.picks(MONTH_STARTS, INTEGER) + day - 1
    exists = (year > 0) & (day > 0) & (in_cycle < (months + 1).picks(MONTH_STARTS, INTEGER))
    days = in_cycle.requiring(exists, "expected a date that exists")
    days = days + (year - FIRST_YEAR) // CYCLE_YEARS * CYCLE_DAYS
    clock = parts(parts(trimmed(clock), ".", 2)[0], ",", 2)[0]
    return days * DAY + _seconds(clock) - _offset(east) + _offset(west)


def _offset(zone: Tensor) -> Tensor:
    """The seconds of an offset that is written 05, 0530 or 05:30."""
    hours, minutes = parts(zone, ":", 2)
    digits = as_integers(hours + minutes)
    digits = digits.unless(zone.matches(".."), digits * 100)
    return digits // 100 * 3600 + digits % 100 * 60


def _seconds(clock: Tensor) -> Tensor:
    hours, minutes, seconds = map(as_integers, parts(clock, ":", 3))
    return hours * 3600 + minutes * 60 + seconds
