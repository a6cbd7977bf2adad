"""Dates and times as seconds since 1970, in UTC."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.token_table import TokenTable

UNIX_UNITS = {"unix": 1, "unix_ms": 1000}
# A spreadsheet's serial dates count days, and this one is 1 January 1970.
EXCEL, EXCEL_EPOCH = "excel", 25_569
SECONDS_A_DAY = 86_400
# What to try, besides `iso`, on a column whose format is not given.
TIME_PATTERNS = [
    f"{day}{clock}"
    for day in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y", "%d/%m/%y", "%m/%d/%y")
    for clock in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
]
# The years 1 to 9999.
EARLIEST, LATEST = -62_135_596_800, 253_402_300_799
_UNIX_TIME = re.compile(r"\d{9,}(\.\d*)?")


def seconds_of(column: pa.Array, time_format: str) -> Array:
    """Parse a column of times. Empty text gives NaN, and text that is no time gives infinity."""
    distinct = TokenTable()
    positions = distinct.add(text_of(column))
    texts = distinct.tokens()
    seconds = _with_arrow(texts, time_format)
    # Arrow also reads the year 0, which a single value, as in a request, cannot have.
    for at in np.flatnonzero(np.isinf(seconds) | (seconds < EARLIEST)):
        seconds[at] = second_of(texts[at].as_py(), time_format)
    return seconds[positions]


def second_of(text: str, time_format: str) -> float:
    """Parse one time, as `seconds_of` does."""
    if not text:
        return np.nan
    if time_format not in (*UNIX_UNITS, EXCEL):
        return moment.timestamp() if (moment := moment_of(text, time_format)) else np.inf
    with suppress(ValueError):
        seconds = float(_from_number(float(text), time_format))
        return seconds if EARLIEST <= seconds <= LATEST else np.inf
    return np.inf


def moment_of(text: str, time_format: str) -> datetime | None:
    """Parse `iso` or a pattern. A time with no zone is in UTC."""
    if "%Z" in time_format and "%z" not in time_format and not re.search("UTC|GMT", text, re.I):
        return None  # strptime would take the host's own zone names, and then ignore them
    try:
        moment = (
            _unambiguous(text) if time_format == "iso" else datetime.strptime(text, time_format)
        )
        moment.utcoffset()  # dateutil lets an offset of a day or more through, which fails here
    except (ValueError, ArithmeticError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def why_not_a_time(value: str, time_format: str, limits: str = "") -> str:
    advice = "Give its format: iso, unix, unix_ms, excel, or a pattern such as %d/%m/%Y"
    if time_format == "iso" and _UNIX_TIME.fullmatch(value):
        advice = f"For Unix time, give the format {'unix_ms' if float(value) > 1e11 else 'unix'}"
    elif re.search(r" (?!AM|PM|UTC|GMT)[A-Z]{2,5}\b", value):
        advice = "Write its zone as an offset, such as -05:00: a zone's letters are ambiguous"
    return f"expected a time in the format {time_format!r}{limits}, found {value!r}. {advice}"


def _from_number(numbers: Any, time_format: str) -> Any:
    if time_format in UNIX_UNITS:
        return numbers / UNIX_UNITS[time_format]
    # To the nearest second, or 10:00 might fall just short of its hour.
    with np.errstate(over="ignore"):
        return np.floor((numbers - EXCEL_EPOCH) * SECONDS_A_DAY + 0.5)


def _with_arrow(texts: pa.Array, time_format: str) -> Array:
    """The usual cases, fast. The rest are left infinite."""
    import pyarrow.compute as pc

    present = pc.if_else(pc.equal(texts, ""), None, texts)
    if time_format in (*UNIX_UNITS, EXCEL):
        with suppress(pa.ArrowInvalid):
            numbers = present.cast(pa.float64()).fill_null(np.inf).to_numpy()
            seconds = _from_number(numbers, time_format)
            return np.where((seconds >= EARLIEST) & (seconds <= LATEST), seconds, np.inf)
    elif time_format == "iso":
        for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
            with suppress(pa.ArrowInvalid):
                return _seconds(present.cast(kind).cast(pa.timestamp("us")).cast(pa.int64()), 1e6)
    else:
        with suppress(pa.ArrowException):
            times = pc.strptime(present, time_format, "s", error_is_null=True)
            # Arrow rolls 30 February over into March; writing the time back shows that.
            exact = pc.if_else(pc.equal(pc.strftime(times, time_format), present), times, None)
            return _seconds(exact.cast(pa.int64()), 1)
    return np.full(len(texts), np.inf)


def _seconds(ticks: pa.Array, per_second: float) -> Array:
    return np.asarray(ticks.cast(pa.float64(), safe=False).fill_null(np.inf)) / per_second  # type: ignore[no-any-return]


def _unambiguous(text: str) -> datetime:
    """ISO 8601, or another spelling that can be read in only one way."""
    from dateutil import parser

    if _UNIX_TIME.fullmatch(text):  # whose first digits would pass for a year, month and day
        raise ValueError(text)
    with suppress(ValueError):
        return datetime.fromisoformat(text)
    # dateutil reads UTC+2 as POSIX does, two hours behind. JavaScript adds the zone's name.
    text = re.sub(r"(?i)(?:UTC|GMT) ?([-+][\d:]+)(?: \(.*\))?$", r" \1", text)
    if not re.search(r"(?<!\d)\d{4}(?!\d)", text) or len(text) > 64:
        raise ValueError(text)
    year_first = bool(re.match(r"\d{4}", text))
    one = parser.parse(text, default=datetime(2000, 1, 1), tzinfos=_zone)
    other = parser.parse(text, default=datetime(2004, 3, 3), dayfirst=not year_first, tzinfos=_zone)
    if one != other:
        raise ValueError(text)
    return one


def _zone(name: str | None, offset: int | None) -> Any:
    """The seconds ahead of UTC. A name alone, such as EST or IST, means several zones."""
    if name and offset is None:
        raise ValueError(name)
    return offset
