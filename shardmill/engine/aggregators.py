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
from shardmill.kernels.ranges import expand_ranges
from shardmill.kernels.spans import joined_spans
from shardmill.kernels.timelines import (
    NEVER,
    Timeline,
    interchangeable_runs,
    last_of_runs,
    merge_timeline,
    retained,
)
from shardmill.kernels.token_table import grown

# The types that the kernels move as they stand.
WORD_TYPES = pa.int32(), pa.uint32(), pa.int64(), pa.float32(), pa.float64()
NOTHING = np.zeros(0, np.int64)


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
    # The state keeps each event from this time on, and all that a row of this time would see. So
    # it can be cut at any later time, to give the state as it was then.
    exact_from = NEVER

    def settle(self, time: int, blank: Callable[[int], pa.Table]) -> None:
        """Keep only what rows from some time on can see. `blank` gives events' missing values."""
        if self.key_state is not None and len(codes := np.unique(self.key_state.codes)):
            events = Events(codes, np.full(len(codes), time), blank(len(codes)))
            self.update(events, np.zeros(len(codes), np.bool_))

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

    def timeline(self, aggregator: Aggregator, new: Events, include_mask: Array) -> Timeline:
        """The keys' state and some new events together, with the range that each new one sees."""
        kept = (NOTHING, NOTHING) if aggregator.key_state is None else aggregator.key_state[:2]
        whole = merge_timeline(kept, new[:2], include_mask, (self.delay, self.span, self.ties))
        return retained(whole, self.delay, self.span, aggregator.exact_from)


class HistoryAggregator(Aggregator):
    """Gives the last values that an event sees."""

    def __init__(
        self, bounds: WindowBounds, last: int, encode: Callable[[pa.Table], pa.Array]
    ) -> None:
        self._bounds, self._last = bounds, last
        # Ops work item by item, so they are applied once to each event and not to every list.
        self.encode = encode

    def update(self, events: Events, include_mask: Array) -> Ranges:
        timeline = self._bounds.timeline(self, events, include_mask)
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
    return buffers.list_column(offsets, buffers.take(values, expand_ranges(starts, ends - starts)))


def take_lists(column: pa.Array, rows: Array) -> pa.Array:
    """Take rows of any column. Lists are copied run by run, which is faster than Arrow's way."""
    if not buffers.is_list(column):
        return take_column(column, rows)
    offsets, items = buffers.items_of(column)
    return lists_of(items, offsets[rows], offsets[rows + 1])


class SessionAggregator(Aggregator):
    """Gives the number of each event's session within its key, from 1."""

    def __init__(self, gap: int) -> None:
        self._gap = gap

    def settle(self, time: int, blank: Callable[[int], pa.Table]) -> None:
        if (state := self.key_state) is not None:
            is_last = np.r_[(np.diff(state.codes) != 0) | (state.times[1:] >= time), True]
            self.key_state = state.take(np.flatnonzero(is_last[: len(state.codes)]))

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
        lasts = np.flatnonzero(np.roll(is_first | (times >= self.exact_from), -1))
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
        before = expand_ranges(0, found)
        following = self._totals[codes] - self._seen[codes] - before - 1
        self._seen[: len(found)] += found
        return column_of(np.where(self._totals[codes] > self._too_few, following, -1))
