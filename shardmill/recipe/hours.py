"""Times to the hour, which is as fine as a rolling window or a relative split goes."""

from collections import Counter
from collections.abc import Mapping
from itertools import pairwise

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.recipe.durations import nanoseconds_in

HOUR = nanoseconds_in("1h")
HOURS_A_DAY = 24
# So few rows, after so long a silence, are taken to have a wrong time.
STRAY_SHARE, STRAY_GAP_HOURS = 0.001, 48


def hours_in(duration: str) -> int:
    """The length of a duration such as `30d`, which must be whole hours."""
    hours, rest = divmod(nanoseconds_in(duration), HOUR)
    if rest:
        raise ValueError("give whole hours or days, such as 12h or 7d")
    return hours


def period_of(*lengths: int) -> int:
    """The step in which some lengths in hours are counted: calendar days in UTC, or else hours."""
    return 1 if any(length % HOURS_A_DAY for length in lengths) else HOURS_A_DAY


def hour_text(hour: int, period: int = 1) -> str:
    """An hour since 1970 as `2026-01-31T05`, or where periods are days, as `2026-01-31`."""
    return str(np.datetime_as_string(np.datetime64(hour, "h"), "h" if period == 1 else "D"))


def hour_of(text: str) -> int:
    """The hour that `hour_text` has spelt."""
    return int(np.datetime64(text, "h").astype(np.int64))


def rows_by_hour(times: Array | None) -> Counter[int]:
    """How many of some times, in nanoseconds, fall in each hour since 1970."""
    if times is None or not len(times):
        return Counter()
    hours = times // HOUR
    counts = np.bincount(hours - (first := hours.min()))
    used = np.flatnonzero(counts)
    return Counter(dict(zip((used + first).tolist(), counts[used].tolist(), strict=True)))


def last_hour_of(rows: Mapping[int, int]) -> int | None:
    """The hour of an input's latest rows, without any stray ones long after them.

    One row with a wrong clock must not move a window by years.
    """
    hours, most = sorted(rows, reverse=True), STRAY_SHARE * sum(rows.values())
    last, later = hours[0] if hours else None, 0
    for hour, earlier in pairwise(hours):
        later += rows[hour]
        if later > most:
            break
        if hour - earlier > STRAY_GAP_HOURS:
            last = earlier
    return last
