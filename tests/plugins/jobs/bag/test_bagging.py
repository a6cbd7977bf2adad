import hashlib
import json
import math
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from shardmill import BadInput, BaggingProvider, RankingBaggingProvider
from shardmill.plugins.jobs.bag.bagging.stream import RandomStream

M = 2**31 - 1
seeds = st.integers(-(2**31), M)
fractions = st.floats(0, 1)


@pytest.fixture(scope="module")
def golden(shared):
    return json.loads((shared / "bagging/golden.json").read_text())


def dotnet_doubles(seed, count):
    """System.Random with its two cursors, one draw at a time."""

    def subtract(a, b):
        return int(np.array(a - b).astype(np.int32))

    def lift(value):
        return value + M if value < 0 else value

    table = [0] * 56
    j, k = 161803398 - (M if seed == -(2**31) else abs(seed)), 1
    table[55] = j
    for i in range(1, 55):
        table[21 * i % 55] = k
        k, j = lift(subtract(j, k)), k
    for i in [*range(1, 56)] * 4:
        table[i] = lift(subtract(table[i], table[1 + (i + 30) % 55]))
    a, b, draws = 0, 21, []
    for _ in range(count):
        a, b = a % 55 + 1, b % 55 + 1
        r = subtract(table[a], table[b])
        table[a] = lift(M - 1 if r == M else r)
        draws.append(table[a] * (1.0 / M))
    return np.array(draws)


def is_draw(stream, position, value):
    above = math.nextafter(value, 2)
    return stream.below(above, position, 1)[0] and not stream.below(value, position, 1)[0]


def providers(case, boundaries):
    settings = case["fraction"], case["seed"]
    yield BaggingProvider(boundaries[-1], *settings), case["by_row"]
    yield RankingBaggingProvider(boundaries, *settings), case["by_query"]


def test_draws_equal_dotnets_to_the_last_bit(golden):
    for case in golden["first_draws"]:
        stream = RandomStream(case["seed"])
        assert dotnet_doubles(case["seed"], 60).tolist() == case["next_double"]
        assert all(is_draw(stream, *draw) for draw in enumerate(case["next_double"]))


def test_a_jump_lands_on_dotnets_far_draws(golden):
    for case in golden["far_draws"]:
        assert is_draw(RandomStream(case["seed"]), case["draw"] - 1, case["next_double"])


def test_bags_equal_mlnets(golden):
    for case in golden["bags"]:
        for provider, bags in providers(case, case["boundaries"]):
            for number, bag in enumerate(bags):
                assert provider.bag == number
                assert provider.train.tolist() == bag["train"], case["name"]
                assert provider.out_of_bag.tolist() == bag["out_of_bag"], case["name"]
                provider.generate_new_bag()


def test_large_bags_equal_mlnets(golden):
    for case in golden["large_bags"]:
        boundaries = [0, *np.resize(case["query_size_cycle"], case["queries"]).cumsum()]
        for provider, bags in providers(case, boundaries):
            for bag in bags:
                for side in ("train", "out_of_bag"):
                    rows = getattr(provider, side).astype("<i4")
                    assert hashlib.sha256(rows).hexdigest() == bag[f"{side}_sha256"]
                provider.generate_new_bag()


def test_leaves_scale_as_mlnets_and_less_than_a_bag_is_refused(golden):
    for case in golden["leaf_scaling"]:
        sizes = case["num_trees"], case["bag_size"]
        if case.get("bag_count"):
            assert BaggingProvider.get_bag_count(*sizes) == case["bag_count"]
            scaled = BaggingProvider.scale_ensemble_leaves(*sizes, case["leaves"])
            assert scaled.tolist() == case["scaled"]
        else:
            with pytest.raises(BadInput, match=r"fewer than one bag|bag_size must"):
                BaggingProvider.scale_ensemble_leaves(*sizes, [1.0])


@given(seeds, fractions, st.integers(0, 300), st.integers(0, 300))
@example(2_000_000_000, 0.5, 3, 9000)
def test_any_stretch_of_the_stream_equals_drawing_from_the_start(seed, fraction, start, count):
    expected = dotnet_doubles(seed, start + count)[start:] < fraction

    assert RandomStream(seed).below(fraction, start, count).tolist() == expected.tolist()


@given(seeds, fractions, st.lists(st.integers(0, 9), max_size=60))
def test_sides_partition_the_rows_and_split_no_query(seed, fraction, sizes):
    query_of_row = np.repeat(np.arange(len(sizes)), np.array(sizes, int))
    by_query = RankingBaggingProvider([0, *np.cumsum(sizes)], fraction, seed)

    for provider in (by_query, BaggingProvider(sum(sizes), fraction, seed)):
        assert sorted([*provider.train, *provider.out_of_bag]) == list(range(sum(sizes)))
    assert set(query_of_row[by_query.train]).isdisjoint(query_of_row[by_query.out_of_bag])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: BaggingProvider(5, 1.01, 1), "from 0 to 1"),
        (lambda: BaggingProvider(5, -0.1, 1), "from 0 to 1"),
        (lambda: BaggingProvider(5, math.nan, 1), "from 0 to 1"),
        (lambda: BaggingProvider(5, "0.5", 1), "from 0 to 1"),
        (lambda: BaggingProvider(5, 0.5, 2**31), "32-bit"),
        (lambda: BaggingProvider(-1, 0.5, 1), "rows must"),
        (lambda: RankingBaggingProvider([], 0.5, 1), "non-empty"),
        (lambda: RankingBaggingProvider([0, 1.5], 0.5, 1), "integers"),
        (lambda: RankingBaggingProvider([3, 4], 0.5, 1), "start at 0"),
        (lambda: RankingBaggingProvider(np.uint8([0, 4, 3]), 0.5, 1), r"\[2\] is 3 after 4"),
        (lambda: next(RankingBaggingProvider([0, 5]).split(np.zeros((6, 2)))), "6 rows.*`groups`"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(BadInput, match=message):
        make()


def test_scikit_learn_cross_validates_on_the_bags():
    from sklearn.dummy import DummyRegressor
    from sklearn.model_selection import GridSearchCV, cross_validate

    x, y = np.zeros((40, 1)), np.arange(40.0)
    cv = RankingBaggingProvider(range(0, 41, 2), 0.7, 7, n_splits=3)
    cv.generate_new_bag()

    used = cross_validate(DummyRegressor(), x, y, cv=cv, return_indices=True)["indices"]

    fresh = RankingBaggingProvider(range(0, 41, 2), 0.7, 7)
    for train, test in zip(used["train"], used["test"], strict=True):
        assert (train.tolist(), test.tolist()) == (fresh.train.tolist(), fresh.out_of_bag.tolist())
        fresh.generate_new_bag()
    assert GridSearchCV(DummyRegressor(), {"strategy": ["mean"]}, cv=cv).fit(x, y).n_splits_ == 3


def test_importing_the_providers_loads_no_framework():
    code = "from shardmill import BaggingProvider; import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()

    assert not {"prefect", "tensorflow", "sklearn"} & set(loaded)
