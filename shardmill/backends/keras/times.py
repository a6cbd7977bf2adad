"""Reading times in TensorFlow, which has no calendar of its own."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.backends.keras.values import as_numbers, divided, number, requiring, tf
from shardmill.backends.program import Inexact
from shardmill.expressions.notation import ISO
from shardmill.kernels.times import EARLIEST, EXCEL, EXCEL_EPOCH, LATEST, UNIX_UNITS
from shardmill.kernels.times import SECONDS_A_DAY as DAY

# The day on which each month begins, from the year 0 to 10000, which an offset can reach.
MONTH_STARTS = np.arange("0000-01", "10001-01", dtype="datetime64[M]").astype("datetime64[D]")
# As `strptime` has them. Their order decides how 2024131 is read.
FIELDS = {
    "Y": r"\d{4}",
    "y": r"\d\d",
    "m": r"1[0-2]|0[1-9]|[1-9]",
    "d": r"3[01]|[12]\d|0[1-9]|[1-9]",
    "H": r"2[0-3]|[01]\d|\d",
    "M": r"[0-5]\d|\d",
    "S": r"[0-5]\d|\d",
}


def time_parser(time_format: str) -> Callable[[Any], Any]:
    """A function from times to seconds since 1970. Text that is no time fails the request."""
    pattern, fields = (ISO, "YmdHMSfzZ") if time_format == "iso" else _as_pattern(time_format)

    def parse(text: Any) -> Any:
        if time_format in (*UNIX_UNITS, EXCEL):
            seconds = as_numbers(tf.where(text == "", "0", text))
            if time_format == EXCEL:
                seconds = tf.floor((seconds - EXCEL_EPOCH) * DAY + 0.5)
            else:
                seconds = divided(seconds, number(UNIX_UNITS[time_format]))
            seconds = requiring(seconds, (seconds >= EARLIEST) & (seconds <= LATEST), "not a time")
        else:
            micros = _microseconds(text, pattern, fields)
            seconds = divided(tf.cast(micros, tf.float64), number(1e6))
        return tf.where(text == "", number(math.nan), seconds)

    return parse


def _as_pattern(time_format: str) -> tuple[str, str]:
    fields = "".join(re.findall("%(.)", time_format))
    if set(fields) - set(FIELDS):
        raise Inexact(f"only %Y %y %m %d %H %M %S are read there, not {time_format!r}")
    parts = re.split("(%.)", time_format)
    pattern = (f"({FIELDS[p[1]]})" if at % 2 else re.escape(p) for at, p in enumerate(parts))
    return "".join(pattern), fields


def _microseconds(text: Any, pattern: str, fields: str) -> Any:
    month_starts = tf.constant(MONTH_STARTS.astype(np.int64))
    is_time = tf.strings.regex_full_match(text, pattern) | (text == "")
    text = requiring(text, is_time, "not a time")

    def spelt(letter: str) -> Any:
        group = f"\\{fields.index(letter) + 1}" if letter in fields else ""
        return tf.strings.regex_replace(text, f"^{pattern}$", group)

    def field(letter: str, default: int = 0) -> Any:
        digits = tf.strings.regex_replace(spelt(letter), "^[-+]", "")
        return tf.strings.to_number(tf.where(digits == "", str(default), digits), tf.int64)

    year = (field("y") + 31) % 100 + 1969 if "y" in fields else field("Y", 1900)
    month, day = year * 12 + field("m", 1) - 1, field("d", 1)
    days = tf.gather(month_starts, month) + day - 1
    exists = (year > 0) & (day > 0) & (days < tf.gather(month_starts, month + 1))
    days = requiring(days, exists, "not a date that exists")
    is_west = tf.cast(tf.strings.regex_full_match(spelt("z"), "-.*"), tf.int64)
    zone = (field("z") * 60 + field("Z")) * (1 - 2 * is_west)
    seconds = days * DAY + field("H") * 3600 + (field("M") - zone) * 60 + field("S")
    micros = tf.strings.to_number(tf.strings.substr(spelt("f") + "000000", 0, 6), tf.int64)
    return seconds * 10**6 + micros
