"""Events of many keys, each key's in time order."""

from typing import NamedTuple

import numpy as np

from shardmill.kernels.buffers import Array, allocate
from shardmill.kernels.compiler import kernel
from shardmill.kernels.grouping import PLACE, read_only
from shardmill.kernels.machine import select

U = np.uint64
NO_KEY = 2**31 - 1
NEVER = 2**63 - 1
# Sums are kept as four whole digits in this base, two of them after the point. Integers add up
# alike in any order, where a running float would drift.
DIGIT = 2**31
DIGIT_POWERS = (1, 0, -1, -2)
# So many times are compared at once, since how many events expire cannot be predicted.
LOOK_AHEAD = 4
_NO_ROWS = np.zeros(0, np.int64)


@kernel
def parse_unix_times(views: Array, heap: Array, unit: int, limit: int, times: Array) -> bool:
    """Read runs of digits below `limit`, times `unit`. False if any text is something else."""
    inline = views.view(np.uint8)
    for row in range(len(times)):
        length = np.int64(views[2 * row] & np.uint64(0xFFFFFFFF))
        if not 0 < length <= 18:
            return False
        start = 16 * row + 4 if length <= 12 else np.int64(views[2 * row + 1] >> np.uint64(32))
        value = strays = np.int64(0)
        for at in range(start, start + length):
            digit = np.int64(inline[np.uint64(at)] if length <= 12 else heap[np.uint64(at)]) - 48
            strays |= digit | 9 - digit
            value = value * 10 + digit
        if strays < 0 or value >= limit:
            return False
        times[row] = value * unit
    return True


class Timeline(NamedTuple):
    """Kept events and the new ones that count, merged in order of key and time."""

    # Each event's place among the kept events followed by the new ones, and its time.
    sources: Array
    times: Array
    # The range of these events that each new event sees.
    starts: Array
    ends: Array
    # A row for each key: its code, where its expired events end, where those that are too old to
    # be hidden end, and where all end. Ages are as of its last new event, since more may be late.
    keys: Array


def merge_timeline(
    kept: tuple[Array, Array],
    new: tuple[Array, Array],
    include_mask: Array,
    limits: tuple[int, int, int],
) -> Timeline:
    """Find what each new event sees. Events are codes and times, in order of key and time.

    `limits` is the delay; the span, or 0 for all the past; and which events of its own time an
    event sees: 0 for none, 1 for those before it, 2 for itself too.
    """
    room, count = len(kept[0]) + len(new[0]) + LOOK_AHEAD, len(new[0])
    most_keys = min(room, max(int(codes[-1]) + 1 if len(codes) else 0 for codes, _ in (kept, new)))
    sources, starts, ends = (allocate(size, PLACE) for size in (room, count, count))
    times = allocate(room, np.int64)
    keys = np.empty((most_keys, 4), np.int64)
    total, key_count = _merge(
        read_only(kept[0], np.int32),
        read_only(kept[1], np.int64),
        read_only(new[0], np.int32),
        read_only(new[1], np.int64),
        read_only(include_mask, np.bool_),
        limits,
        (sources, times, starts, ends),
        keys,
    )
    return Timeline(sources[:total], times[:total], starts, ends, keys[:key_count])


@kernel
def _merge(
    kept_codes: Array,
    kept_times: Array,
    codes: Array,
    times: Array,
    include_mask: Array,
    limits: tuple[int, int, int],
    out: tuple[Array, Array, Array, Array],
    keys: Array,
) -> tuple[int, int]:
    delay, span, ties = limits
    sources, merged, starts, ends = out
    kept, old, row, total, key_count = len(kept_codes), 0, 0, 0, 0
    while old < kept or row < len(codes):
        key = min(
            kept_codes[old] if old < kept else NO_KEY, codes[row] if row < len(codes) else NO_KEY
        )
        start = end = total
        while True:
            has_new = row < len(codes) and codes[U(row)] == key
            time = times[U(row)] if has_new else np.iinfo(np.int64).max
            while old < kept and kept_codes[U(old)] == key and kept_times[U(old)] <= time:
                sources[U(total)], merged[U(total)] = old, kept_times[U(old)]
                old, total = old + 1, total + 1
            if not has_new:
                break
            before = total
            sources[U(total)] = kept + row
            for step in range(LOOK_AHEAD):  # no search passes this time
                merged[U(total + step)] = time
            total += include_mask[U(row)]
            if not delay:
                end = select(merged[U(max(before - 1, 0))] < time, before, end)
            while merged[U(end)] < time - delay:
                end += 1
            passed = LOOK_AHEAD if span else 0
            while passed == LOOK_AHEAD:
                passed = 0
                for step in range(LOOK_AHEAD):
                    passed += merged[U(start + step)] < time - span
                start += passed
            seen = end if delay or not ties else (before if ties == 1 else total)
            starts[U(row)], ends[U(row)] = min(start, seen), seen
            row += 1
        keys[key_count, 0], keys[key_count, 1] = key, start
        keys[key_count, 2], keys[key_count, 3] = end, total
        key_count += 1
    return total, key_count


def retained(timeline: Timeline, delay: int, span: int, exact_from: int) -> Timeline:
    """The timeline with ages as of `exact_from` at the latest, for rows that may yet come then."""
    if exact_from != NEVER:
        _limit_ages(timeline.times, timeline.keys, exact_from - span, exact_from - delay)
    return timeline


@kernel
def _limit_ages(times: Array, keys: Array, expired_before: int, settled_before: int) -> None:
    first = 0
    for key in range(len(keys)):
        own = times[first : keys[key, 3]]
        keys[key, 1] = min(keys[key, 1], first + np.searchsorted(own, expired_before))
        keys[key, 2] = min(keys[key, 2], first + np.searchsorted(own, settled_before))
        first = keys[key, 3]


def interchangeable_runs(
    timeline: Timeline, settled_are_alike: bool, epoch: int = 0
) -> tuple[Array, Array, Array]:
    """The code, start and end of each run of events that any later event sees all or none of.

    Events of one time are a run. With `settled_are_alike`, so are all that no delay hides any more,
    or with `epoch`, those of them in one stretch of that length. Expired events are in none.
    """
    room = len(timeline.times) + 1
    runs = allocate(room, np.int32), allocate(room, PLACE), allocate(room, PLACE)
    count = _find_runs(timeline.times, timeline.keys, settled_are_alike, epoch, runs)
    return runs[0][:count], runs[1][:count], runs[2][:count]


@kernel
def _find_runs(
    times: Array, keys: Array, settled_are_alike: bool, epoch: int, runs: tuple[Array, Array, Array]
) -> int:
    (codes, starts, ends), count = runs, 0
    for key in range(len(keys)):
        code, start, settled, total = keys[key, 0], keys[key, 1], keys[key, 2], keys[key, 3]
        if start == total:
            continue
        codes[count], starts[count] = code, start
        settled = max(start + 1, settled if settled_are_alike else 0)
        for at in range(start + 1, settled if epoch else 0):
            if times[at] // epoch != times[at - 1] // epoch:
                ends[count] = starts[count + 1] = at
                codes[count + 1] = code
                count += 1
        for at in range(settled, total):
            # Written for every event, since which ones begin a run cannot be predicted.
            ends[U(count)] = starts[U(count + 1)] = at
            codes[U(count + 1)] = code
            count += times[U(at)] != times[U(at - 1)]
        ends[count] = total
        count += 1
    return count


def digits_of(values: Array) -> Array:
    """Each value as a whole digit for each of `DIGIT_POWERS`, which has a row of its own."""
    digits = allocate(len(DIGIT_POWERS) * len(values), np.int32)
    digits = digits.reshape(len(DIGIT_POWERS), len(values))
    _split_digits(read_only(values, np.float64), digits)
    return digits


@kernel
def _split_digits(values: Array, digits: Array) -> None:
    for row in range(len(values)):
        rest, unit = values[row], float(DIGIT)
        for place in range(len(DIGIT_POWERS)):
            digits[place, row] = digit = np.int32(rest * (1 / unit))
            rest, unit = rest - digit * unit, unit / DIGIT


class RangeSums:
    """The sums of ranges of a timeline's integers, which are those kept followed by new ones.

    Without `new`, each of those is 1.
    """

    def __init__(self, kept: Array, new: Array | None, sources: Array) -> None:
        self._running = allocate(len(sources) + 1, np.int64)
        new = read_only(_NO_ROWS if new is None else new, np.int32)
        _running_sums(read_only(kept, np.int64), new, sources, self._running)

    def of(self, starts: Array, ends: Array) -> Array:
        """The exact sums."""
        sums = allocate(len(starts), np.int64)
        _differences(self._running, starts, ends, sums)
        return sums

    def add_to(self, totals: Array, starts: Array, ends: Array, unit: float = 1.0) -> None:
        """Add to some floats the sums, each times `unit`."""
        _add_differences(self._running, starts, ends, unit, totals)


@kernel
def _running_sums(kept: Array, new: Array, sources: Array, running: Array) -> None:
    total = running[0] = 0
    for at in range(len(sources)):
        source = sources[at]
        if source < len(kept):
            total += kept[U(source)]
        else:
            total += new[U(source - len(kept))] if len(new) else 1
        running[at + 1] = total


@kernel
def _differences(running: Array, starts: Array, ends: Array, out: Array) -> None:
    for row in range(len(out)):
        out[row] = running[U(ends[row])] - running[U(starts[row])]


@kernel
def _add_differences(running: Array, starts: Array, ends: Array, unit: float, out: Array) -> None:
    for row in range(len(out)):
        out[row] += (running[U(ends[row])] - running[U(starts[row])]) * unit


@kernel
def sliding_minima(values: Array, starts: Array, ends: Array) -> Array:
    """The least value in each range, or NaN in an empty one. Starts and ends both ascend."""
    queue, out = np.empty(len(values), np.int64), np.empty(len(starts))
    head = tail = added = 0
    for row in range(len(starts)):
        while added < ends[row]:
            while tail > head and values[queue[tail - 1]] >= values[added]:
                tail -= 1
            queue[tail] = added
            tail, added = tail + 1, added + 1
        while head < tail and queue[head] < starts[row]:
            head += 1
        out[row] = values[queue[head]] if head < tail else np.nan
    return out


def last_of_runs(
    timeline: Timeline, runs: tuple[Array, Array, Array], last: int
) -> tuple[Array, Array, Array]:
    """The code, the time and the source of each of the `last` events of every run."""
    total = int(np.minimum(runs[2] - runs[1], last).sum())
    out = allocate(total, np.int32), allocate(total, np.int64), allocate(total, PLACE)
    _list_last(timeline.times, timeline.sources, runs, last, out)
    return out


@kernel
def _list_last(
    times: Array,
    sources: Array,
    runs: tuple[Array, Array, Array],
    last: int,
    out: tuple[Array, Array, Array],
) -> None:
    (codes, starts, ends), (kept_codes, kept_times, kept_sources) = runs, out
    filled = U(0)
    for run in range(len(codes)):
        for at in range(max(starts[run], ends[run] - last), ends[run]):
            kept_codes[filled] = codes[run]
            kept_times[filled], kept_sources[filled] = times[U(at)], sources[U(at)]
            filled += U(1)


@kernel
def count_lengths(starts: Array, ends: Array, most: int) -> Array:
    """How many ranges have each length, where any above `most` counts as that."""
    # In four lanes, or a run of equal lengths would wait for one counter.
    lanes = np.zeros((most + 1, 4), np.int64)
    for row in range(len(starts)):
        lanes[U(min(ends[row] - starts[row], most)), row & 3] += 1
    return lanes[:, 0] + lanes[:, 1] + lanes[:, 2] + lanes[:, 3]
