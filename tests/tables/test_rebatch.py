import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardmill.tables.rebatch import rebatch


def batches_of(sizes):
    numbers = iter(range(sum(sizes)))
    return [
        pa.record_batch({"n": pa.array([next(numbers) for _ in range(size)], pa.int64())})
        for size in sizes
    ]


@given(st.lists(st.integers(0, 9)), st.integers(1, 12))
def test_every_batch_but_the_last_has_the_size(sizes, rows):
    numbers = list(range(sum(sizes)))

    found = [batch["n"].to_pylist() for batch in rebatch(batches_of(sizes), rows)]

    assert found == [numbers[at : at + rows] for at in range(0, len(numbers), rows)]


def test_sizes_may_be_listed_and_no_later_batch_is_read():
    source = iter(batches_of([2, 3, 4]))

    assert [batch["n"].to_pylist() for batch in rebatch(source, [1, 4])] == [[0], [1, 2, 3, 4]]
    assert len(next(source)) == 4


def test_batches_with_no_columns_keep_their_rows():
    assert list(map(len, rebatch((b.select([]) for b in batches_of([2, 3, 4])), 4))) == [4, 4, 1]
