"""The exchange gives each partition its own rows, as sent or in order."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardmill.core.task_context import TaskContext
from shardmill.engine import exchange

SCHEMA = pa.schema({"key": pa.int64()})
keys = st.lists(st.integers(0, 200), max_size=30)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return str(tmp_path_factory.mktemp("exchange"))


def sent(root, senders, partitions):
    def parts(blocks):
        for block in blocks:
            yield pa.table({"key": block}, SCHEMA), np.array(block, np.int64) % partitions

    return exchange.gather(
        [
            exchange.scatter(TaskContext(root, str(at)), "rows", partitions, parts(blocks))
            for at, blocks in enumerate(senders)
        ]
    )


@given(
    senders=st.lists(st.lists(keys, max_size=3), min_size=1, max_size=6),
    partitions=st.integers(1, 4),
    max_bytes=st.sampled_from([1, 700, 10**6]),
    start=st.integers(0, 9),
    stop=st.none() | st.integers(0, 60),
)
def test_a_partition_has_its_own_rows(root, senders, partitions, max_bytes, start, stop):
    everything = [key for blocks in senders for block in blocks for key in block]

    def order(table):
        return np.argsort(table["key"].to_numpy())

    for number, partition in enumerate(sent(root, senders, partitions)):
        own = [key for key in everything if key % partitions == number]
        tables = exchange.read_sorted(
            TaskContext(root, "reader"), partition, order, slice(start, stop), max_bytes
        )

        assert partition.rows == len(own)
        assert partition.read(root, SCHEMA)["key"].to_pylist() == own
        assert [k for table in tables for k in table["key"].to_pylist()] == sorted(own)[start:stop]


def test_a_partition_past_the_bound_is_never_sorted_whole(root):
    shuffled = np.random.default_rng(0).permutation(40_000)
    [partition] = sent(root, [[block] for block in np.split(shuffled, 40)], 1)
    sizes = []

    def order(table):
        sizes.append(table.nbytes)
        return np.argsort(table["key"].to_numpy())

    tables = exchange.read_sorted(TaskContext(root, "reader"), partition, order, max_bytes=40_000)

    assert pa.concat_tables(tables)["key"].to_pylist() == list(range(40_000))
    assert max(sizes) <= 40_000
