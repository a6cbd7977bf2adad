"""The kernels that work on codes, each against plain Python."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.kernels import compact, histograms
from shardmill.kernels.buffers import frozen, text_of
from shardmill.kernels.token_table import TokenTable
from shardmill.plugins.ops.categorify import Categorify
from shardmill.recipe.statistics.numbers import Moments


def bin_of(id):
    return id if id < 1024 else 1013 + id.bit_length()


@pytest.mark.parametrize("size", [1, 5, 300, 70_000])
def test_codes_are_counted_and_listed_as_they_first_come(size):
    random = np.random.default_rng(size)
    blocks = [frozen(random.integers(0, size, rows, np.uint32)) for rows in (0, 3, 2001, 4002)]
    counts, order, seen = np.zeros(size, np.int64), np.zeros(size + 1, np.uint32), 0
    expected = Counter()
    for codes in blocks:
        firsts, new = np.zeros(len(codes) + 1, np.uint32), {}
        for row, code in enumerate(codes.tolist()):
            if code not in expected:
                new[code] = row
            expected[code] += 1

        before, seen = seen, compact.count_codes(codes, counts, order, seen, firsts)

        assert firsts[: seen - before].tolist() == list(new.values())
    assert order[:seen].tolist() == list(expected)
    assert counts.tolist() == [expected[code] for code in range(size)]


@pytest.mark.parametrize("size", [7, 40_000])
@pytest.mark.parametrize("highest", [9, 2**32 - 1])
def test_ids_are_tallied_alike_from_codes_and_as_they_stand(size, highest):
    random = np.random.default_rng(0)
    table = frozen(np.r_[highest, random.integers(0, highest, size - 1) >> np.arange(1, size) % 32])
    codes = frozen(np.r_[0, random.integers(0, size, 5002)].astype(np.uint16))
    ids, tagged = table[codes].tolist(), np.empty(size, np.uint64)
    bins = np.zeros((2, histograms.BINS), np.int64)
    written = np.empty((2, len(codes)), np.int64)
    unseen = sum(2 <= id < 5 for id in ids)

    assert histograms.tag_ids(table, (2, 3), tagged) == highest
    assert histograms.tally_codes(tagged, codes, 11, bins[0], written[0]) == unseen
    found = histograms.tally_ids(frozen(table[codes]), (2, 3), 11, bins[1], written[1])

    assert found == (unseen, highest)
    assert written.tolist() == [[id + 11 for id in ids]] * 2
    assert bins.tolist() == [np.bincount([*map(bin_of, ids)], minlength=len(bins[0])).tolist()] * 2


def test_amounts_are_measured_on_every_third_value():
    values = [3.0, 4.0, 5.0, math.nan, 1.0, 2.0, 0.0, 9.0, 9.0, -0.125, 7.0]

    found = histograms.sample_amounts(frozen(np.array(values)), 3, 6)

    assert found == (-0.125, 3.0, 2, 2 - 2, 4 + 4, 3)


@pytest.mark.parametrize("spelling", ["{}", "{:08x}", "{:011}", "u{:06}_a", "{:07b}"])
def test_tokens_in_sequence_spread_over_the_table(spelling):
    """Runs of filled slots stay as short as chance makes them, or a search would crawl."""
    tokens = [spelling.format(number)[-11:] for number in range(200_000)]
    table = TokenTable()
    table.add(text_of(pa.array(tokens)))

    empty = np.flatnonzero(table.arrays()["slots"].to_numpy()[::2] == 0)

    assert np.diff(empty).max() < 100


def test_a_cleared_table_leaves_the_tokens_that_it_gave():
    table = TokenTable()
    table.add(text_of(pa.array(["first", "a token that is not short"])))
    tokens = table.tokens()

    table.clear()
    codes = table.codes(text_of(pa.array(["other", "", "other"])))

    assert tokens.to_pylist() == ["first", "a token that is not short"]
    assert (codes.tolist(), table.tokens().to_pylist()) == ([0, 1, 0], ["other", ""])


@pytest.mark.parametrize("odd", [3.0, -(2.0**26) + 1, 2.0**26, 0.1, 1e100])
def test_moments_are_exact_for_whole_numbers_and_any_others(odd):
    values = [math.nan, *[2.0**26 - 1] * 2500, *[odd] * 700, -7.0]
    collector = Moments().collector()
    collector.add(pa.array(values), None)

    exact = [Fraction(value) for value in values[1:]]
    assert Moments.of(collector.table()) == (len(exact), sum(exact), sum(x * x for x in exact))


def test_tokens_are_ranked_by_any_count_and_then_as_first_seen():
    counts = np.array([1, 65_535, 9, 70_000, 65_534, 2**40, 9, 65_535, 65_536, 1])
    rows = np.arange(1, len(counts))

    ranked = Categorify().rank(pa.array(["x"] * len(counts)), counts, rows)

    assert ranked.tolist() == sorted(rows, key=lambda row: -counts[row])


@given(st.lists(st.text(max_size=12), min_size=2), st.data())
def test_rows_are_picked_as_from_a_list(words, data):
    rows = np.array(data.draw(st.lists(st.integers(0, len(words) - 2))), np.int64)
    tokens = pa.array(words, pa.large_string())[1:]
    lengths = np.array([*map(len, words[1:])], np.float32)

    assert compact.picked_strings(tokens, rows).to_pylist() == [words[row + 1] for row in rows]
    assert compact.picked(lengths, rows).tolist() == [len(words[row + 1]) for row in rows]
