"""The order and the dealing of steps, which need no files."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardmill.dataset.loading.order import SHUFFLE_BYTES, Blocks, Order
from shardmill.dataset.loading.steps import Steps
from shardmill.kernels.permutation import permutation


def rows_of(order, blocks, buffer):
    firsts = np.cumsum(blocks.rows) - blocks.rows
    spans = [firsts[block] + np.arange(start, stop) for block, start, stop in order.spans(buffer)]
    return np.concatenate([np.zeros(0, int), *spans])[order.places(buffer)]


def even_blocks(shards, blocks_each, rows, row_bytes):
    count = shards * blocks_each
    return Blocks(np.full(count, rows), np.full(count, row_bytes), np.arange(count) // blocks_each)


def test_the_permutation_is_fisher_and_yates_over_splitmix():
    expected, state = [], 1234
    for at in range(500):
        state = (state + 0x9E3779B97F4A7C15) % 2**64
        draw = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        draw = (draw ^ draw >> 27) * 0x94D049BB133111EB % 2**64
        expected.append(at)
        other = (draw >> 32) * (at + 1) >> 32
        expected[at], expected[other] = expected[other], at

    assert permutation(500, 1234).tolist() == expected


def test_the_order_that_saved_states_point_into_stays():
    blocks = even_blocks(shards=5, blocks_each=9, rows=100, row_bytes=100_000)
    order = Order(blocks, shuffle=True, seed=7, epoch=2)

    assert order.starts.tolist() == [0, 900, 1800, 2700, 3600, 4500]
    assert rows_of(order, blocks, 2)[:6].tolist() == [1133, 3074, 797, 2560, 1591, 679]


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 3 * 10**7), st.booleans()), max_size=50),
    st.booleans(),
)
def test_every_row_comes_once_in_buffers_of_bounded_size(drawn, shuffle):
    rows, row_bytes, is_new_shard = np.array(drawn, np.int64).reshape(-1, 3).T
    blocks = Blocks(rows, row_bytes, np.cumsum(is_new_shard))
    order = Order(blocks, shuffle=shuffle, seed=1, epoch=0)

    buffers = [rows_of(order, blocks, buffer) for buffer in range(order.buffers)]

    found = [row for buffer in buffers for row in buffer.tolist()]
    assert (sorted(found) if shuffle else found) == list(range(rows.sum()))
    sizes = np.repeat(row_bytes, rows)
    # Each of the 16 lanes may round by a row.
    assert all(sizes[buffer].sum() <= SHUFFLE_BYTES + 16 * sizes.max() for buffer in buffers)


def test_a_batch_of_a_large_dataset_mixes_many_shards_and_stands_for_all():
    blocks = even_blocks(shards=1000, blocks_each=800, rows=5800, row_bytes=320)
    order = Order(blocks, shuffle=True, seed=0, epoch=0)

    for buffer in (0, order.buffers // 2, order.buffers - 1):
        batch = rows_of(order, blocks, buffer)[:4096]
        assert len(np.unique(batch // (800 * 5800))) >= 60
        assert abs(batch.mean() / blocks.rows.sum() - 0.5) < 0.12


def test_blocks_larger_than_a_buffer_are_mixed_from_the_first_batch_to_the_last():
    blocks = even_blocks(shards=32, blocks_each=2, rows=1_000_000, row_bytes=320)
    order = Order(blocks, shuffle=True, seed=0, epoch=0)

    for buffer in (0, order.buffers - 1):
        assert len(np.unique(rows_of(order, blocks, buffer)[:4096] // 2_000_000)) == 16


@settings(max_examples=150)
@given(
    *(st.integers(low, high) for low, high in [(0, 90), (0, 20), (1, 7), (1, 5), (1, 3)]),
    st.booleans(),
)
def test_ranks_and_workers_share_out_the_positions_in_order(
    left, start, batch_size, world_size, workers, drop_last
):
    rows, taken = start + left, {}
    for rank in range(world_size):
        for worker in range(workers):
            steps = Steps(rows, start, batch_size, rank, world_size, drop_last, worker, workers)
            own = list(map(range, *steps.slices(steps.own)))
            taken |= {(step, rank): part for step, part in zip(steps.own, own, strict=True)}
            in_stretches = [a + steps.positions(a, min(a + 4, rows)) for a in range(0, rows, 4)]
            assert [at for part in in_stretches for at in part] == [at for p in own for at in p]

    end = rows - left % (batch_size * world_size) if drop_last else rows
    assert [at for key in sorted(taken) for at in taken[key]] == list(range(start, end))
    assert len(taken) == steps.count * world_size
    assert steps.position(steps.count) == end
    least = batch_size if drop_last else int(batch_size > 1 and left >= world_size)
    assert all(least <= len(part) <= batch_size for part in taken.values())


@settings(max_examples=150)
@given(
    *(st.integers(low, high) for low, high in [(0, 90), (0, 20), (1, 7), (2, 5), (1, 3), (1, 40)]),
    st.booleans(),
)
def test_ranks_share_out_each_step_by_its_keys(
    left, start, batch_size, world_size, workers, buffer, drop_last
):
    rows, taken = start + left, {}
    stretches = [(at, min(at + buffer, rows)) for at in range(0, rows, buffer)]
    keys = {low: permutation(high - low, low) for low, high in stretches}
    for rank in range(world_size):
        for worker in range(workers):
            steps = Steps(rows, start, batch_size, rank, world_size, drop_last, worker, workers)
            own = [at for a, b in stretches for at in a + steps.positions(a, b, keys[a])]
            for step, low, high in zip(steps.own, *steps.slices(steps.own), strict=True):
                taken[step, rank], own = own[: high - low], own[high - low :]
            assert not own

    for step in range(steps.count):
        found = [at for rank in range(world_size) for at in taken[step, rank]]
        assert sorted(found) == list(range(steps.position(step), steps.position(step + 1)))
        for low, high in stretches:
            by_rank = [
                sorted(keys[low][at - low] for at in taken[step, rank] if low <= at < high)
                for rank in range(world_size)
            ]
            assert (flat := [key for each in by_rank for key in each]) == sorted(flat)


@pytest.mark.parametrize(("blocks_each", "rows"), [(100, 3200), (2, 160_000)])
def test_one_of_eight_ranks_needs_under_a_quarter_of_the_blocks(blocks_each, rows):
    blocks = even_blocks(shards=16, blocks_each=blocks_each, rows=rows, row_bytes=320)
    order = Order(blocks, shuffle=True, seed=0, epoch=0)
    steps, needed = Steps(int(blocks.rows.sum()), 0, 1024, rank=3, world_size=8), set()

    for buffer in range(order.buffers):
        keys = order.keys(order.places(buffer))
        own = steps.positions(*order.starts[buffer : buffer + 2].tolist(), keys)
        needed.update(np.unique(rows_of(order, blocks, buffer)[own] // rows).tolist())

    assert len(blocks.rows) / 8 <= len(needed) < len(blocks.rows) / 4
