"""Weighted draws without replacement."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel


@kernel
def draw_distinct(
    ends: Array,
    met: Array,
    running: Array,
    first: Array,
    last: Array,
    offsets: Array,
    chances: Array,
    drawn: Array,
) -> None:
    """Draw each event's items, none twice, with one of the random `chances` for each.

    Items lie end to end on a line, and end at `ends`. An event must leave out `met[first:last]`,
    which ascend, and whose weights have the running sum `running`.
    """
    # The event's draws so far, in the order of where they begin on its shortened line.
    begins, weights = np.empty(len(drawn), np.int64), np.empty(len(drawn), np.int64)
    for event in range(len(first)):
        start, own = offsets[event], first[event]
        for at in range(start, offsets[event + 1]):
            if at == start:
                left = ends[-1] - (running[last[event]] - running[own])
            point, place = np.int64(chances[at] % np.uint64(left)), start
            while place < at and begins[place] <= point:
                point, place = point + weights[place], place + 1
            low, high = own, last[event]
            while low < high:  # count the met items that begin at or before the point
                middle = (low + high) >> 1
                if ends[met[middle]] - (running[middle + 1] - running[own]) <= point:
                    low = middle + 1
                else:
                    high = middle
            skipped = running[low] - running[own]
            item = np.searchsorted(ends, point + skipped, side="right")
            begin = ends[item - 1] if item else 0
            for later in range(at, place, -1):
                begins[later], weights[later] = begins[later - 1], weights[later - 1]
            begins[place], weights[place] = begin - skipped, ends[item] - begin
            drawn[at], left = item, left - weights[place]
