"""Times as exact nanoseconds since 1970, in UTC."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Context

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, text_of, values_of
from shardmill.kernels.timelines import parse_unix_times
from shardmill.kernels.times import EXCEL, UNIX_UNITS, moment_of, seconds_of, why_not_a_time
from shardmill.kernels.token_table import TokenTable
from shardmill.recipe.durations import SECOND
from shardmill.recipe.row_rules import single
from shardmill.tables.rows import TIMES, Rows
from shardmill.tables.values import EXACT_IN_FLOAT, as_numbers

NO_TIME = np.iinfo(np.int64).min
# The years 1800 to 2200, which leaves int64 room for any duration before them.
EARLIEST, LATEST = -5_364_662_400 * SECOND, 7_258_118_400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def read_times(rows: Rows, name: str, time_format: str) -> Array:
    """A column's times. A row that has none is refused."""
    if rows.has_parsed(name, TIMES):
        return rows.parsed(name, TIMES)
    text = single(rows, name, rows.text(name))
    if pa.types.is_temporal(rows.columns[name].type):  # which has its own unit
        time_format = "iso"
    if time_format in UNIX_UNITS:
        times = _from_unix(text, time_format)
    elif time_format == EXCEL:
        seconds = np.nan_to_num(seconds_of(text, EXCEL), nan=np.inf)
        times = np.clip(seconds, EARLIEST // SECOND - 1, LATEST // SECOND).astype(np.int64) * SECOND
    else:
        times = _parsed(text, time_format)
    is_bad = (times < EARLIEST) | (times >= LATEST)
    if is_bad.any():
        advice = ", in the years 1800 to 2199"
        rows.refuse(is_bad, name, text, lambda value: why_not_a_time(value, time_format, advice))
    return np.where(is_bad, 0, times)


def time_text(time: int) -> str:
    """A time as people read it."""
    return str(_EPOCH + timedelta(microseconds=time // 1000)).replace("+00:00", " UTC")


def _from_unix(text: pa.Array, time_format: str) -> Array:
    unit, times = SECOND // UNIX_UNITS[time_format], np.empty(len(text), np.int64)
    if parse_unix_times(*text_of(text), unit, LATEST // unit, times):
        return times
    values = as_numbers(text)[0]
    is_usable = np.abs(values) < LATEST / unit
    # Longer text may have digits that the float has lost.
    is_short = (text_of(text).views[::2] & np.uint64(0xFFFFFFFF)) < len(str(EXACT_IN_FLOAT))
    is_whole = is_usable & is_short & (values == np.floor(values))
    times = np.where(is_whole, np.where(is_whole, values, 0).astype(np.int64) * unit, NO_TIME)
    if len(others := np.flatnonzero(is_usable & ~is_whole)):
        spelt = buffers.take(text, others).to_pylist()
        # `Decimal` itself refuses an exponent as long as that of 1e-99999999999999999999.
        exact = Context(prec=60, traps=[]).create_decimal
        times[others] = [
            int(exact(each.replace("\N{MINUS SIGN}", "-").strip()) * unit) for each in spelt
        ]
    return times


def _parsed(text: pa.Array, time_format: str) -> Array:
    if time_format == "iso":
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with suppress(pa.ArrowInvalid):
                return values_of(text.cast(pa.large_string()).cast(kind).cast(pa.int64()))
    distinct = TokenTable()
    places = distinct.add(text_of(text))
    times = [_nanoseconds(token, time_format) for token in distinct.tokens().to_pylist()]
    return np.array(times, np.int64)[places]


def _nanoseconds(text: str, time_format: str) -> int:
    if time_format == "iso":  # Arrow keeps nanoseconds, and Python would drop them
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with suppress(pa.ArrowInvalid):
                return int(pa.scalar(text).cast(kind).value)
    if not (moment := moment_of(text, time_format)):
        return NO_TIME
    time = (moment - _EPOCH) // timedelta(microseconds=1) * 1000
    return time if EARLIEST <= time < LATEST else NO_TIME
