"""The kernels behind histories and windows, each against a plain loop."""

from fractions import Fraction
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.kernels import timelines
from shardmill.kernels.shared_lists import SharedLists, gather_lists, packed_ranges

events = st.lists(st.tuples(st.integers(0, 3), st.integers(-4, 9)), max_size=12).map(sorted)
limits = st.tuples(st.integers(0, 3), st.integers(0, 4), st.integers(0, 2))


def columns_of(rows):
    return tuple(np.array(rows, np.int32).reshape(-1, 2).T.copy())


@given(
    events, events, st.lists(st.booleans(), min_size=12), limits, st.booleans(), st.integers(1, 3)
)
def test_what_each_event_sees_and_what_is_kept(kept, new, mask, limits, settled_are_alike, last):
    (delay, span, ties), mask = limits, mask[: len(new)]
    counts = [True] * len(kept) + mask
    merged = sorted((*each, at) for at, each in enumerate(kept + new) if counts[at])

    timeline = timelines.merge_timeline(columns_of(kept), columns_of(new), np.array(mask), limits)

    assert timeline.sources.tolist() == [at for _, _, at in merged]
    assert timeline.times.tolist() == [time for _, time, _ in merged]
    for row, (code, now) in enumerate(new):
        latest = (now - delay, -1) if delay or not ties else (now, len(kept) + row + ties - 1)
        assert merged[timeline.starts[row] : timeline.ends[row]] == [
            each
            for each in merged
            if each[0] == code and each[1:] < latest and (not span or each[1] >= now - span)
        ]

    def run_of(place):
        code, time, _ = merged[place]
        is_settled = time < dict(new).get(code, -99) - delay
        return code, None if settled_are_alike and is_settled else time

    alive = [
        place
        for place, (code, time, _) in enumerate(merged)
        if not span or time >= dict(new).get(code, -99) - span
    ]
    expected = [(code, list(places)) for (code, _), places in groupby(alive, run_of)]
    runs = timelines.interchangeable_runs(timeline, settled_are_alike)
    assert [(code, list(range(*ends))) for code, *ends in zip(*runs, strict=True)] == expected
    assert list(zip(*timelines.last_of_runs(timeline, runs, last), strict=True)) == [
        merged[place] for _, places in expected for place in places[-last:]
    ]
    lengths = np.minimum(timeline.ends - timeline.starts, last).tolist()
    assert timelines.count_lengths(timeline.starts, timeline.ends, last).tolist() == [
        lengths.count(length) for length in range(last + 1)
    ]


@given(st.lists(st.floats(-4e18, 4e18), max_size=8))
def test_digits_hold_a_value_down_to_their_last_place(values):
    digits = timelines.digits_of(np.array(values, np.float64))

    for value, own in zip(values, digits.T.tolist(), strict=True):
        assert sum(d << 31 * at for at, d in enumerate(own[::-1])) == int(Fraction(value) * 2**62)


@given(st.lists(st.integers(-99, 99), max_size=9), st.integers(0, 9), st.data())
def test_sums_and_minima_of_ranges(values, kept, data):
    sources = data.draw(st.permutations(range(len(values))))
    ends = st.lists(st.integers(0, len(values)), min_size=4, max_size=4).map(sorted)
    ranges = [sorted(pair) for pair in zip(data.draw(ends), data.draw(ends), strict=True)]
    seen = [[values[at] for at in sources[start:end]] for start, end in ranges]
    values, sources = np.array(values, np.int64), np.array(sources, np.int32)

    sums = timelines.RangeSums(values[:kept], values[kept:], sources)
    sums.add_to(halves := np.ones(len(ranges)), *columns_of(ranges), 0.5)
    minima = timelines.sliding_minima(values[sources].astype(np.float64), *columns_of(ranges))

    assert sums.of(*columns_of(ranges)).tolist() == list(map(sum, seen))
    assert halves.tolist() == [1 + sum(own) / 2 for own in seen]
    np.testing.assert_equal(minima, [min(own, default=np.nan) for own in seen])


@given(
    st.lists(st.lists(st.tuples(st.integers(0, 50), st.integers(0, 50)).map(sorted)), min_size=1),
    st.sampled_from([np.int32, np.float64]),
    st.randoms(use_true_random=False),
)
def test_shared_lists_go_to_their_rows(ranges, kind, draw):
    items = [np.arange(50, dtype=kind) + 100 * at for at in range(len(ranges))]
    pairs = list(zip(items, ranges, strict=True))
    parts = [SharedLists(own, *packed_ranges(*columns_of(each))) for own, each in pairs]
    lists = [own[start:end].tolist() for own, each in pairs for start, end in each]
    count = len(lists) + 2
    rows = draw.sample([*range(count), count, count], len(lists))

    offsets, found = gather_lists(parts, np.array(rows, np.int64), count)

    expected = dict(zip(rows, lists, strict=True))
    assert [found[offsets[at] : offsets[at + 1]].tolist() for at in range(count)] == [
        expected.get(at, []) for at in range(count)
    ]


def test_a_range_too_far_for_32_bits_is_kept_and_one_outside_its_items_is_refused():
    ranges, bits = packed_ranges(np.array([2**31]), np.array([2**31 + 5]))

    assert divmod(int(ranges[0]), 2**bits) == (2**31, 5)
    with pytest.raises(ValueError, match="outside its items"):
        gather_lists([SharedLists(np.zeros(9, np.int32), ranges, bits)], np.array([0]), 1)
