"""The op `date_part` in TensorFlow, which has no calendar of its own."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from shardmill.core.extras import import_extra
from shardmill.dataset.exporting import Inexact
from shardmill.dataset.keras_values import as_numbers, requiring
from shardmill.kernels.times import EARLIEST, EXCEL, EXCEL_EPOCH, LATEST, UNIX_UNITS
from shardmill.plugins.ops.date_part import DAY, ISO, THURSDAY, DatePart

tf = import_extra("tensorflow", "tensorflow")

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


def date_part(op: DatePart) -> Callable[[Any], Any]:
    pattern, fields = (ISO, "YmdHMSzZ") if op.format == "iso" else _as_pattern(op.format)

    def apply(text: Any) -> Any:
        starts = tf.constant(MONTH_STARTS.astype(np.int64))
        if op.format in (*UNIX_UNITS, EXCEL):
            exact = as_numbers(tf.where(text == "", "0", text))
            if op.format == EXCEL:
                exact = (exact - EXCEL_EPOCH) * DAY + 0.5
            else:
                exact = exact / UNIX_UNITS[op.format]
            exact = requiring(exact, (exact >= EARLIEST) & (exact <= LATEST), "not a time")
            seconds = tf.cast(tf.floor(exact), tf.int64)
        else:
            seconds = _seconds(text, pattern, fields, starts)
        part = tf.cast(_part_of(op.part, seconds, starts), tf.float64)
        return tf.where(text == "", tf.constant(math.nan, tf.float64), part)

    return apply


def _as_pattern(time_format: str) -> tuple[str, str]:
    fields = "".join(re.findall("%(.)", time_format))
    if set(fields) - set(FIELDS):
        raise Inexact(f"only %Y %y %m %d %H %M %S are read there, not {time_format!r}")
    parts = re.split("(%.)", time_format)
    pattern = (f"({FIELDS[p[1]]})" if at % 2 else re.escape(p) for at, p in enumerate(parts))
    return "".join(pattern), fields


def _seconds(text: Any, pattern: str, fields: str, month_starts: Any) -> Any:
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
    return days * DAY + field("H") * 3600 + (field("M") - zone) * 60 + field("S")


def _part_of(part: str, seconds: Any, month_starts: Any) -> Any:
    days = seconds // DAY
    weekday = (days + THURSDAY) % 7
    month = tf.searchsorted(month_starts, days, side="right", out_type=tf.int64) - 1
    parts = {
        "year": lambda: month // 12,
        "month": lambda: month % 12 + 1,
        "day": lambda: days - tf.gather(month_starts, month) + 1,
        "weekday": lambda: weekday,
        "weekend": lambda: weekday % 6 == 0,
        "hour": lambda: seconds // 3600 % 24,
        "minute": lambda: seconds // 60 % 60,
    }
    return parts[part]()
