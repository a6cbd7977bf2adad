"""Columns with more text than views can reach. Its zeros are never touched, so take no memory."""

import numpy as np
import pyarrow as pa
import pytest

from shardmill import BadInput
from shardmill.kernels.buffers import string_column, text_column, text_of
from shardmill.kernels.tokens import token_batches

GIB = 1 << 30
LAST = "a token past the first 2 GiB"


@pytest.fixture
def column():
    data = np.zeros(2 * GIB + len(LAST), np.uint8)
    data[2 * GIB :] = list(LAST.encode())
    return string_column(np.array([0, GIB, 2 * GIB, len(data)]), data)


def test_a_short_slice_is_viewed_wherever_it_lies(column):
    assert text_column(*text_of(column[2:])).to_pylist() == [LAST]


def test_a_token_table_comes_in_parts_that_can_be_viewed(column):
    parts = [text_column(*text) for text, _ in token_batches(pa.table({"token": column}))]

    assert sum(map(len, parts)) == 3
    assert parts[-1][-1].as_py() == LAST


def test_the_whole_is_refused(column):
    with pytest.raises(BadInput, match="over 2 GiB of text"):
        text_of(column)
