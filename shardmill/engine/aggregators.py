"""Aggregators, which keep a bounded state for each key as its events go by.

An aggregator takes events in chunks, in time order, and keeps only what later events can still see.
What it keeps is a table, so the same code goes on after a chunk, after a night, or in a request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.engine.exchange import joined
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.grouping import by_key_and_time, gathered, grouped, places_in, scattered
from shardmill.kernels.spans import joined_spans
from shardmill.kernels.timelines import (
    DIGIT,
    DIGIT_POWERS,
    RangeSums,
    Timeline,
    digits_of,
    interchangeable_runs,
    last_of_runs,
    merge_timeline,
    sliding_minima,
)
from shardmill.kernels.token_table import grown
from shardmill.recipe.time_rules import SECOND
from shardmill.tables.rows import Rows

MAX_SUMMED = 4e18
# The types that the kernels move as they stand.
WORD_TYPES = pa.int32(), pa.uint32(), pa.int64(), pa.float32(), pa.float64()
_NOTHING = np.zeros(0, np.int64)


class Events(NamedTuple):
    """Some events: each one's key as a small number, its time, and the values to aggregate."""

    codes: Array
    times: Array
    values: pa.Table

    @property
    def nbytes(self) -> int:
        return int(self.codes.nbytes + self.times.nbytes + self.values.get_total_buffer_size())

    def take(self, rows: Array) -> "Events":
        return Events(
            gathered(self.codes, rows), gathered(self.times, rows), take_rows(self.values, rows)
        )


class Ranges(NamedTuple):
    """Lists as ranges of one column of items, which they share. Items that are lists are joined."""

    items: pa.Array
    starts: Array
    ends: Array

    def take(self, rows: Array) -> "Ranges":
        return Ranges(self.items, gathered(self.starts, rows), gathered(self.ends, rows))

    def flattened(self) -> "Ranges":
        """The same lists, as ranges of items that are no lists."""
        if not buffers.is_list(self.items):
            return self
        offsets, items = buffers.items_of(self.items)
        offsets = offsets.astype(self.starts.dtype)
        return Ranges(items, offsets[self.starts], offsets[self.ends])


class Aggregator(ABC):
    """Gives each event a value that depends on the other events of its key."""

    # Whether `preview` must see all of a key's events before `update` sees any.
    looks_ahead = False
    # What later events can see of those so far, in order of key and time.
    key_state: Events | None = None

    def preview(self, events: Events, include_mask: Array) -> None:  # noqa: B027
        """Take note of events, in any order, that `update` will be given."""

    @abstractmethod
    def update(self, events: Events, include_mask: Array) -> pa.Array | Ranges:
        """Give each event its value, and then add the masked events to their keys' state.

        The events are in order of key and time.
        """

    def update_unsorted(self, events: Events, include_mask: Array) -> pa.Array:
        """`update` for events in any order, which gives a plain column in that order."""
        order = grouped(events.codes, events.times).order
        places = places_in(order)
        result = self.update(events.take(order), include_mask[order])
        if isinstance(result, Ranges):
            return lists_of(*result.take(places))
        return take_lists(result, places)


class WindowBounds(NamedTuple):
    """Which earlier events one sees, as `merge_timeline` takes it. Durations are nanoseconds."""

    delay: int = 0
    span: int = 0
    ties: int = 0

    def timeline(self, key_state: Events | None, new: Events, include_mask: Array) -> Timeline:
        """The keys' state and some new events together, with the range that each new one sees."""
        kept = (_NOTHING, _NOTHING) if key_state is None else key_state[:2]
        return merge_timeline(kept, new[:2], include_mask, (self.delay, self.span, self.ties))


class HistoryAggregator(Aggregator):
    """Gives the last values that an event sees."""

    def __init__(
        self, bounds: WindowBounds, last: int, encode: Callable[[pa.Table], pa.Array]
    ) -> None:
        self._bounds, self._last = bounds, last
        # Ops work item by item, so they are applied once to each event and not to every list.
        self.encode = encode

    def update(self, events: Events, include_mask: Array) -> Ranges:
        timeline = self._bounds.timeline(self.key_state, events, include_mask)
        values = events.values
        if self.key_state is not None:
            values = joined([self.key_state.values, values])
        items = take_column(self.encode(values), timeline.sources)
        # Of what is too old to be hidden, only the last events matter: they expire last, too.
        runs = interchangeable_runs(timeline, settled_are_alike=True)
        codes, times, kept = last_of_runs(timeline, runs, self._last)
        self.key_state = Events(codes, times, take_rows(values, kept))
        starts = np.maximum(timeline.starts, timeline.ends - self._last, out=timeline.starts)
        return Ranges(items, starts, timeline.ends)


def take_rows(table: pa.Table, rows: Array) -> pa.Table:
    """Take rows of a table, which may have no columns."""
    columns = [take_column(buffers.unchunked(column), rows) for column in table.columns]
    return pa.Table.from_arrays(columns, table.column_names)


def take_column(column: pa.Array, rows: Array) -> pa.Array:
    """Take rows that are known to be in range."""
    if column.type == pa.null():  # for which Arrow would check every row
        return pa.Array.from_buffers(pa.null(), len(rows), [None])
    if column.type in WORD_TYPES and not column.null_count:
        return column_of(gathered(values_of(column), rows))
    return buffers.take(column, rows)


def scatter_column(column: pa.Array, places: Array) -> pa.Array:
    """A column with each value moved to its place. The places are a permutation."""
    if column.type == pa.null():
        return column
    if column.type in WORD_TYPES and not column.null_count:
        return column_of(scattered(values_of(column), places, len(column)))
    return take_lists(column, places_in(places))


def lists_of(values: pa.Array, starts: Array, ends: Array) -> pa.Array:
    """A list of each range of values. Values that are lists themselves are joined."""
    values, starts, ends = Ranges(
        values, starts.astype(np.int64), ends.astype(np.int64)
    ).flattened()
    offsets = np.r_[0, np.cumsum(ends - starts)]
    if pa.types.is_primitive(values.type) and values.type != pa.bool_() and not values.null_count:
        flat = values_of(values)
        items = joined_spans(flat.view(np.uint8), starts * flat.itemsize, ends * flat.itemsize)
        return buffers.list_column(offsets, column_of(items.view(flat.dtype)))
    places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(ends - starts)
    return buffers.list_column(offsets, buffers.take(values, places))


def take_lists(column: pa.Array, rows: Array) -> pa.Array:
    """Take rows of any column. Lists are copied run by run, which is faster than Arrow's way."""
    if not buffers.is_list(column):
        return take_column(column, rows)
    offsets, items = buffers.items_of(column)
    return lists_of(items, offsets[rows], offsets[rows + 1])


def refuse_unsummable(rows: Rows, name: str, column: pa.Array) -> None:
    """Refuse the rows whose value is too large for a window to add up."""
    why = f"a window adds up numbers below {MAX_SUMMED:.0e}, and found {{}}".format
    rows.refuse(np.abs(values_of(column)) >= MAX_SUMMED, name, column, why)


class WindowAggregator(Aggregator):
    """Gives one number about the values that an event sees, which are in the column `value`."""

    def __init__(self, bounds: WindowBounds, take: str) -> None:
        self._bounds, self._take = bounds, take

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        timeline = self._bounds.timeline(self.key_state, events, include_mask)
        # Only the latest matters to `since_last`, so nothing that is settled expires before it.
        codes, *runs = interchangeable_runs(
            timeline, not self._bounds.span or self._take == "since_last"
        )
        # Each gives the results, and each run's values combined into the parts that are kept.
        if self._take == "since_last":
            result, parts = _since_last(events, timeline), {"count": np.ones(len(codes), np.int64)}
        elif self._take in ("min", "max"):
            result, parts = self._extremes(_values(events, include_mask), timeline, runs)
        else:
            result, parts = self._sums(events, include_mask, timeline, runs)
        values = pa.Table.from_arrays(list(map(column_of, parts.values())), list(parts))
        self.key_state = Events(codes.copy(), gathered(timeline.times, runs[1] - 1), values)
        return column_of(result)

    def _kept(self, part: str) -> Array:
        if self.key_state is None:
            return _NOTHING
        return values_of(buffers.unchunked(self.key_state.values[part]))

    def _extremes(
        self, values: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, dict[str, Array]]:
        sign = 1 if self._take == "min" else -1
        least = np.r_[self._kept("least"), sign * values + 0.0].take(timeline.sources)
        result = sign * sliding_minima(least, timeline.starts, timeline.ends) + 0.0
        return result, {"least": sliding_minima(least, *runs)}

    def _sums(
        self, events: Events, include_mask: Array, timeline: Timeline, runs: list[Array]
    ) -> tuple[Array, dict[str, Array]]:
        seen, counts = (timeline.starts, timeline.ends), np.zeros(len(include_mask))
        sums = RangeSums(self._kept("count"), None, timeline.sources)
        sums.add_to(counts, *seen)
        parts = {"count": sums.of(*runs)}
        if self._take == "count":
            return counts, parts
        names, totals = [f"digit_{power}" for power in DIGIT_POWERS], np.zeros(len(counts))
        parts |= dict.fromkeys(names, np.zeros(len(runs[0]), np.int64))
        digits = digits_of(_values(events, include_mask))
        for name, power, new in reversed(list(zip(names, DIGIT_POWERS, digits, strict=True))):
            if new.any() or self._kept(name).any():
                sums = RangeSums(self._kept(name), new, timeline.sources)
                sums.add_to(totals, *seen, float(DIGIT) ** power)
                parts[name] = sums.of(*runs)
        if self._take == "mean":
            with np.errstate(invalid="ignore"):
                totals /= counts
            totals[counts == 0] = np.nan  # 0 / 0 has a sign, which depends on the CPU
        return totals, parts


def _values(events: Events, include_mask: Array) -> Array:
    """A window's values, with 0 for those that do not count, which may be missing."""
    values = values_of(buffers.unchunked(events.values["value"]))
    return values if include_mask.all() else np.where(include_mask, values, 0)


def _since_last(events: Events, timeline: Timeline) -> Array:
    whole, rest = np.divmod(events.times - np.r_[0, timeline.times][timeline.ends], SECOND)
    return np.where(timeline.ends > timeline.starts, whole + rest / SECOND, np.nan)


class SessionAggregator(Aggregator):
    """Gives the number of each event's session within its key, from 1."""

    def __init__(self, gap: int) -> None:
        self._gap = gap

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        codes, times, numbers = events.codes, events.times, np.zeros(len(include_mask), np.int64)
        if (key_state := self.key_state) is not None:
            # An event that comes late joins its key's last session.
            latest = np.full(
                max(codes.max(initial=0), key_state.codes.max(initial=0)) + 1, times.min(initial=0)
            )
            latest[key_state.codes] = key_state.times
            codes, times = (
                np.r_[key_state.codes, codes],
                np.r_[key_state.times, np.maximum(times, latest[codes])],
            )
            numbers = np.r_[values_of(key_state.values["number"].combine_chunks()), numbers]
        order = by_key_and_time(codes, times)
        codes, times, numbers = codes[order], times[order], numbers[order]
        is_first = np.r_[True, codes[1:] != codes[:-1]][: len(codes)]
        steps = np.where(is_first, np.maximum(numbers, 1), times - self._gap > np.roll(times, 1))
        running = np.cumsum(steps)
        numbers = running - (running - steps)[is_first][np.cumsum(is_first) - 1]
        lasts = np.flatnonzero(np.roll(is_first, -1))
        self.key_state = Events(
            codes[lasts], times[lasts], pa.table([column_of(numbers[lasts])], ["number"])
        )
        result = np.empty_like(numbers)
        result[order] = numbers
        return column_of(result[len(order) - len(include_mask) :])


class CountdownAggregator(Aggregator):
    """Gives how many events of its key follow each, or -1 if the key has `too_few` or fewer."""

    looks_ahead = True

    def __init__(self, too_few: int = 0) -> None:
        self._too_few = too_few
        self._totals = self._seen = np.zeros(0, np.int64)

    def preview(self, events: Events, include_mask: Array) -> None:
        found = np.bincount(events.codes)
        self._totals = grown(self._totals, len(found))
        self._totals[: len(found)] += found

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        codes, self._seen = events.codes, grown(self._seen, len(self._totals))
        found = np.bincount(codes)
        before = np.arange(len(codes)) - (np.cumsum(found) - found).repeat(found)
        following = self._totals[codes] - self._seen[codes] - before - 1
        self._seen[: len(found)] += found
        return column_of(np.where(self._totals[codes] > self._too_few, following, -1))
