"""Reading times in ONNX, which has no calendar of its own."""

import math

import numpy as np

from shardmill.backends.onnx.graph import INTEGER, NUMBER, TEXT, Tensor
from shardmill.backends.onnx.values import as_integers, as_numbers, floored, parts, trimmed
from shardmill.backends.program import Inexact
from shardmill.expressions.notation import ISO
from shardmill.kernels.times import EARLIEST, EXCEL, EXCEL_EPOCH, LATEST, UNIX_UNITS
from shardmill.kernels.times import SECONDS_A_DAY as DAY

# The calendar repeats after 400 years. These are the days on which one such cycle's months begin.
FIRST_YEAR, CYCLE_YEARS, CYCLE_DAYS = 1970, 400, 146_097
MONTH_STARTS = np.arange(12 * CYCLE_YEARS + 1).astype("datetime64[M]").astype("datetime64[D]")
MONTH_STARTS = MONTH_STARTS.astype(np.int64)


def seconds_of(text: Tensor, time_format: str) -> Tensor:
    """Times as seconds since 1970. Text that is no time fails the run."""
    is_missing = text.is_missing()
    if time_format in (*UNIX_UNITS, EXCEL):
        seconds = as_numbers(text.unless(is_missing, "0"))
        if time_format == EXCEL:
            seconds = floored((seconds - EXCEL_EPOCH) * DAY + 0.5)
        else:
            seconds = seconds / UNIX_UNITS[time_format]
        seconds = seconds.requiring((seconds >= EARLIEST) & ~(seconds > LATEST), "expected a time")
    elif time_format == "iso":
        seconds = _from_iso(text.unless(is_missing, "1970-01-01")).cast(NUMBER) / 1e6
    else:
        raise Inexact(f"only iso, unix, unix_ms and excel are read there, not {time_format!r}")
    return seconds.unless(is_missing, math.nan)


def _from_iso(text: Tensor) -> Tensor:
    """Microseconds since 1970."""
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
    clock, after_point = parts(trimmed(clock), ".", 2)
    clock, after_comma = parts(clock, ",", 2)
    fraction = after_point + after_comma
    micros = (~fraction.is_missing()).choose(
        lambda: as_numbers(text.spread("0.", TEXT) + fraction + "0e6").cast(INTEGER),
        lambda: text.spread(0, INTEGER),
        INTEGER,
    )
    return (days * DAY + _seconds(clock) - _offset(east) + _offset(west)) * 10**6 + micros


def _offset(zone: Tensor) -> Tensor:
    """The seconds of an offset that is written 05, 0530 or 05:30."""
    hours, minutes = parts(zone, ":", 2)
    digits = as_integers(hours + minutes)
    digits = digits.unless(zone.matches(".."), digits * 100)
    return digits // 100 * 3600 + digits % 100 * 60


def _seconds(clock: Tensor) -> Tensor:
    hours, minutes, seconds = map(as_integers, parts(clock, ":", 3))
    return hours * 3600 + minutes * 60 + seconds
