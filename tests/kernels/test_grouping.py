"""Ordering rows by key and time, against Python's own stable sort."""

import numpy as np
import pytest

from shardmill.kernels import grouping

YEAR = 365 * 86_400 * 10**9


@pytest.mark.parametrize("rows", [0, 1, 40, 2000])
@pytest.mark.parametrize("years", [[0], [-170, 0, 229]])
@pytest.mark.parametrize("is_in_order", [False, True])
def test_events_are_ordered_stably_however_far_apart_or_close(rows, years, is_in_order):
    draw = np.random.default_rng(rows)
    # Some keys have hundreds of events, some a few, and some none.
    codes = (50 * draw.random(rows) ** 4).astype(np.int32)
    times = draw.choice(years, rows) * YEAR + draw.integers(0, 40, rows)
    times = np.sort(times) if is_in_order else times

    order, counts = grouping.grouped(codes, times)

    assert order.tolist() == sorted(range(rows), key=lambda row: (codes[row], times[row]))
    assert counts.tolist() == np.bincount(codes).tolist()


@pytest.mark.parametrize("kind", [np.uint32, np.float64])
def test_values_are_grouped_alike_by_fetching_and_by_sending(kind):
    codes, values = np.array([3, 0, 3, 1, 0, 3]), np.arange(10, 16).astype(kind)

    order, (places, counts) = grouping.grouped(codes).order, grouping.places_by_key(codes)

    assert grouping.gathered(values, order).tolist() == [11, 14, 13, 10, 12, 15]
    assert grouping.scattered(values, places, 6).tolist() == [11, 14, 13, 10, 12, 15]
    assert grouping.places_in(order).tolist() == places.tolist() == [3, 0, 4, 2, 1, 5]
    assert counts.tolist() == [2, 1, 0, 3]
