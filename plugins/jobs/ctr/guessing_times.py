"""Whether a column holds times, and in which format."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.kernels.times import EXCEL, TIME_PATTERNS, second_of, seconds_of
from shardmill.plugins.jobs.ctr.guessing_names import MISSING_NUMBERS, are_few, words_of
from shardmill.tables.numerals import NUMBER
from shardmill.tables.values import as_text

# The years 1995 to 2033, as Unix times and as a spreadsheet's serial dates.
USUAL_UNIX_TIMES, USUAL_SERIAL_DATES = (8e8, 2e9), (34_700, 48_950)
_TIME_NAME = re.compile(r"time|date|hour|\b(ts|at|day|dt)$")
# Such a name is a moment's, where `dwell_time` is a duration's.
_MOMENT_NAME = re.compile(
    r"time ?stamp|\bdate|^((event|click|log|request) )?time$|^day$|\b(ts|at|dt)$"
)
# Such a name is that of the row's own time, where `signup_date` is not.
EVENT_TIME_NAME = re.compile(
    r"((event|click|log|request|impression) )?(time ?stamp|(date ?)?time|date|ts|dt|day|hour)"
    r"|created at"
)
_SERIAL_DATE, _LONG_NUMBER = re.compile(r"\d{5}(\.\d+)?"), re.compile(r"\d{8,13}(\.\d+)?")
_WRITTEN_DATE = re.compile(r"\d[-/. ]\w+[-/., ]+\d")
_FORMATS_BY_DIGITS = {8: ["%Y%m%d", "%y%m%d%H"], 9: ["unix"], 10: ["unix"], 13: ["unix_ms"]}


def time_formats(words: str, values: Sequence[str]) -> list[str]:
    """The formats that read all of a column's values, or else all but a few, likeliest first."""
    sample = list(values[:: len(values) // 300 + 1])

    def nearly_all(fits: Sequence[object]) -> bool:
        return are_few(len(fits) - sum(map(bool, fits)), len(fits))

    formats: list[str] = []
    if nearly_all(list(map(_SERIAL_DATE.fullmatch, sample))):
        if _MOMENT_NAME.search(words) and nearly_all(_within(sample, *USUAL_SERIAL_DATES)):
            formats = [EXCEL]
    elif nearly_all(list(map(_LONG_NUMBER.fullmatch, sample))):
        if _TIME_NAME.search(words):
            digits = sorted(len(value.partition(".")[0]) for value in sample)[len(sample) // 2]
            formats = _FORMATS_BY_DIGITS.get(digits, [])[:: -1 if "hour" in words else 1]
        elif words.startswith("column ") and all(_within(sample, *USUAL_UNIX_TIMES)):
            formats = ["unix"]
    elif nearly_all(list(map(_WRITTEN_DATE.search, sample))):
        formats = [*TIME_PATTERNS, "iso"]
    if not formats:
        return []
    text = as_text(pa.array(values))
    strays = {
        each: int(np.isinf(seconds_of(text, each)).sum())
        for each in formats
        if nearly_all([np.isfinite(second_of(value, each)) for value in sample])
    }
    fewest = min(strays.values(), default=0)
    return [each for each in strays if strays[each] == fewest and are_few(fewest, len(values))]


def holds_times(name: str, values: Sequence[Any]) -> bool:
    """Whether a column says when things happened, be it in a unit that is not known."""
    texts = [v for v in values if v and isinstance(v, str) and v.lower() not in MISSING_NUMBERS]
    if len(set(texts)) < 2:
        return False
    is_named = _MOMENT_NAME.search(words_of(name)) and all(map(NUMBER.fullmatch, texts))
    return bool(is_named or time_formats(words_of(name), texts))


def _within(values: Sequence[str], low: float, high: float) -> list[bool]:
    return [bool(re.fullmatch(r"\d+(\.\d+)?", v)) and low < float(v) < high for v in values]
