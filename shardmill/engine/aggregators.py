"""Aggregators, which keep a bounded state for each key as its events go by.

An aggregator takes events in chunks, in time order, and keeps only what later events can still see.
What it keeps is a table, so the same code goes on after a chunk, after a night, or in a request.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.spans import joined_spans
from shardmill.kernels.timelines import (
    EXPIRED,
    SETTLED,
    by_key_and_time,
    find_visible,
    sliding_minima,
)
from shardmill.kernels.token_table import grown
from shardmill.recipe.time_rules import SECOND
from shardmill.tables.rows import Rows

# Sums are kept as four whole digits in this base, two of them after the point. Integers add up
# alike in any order, where a running float would drift.
DIGIT = 2**31
MAX_SUMMED = 4e18


class Events(NamedTuple):
    """Some events: each one's key as a small number, its time, and the values to aggregate."""

    codes: Array
    times: Array
    values: pa.Table

    def take(self, rows: Array) -> "Events":
        return Events(self.codes[rows], self.times[rows], self.values.take(column_of(rows)))


class Aggregator(ABC):
    """Gives each event a value that depends on the other events of its key."""

    # Whether `preview` must see all of a key's events before `update` sees any.
    looks_ahead = False
    # What later events can see of those so far, in order of key and time.
    key_state: Events | None = None

    def preview(self, events: Events, include_mask: Array) -> None:  # noqa: B027
        """Take note of events that `update` will be given."""

    @abstractmethod
    def update(self, events: Events, include_mask: Array) -> pa.Array:
        """Give each event its value, and then add the masked events to their keys' state."""


class WindowBounds(NamedTuple):
    """Which earlier events one sees, as `find_visible` takes it. Durations are nanoseconds."""

    delay: int = 0
    span: int = 0
    ties: int = 0


class _SortedEvents:
    """The keys' state and some new events together, in order of key and time."""

    def __init__(
        self, key_state: Events | None, new: Events, include_mask: Array, bounds: WindowBounds
    ) -> None:
        if key_state is not None:
            include_mask = np.concatenate([np.ones(len(key_state.codes), np.bool_), include_mask])
            values = pa.concat_tables([key_state.values, new.values.cast(key_state.values.schema)])
            self.all = Events(
                np.r_[key_state.codes, new.codes], np.r_[key_state.times, new.times], values
            )
        else:
            self.all = new
        order = by_key_and_time(self.all.codes, self.all.times)
        codes, self.times, include_mask = (
            self.all.codes[order],
            self.all.times[order],
            include_mask[order],
        )
        # The events that count, as rows of `all`, with their keys, times and ages.
        self.counted = order[include_mask]
        self.counted_codes, self.counted_times = codes[include_mask], self.times[include_mask]
        self.ages = np.empty(len(self.counted), np.uint8)
        # The range of counted events that each event sees.
        self.starts, self.ends = np.empty((2, len(order)), np.int64)
        find_visible(
            codes,
            self.times,
            include_mask,
            (bounds.delay, bounds.span, bounds.ties),
            self.starts,
            self.ends,
            self.ages,
        )
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        # Where each new event is in this order.
        self.new = places[len(order) - len(new.codes) :]

    def interchangeable_runs(self, settled_are_alike: bool) -> tuple[Array, Array]:
        """The counted events that have not expired, and a mask of those that begin a run.

        Any later event sees all of a run or none of it.
        """
        kept = np.flatnonzero(self.ages != EXPIRED)
        codes, times = self.counted_codes[kept], self.counted_times[kept]
        is_alike = times[1:] == times[:-1]
        if settled_are_alike:
            is_alike |= self.ages[kept][1:] == SETTLED
        return kept, np.r_[True, (codes[1:] != codes[:-1]) | ~is_alike][: len(kept)]


class HistoryAggregator(Aggregator):
    """Gives the last values that an event sees, as a list."""

    def __init__(
        self, bounds: WindowBounds, last: int, encode: Callable[[pa.Table], pa.Array]
    ) -> None:
        self._bounds, self._last = bounds, last
        # Ops work item by item, so they are applied once to each event and not to every list.
        self._encode = encode

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        merged = _SortedEvents(self.key_state, events, include_mask, self._bounds)
        ends = merged.ends[merged.new]
        starts = np.maximum(merged.starts[merged.new], ends - self._last)
        values = buffers.take(self._encode(merged.all.values), merged.counted)
        # Of what is too old to be hidden, only the last events matter: they expire last, too.
        kept, begins_run = merged.interchangeable_runs(settled_are_alike=True)
        run_ends = np.r_[np.flatnonzero(begins_run)[1:], len(kept)][np.cumsum(begins_run) - 1]
        self.key_state = merged.all.take(
            merged.counted[kept[run_ends - np.arange(len(kept)) <= self._last]]
        )
        return lists_of(values, starts, ends)


def lists_of(values: pa.Array, starts: Array, ends: Array) -> pa.Array:
    """A list of each range of values. Values that are lists themselves are joined."""
    if buffers.is_list(values):
        offsets, values = buffers.items_of(values)
        starts, ends = offsets[starts], offsets[ends]
    offsets = np.r_[0, np.cumsum(ends - starts)]
    if pa.types.is_primitive(values.type) and values.type != pa.bool_() and not values.null_count:
        flat = values_of(values)
        joined = joined_spans(flat.view(np.uint8), starts * flat.itemsize, ends * flat.itemsize)
        return buffers.list_column(offsets, column_of(joined.view(flat.dtype)))
    places = np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(ends - starts)
    return buffers.list_column(offsets, buffers.take(values, places))


def take_lists(column: pa.Array, rows: Array) -> pa.Array:
    """Take rows of any column. Lists are copied run by run, which is faster than Arrow's way."""
    if not buffers.is_list(column):
        return buffers.take(column, rows)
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
        parts = self._parts(events, include_mask)
        table = pa.Table.from_arrays(list(map(column_of, parts.values())), list(parts))
        merged = _SortedEvents(
            self.key_state, events._replace(values=table), include_mask, self._bounds
        )
        parts = {
            name: values_of(merged.all.values[name].combine_chunks())[merged.counted]
            for name in parts
        }
        result = self._result(merged, parts)
        # Only the latest matters to `since_last`, so nothing that is settled expires before it.
        kept, begins_run = merged.interchangeable_runs(
            not self._bounds.span or self._take == "since_last"
        )
        firsts = np.flatnonzero(begins_run)
        lasts = kept[np.r_[firsts[1:], len(kept)][: len(firsts)] - 1]
        combine = np.minimum if "least" in parts else np.add
        summed = [column_of(combine.reduceat(part[kept], firsts)) for part in parts.values()]
        values = pa.Table.from_arrays(summed, list(parts))
        self.key_state = Events(merged.counted_codes[lasts], merged.counted_times[lasts], values)
        return column_of(result)

    def _parts(self, events: Events, include_mask: Array) -> dict[str, Array]:
        """The values in a form in which several events combine into one."""
        ones = np.ones(len(include_mask), np.int64)
        if self._take in ("count", "since_last"):
            return {"count": ones}
        values = np.where(include_mask, values_of(events.values["value"].combine_chunks()), 0)
        if self._take in ("min", "max"):
            return {"least": (values if self._take == "min" else -values) + 0.0}
        parts = {"count": ones}
        for power in (1, 0, -1, -2):
            digit = np.trunc(values * float(DIGIT) ** -power)
            parts[f"digit_{power}"], values = (
                digit.astype(np.int64),
                values - digit * float(DIGIT) ** power,
            )
        return parts

    def _result(self, merged: _SortedEvents, parts: dict[str, Array]) -> Array:
        if "least" in parts:
            least = np.empty(len(merged.starts))
            sliding_minima(parts["least"], merged.starts, merged.ends, least)
            return np.asarray((least if self._take == "min" else -least)[merged.new] + 0.0)
        starts, ends = merged.starts[merged.new], merged.ends[merged.new]
        if self._take == "since_last":
            latest = np.r_[0, merged.counted_times][ends]
            whole, rest = np.divmod(merged.times[merged.new] - latest, SECOND)
            return np.where(ends > starts, whole + rest / SECOND, np.nan)

        def total(name: str) -> Array:
            running = np.r_[0, np.cumsum(parts[name])]
            return np.asarray(running[ends] - running[starts], np.float64)

        if self._take == "count":
            return total("count")
        sums = np.zeros(len(starts))
        for power in (-2, -1, 0, 1):
            if parts[f"digit_{power}"].any():
                sums += total(f"digit_{power}") * float(DIGIT) ** power
        if self._take == "sum":
            return sums
        return np.where(ends > starts, sums / np.maximum(total("count"), 1), np.nan)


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
        order, found = by_key_and_time(codes, events.times), np.bincount(codes)
        before = np.empty(len(codes), np.int64)
        before[order] = np.arange(len(codes)) - (np.cumsum(found) - found).repeat(found)
        following = self._totals[codes] - self._seen[codes] - before - 1
        self._seen[: len(found)] += found
        return column_of(np.where(self._totals[codes] > self._too_few, following, -1))
