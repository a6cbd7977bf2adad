"""Events of many keys, each key's in time order."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel

# What later events of a key can still see of an earlier one.
EXPIRED, SETTLED, RECENT = 0, 1, 2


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


def by_key_and_time(codes: Array, times: Array) -> Array:
    """The stable order of events by key and time. Keys whose events are in order need no sort."""
    order, unsorted = np.empty(len(codes), np.int64), np.zeros(len(codes), np.bool_)
    _group(codes, times, np.bincount(codes), order, unsorted)
    if len(places := np.flatnonzero(unsorted)):
        rows = order[places]
        order[places] = rows[np.lexsort((times[rows], codes[rows]))]
    return order


@kernel
def _group(codes: Array, times: Array, counts: Array, order: Array, unsorted: Array) -> None:
    """Counting sort by key. Marks the places of each key whose times then do not ascend."""
    ends = np.cumsum(counts)
    places = ends - counts
    for row in range(len(codes)):
        order[places[codes[row]]] = row
        places[codes[row]] += 1
    for key in range(len(counts)):
        start = ends[key] - counts[key]
        for at in range(start + 1, ends[key]):
            if times[order[at]] < times[order[at - 1]]:
                unsorted[start : ends[key]] = True
                break


@kernel
def find_visible(
    codes: Array,
    times: Array,
    include_mask: Array,
    limits: tuple[int, int, int],
    starts: Array,
    ends: Array,
    ages: Array,
) -> None:
    """For each event, in order of key and time, find the range of counted events that it sees.

    Ranges index the events where `include_mask` is true. `limits` is the delay; the span, or 0
    for all the past; and which events of its own time an event sees: 0 for none, 1 for those
    before it, 2 for itself too. `ages` gets each counted event's age as of its key's last event.
    """
    delay, span, ties = limits
    counted = np.empty(len(ages), np.int64)
    total = first = start = end = 0
    for row in range(len(codes)):
        if row and codes[row] != codes[row - 1]:
            first = start = end = total
        before = total
        if include_mask[row]:
            counted[total] = times[row]
            total += 1
        while end < total and counted[end] < times[row] - delay:
            end += 1
        while span and start < total and counted[start] < times[row] - span:
            start += 1
        seen = end if delay or not ties else (before if ties == 1 else total)
        starts[row], ends[row] = min(start, seen), seen
        if row + 1 == len(codes) or codes[row + 1] != codes[row]:
            ages[first:total] = RECENT
            ages[first:end] = SETTLED
            ages[first:start] = EXPIRED


@kernel
def sliding_minima(values: Array, starts: Array, ends: Array, out: Array) -> None:
    """The least value in each range, or NaN in an empty one. Starts and ends both ascend."""
    queue = np.empty(len(values), np.int64)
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
