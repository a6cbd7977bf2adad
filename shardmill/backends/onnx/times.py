"""Reading times in ONNX, which has no calendar of its own."""

import math
import re
from datetime import datetime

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
FIELDS = {"Y": r"\d{4}", "y": r"\d\d", "m": "0[1-9]|1[0-2]", "d": r"\d\d", "H": r"[01]\d|2[0-3]"}
FIELDS |= dict.fromkeys("MS", r"[0-5]\d")
# As `strptime` has them.
DEFAULTS = {"Y": 1900, "m": 1, "d": 1, "H": 0, "M": 0, "S": 0}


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
    elif re.fullmatch(r"(%[Yy])?(%[mdHMS]){1,5}", time_format):
        example = datetime(2000, 1, 1).strftime(time_format)
        seconds = _from_digits(text.unless(is_missing, example), time_format[1::2]).cast(NUMBER)
    else:
        raise Inexact(
            "only iso, unix, unix_ms, excel and patterns of digits alone are read there, not "
            f"{time_format!r}"
        )
    return seconds.unless(is_missing, math.nan)


def _from_iso(text: Tensor) -> Tensor:
    """Microseconds since 1970."""
    text = text.requiring(text.matches(ISO), "expected a time in ISO 8601")
    before_t, after_t = parts(parts(parts(text, "U", 2)[0], "Z", 2)[0], "T", 2)
    date, after_space = parts(before_t, " ", 2)
    clock, east = parts(after_t + after_space, "+", 2)
    clock, west = parts(clock, "-", 2)
    days = _days(*map(as_integers, parts(date, "-", 3)))
    clock, after_point = parts(trimmed(clock), ".", 2)
    clock, after_comma = parts(clock, ",", 2)
    fraction = after_point + after_comma
    micros = (~fraction.is_missing()).choose(
        lambda: as_numbers(text.spread("0.", TEXT) + fraction + "0e6").cast(INTEGER),
        lambda: text.spread(0, INTEGER),
        INTEGER,
    )
    return (days * DAY + _seconds(clock) - _offset(east) + _offset(west)) * 10**6 + micros


def _from_digits(text: Tensor, fields: str) -> Tensor:
    """Seconds since 1970, from fields that have their leading zeros and nothing between them."""
    pattern = "".join(f"({FIELDS[letter]})" for letter in fields)
    digits = as_integers(text.requiring(text.matches(pattern), "expected a time with all digits"))
    found = {letter: digits.spread(value, INTEGER) for letter, value in DEFAULTS.items()}
    for letter in reversed(fields):
        found[letter], digits = digits if letter == "Y" else digits % 100, digits // 100
    year = (found["y"] + 31) % 100 + 1969 if "y" in fields else found["Y"]
    days = _days(year, found["m"], found["d"])
    return days * DAY + found["H"] * 3600 + found["M"] * 60 + found["S"]


def _days(year: Tensor, month: Tensor, day: Tensor) -> Tensor:
    """Days since 1970."""
    months = (year - FIRST_YEAR) % CYCLE_YEARS * 12 + month - 1
    in_cycle = months.picks(MONTH_STARTS, INTEGER) + day - 1
    exists = (year > 0) & (day > 0) & (in_cycle < (months + 1).picks(MONTH_STARTS, INTEGER))
    days = in_cycle.requiring(exists, "expected a date that exists")
    return days + (year - FIRST_YEAR) // CYCLE_YEARS * CYCLE_DAYS


def _offset(zone: Tensor) -> Tensor:
    """The seconds of an offset that is written 05, 0530 or 05:30."""
    hours, minutes = parts(zone, ":", 2)
    digits = as_integers(hours + minutes)
    digits = digits.unless(zone.matches(".."), digits * 100)
    return digits // 100 * 3600 + digits % 100 * 60


def _seconds(clock: Tensor) -> Tensor:
    hours, minutes, seconds = map(as_integers, parts(clock, ":", 3))
    return hours * 3600 + minutes * 60 + seconds
