"""A small sample of a day's rows, by which a day that is delivered twice is recognized.

It holds the smallest hashes of the encoded rows, each with its count (a bottom-k sketch). Two days
that share rows therefore sample the same ones, whatever their order or file format.
"""

from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.fingerprint import scrambled

SAMPLE_SIZE = 100
# The low bits of a stored hash hold its count.
COUNT_BITS = 8
_COUNTS = 1 << COUNT_BITS
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)

# How many rows have each hash.
RowSample = dict[int, int]


def sample_rows(columns: Sequence[Array]) -> RowSample:
    """The sample of some rows, which are given as columns of 64-bit values."""
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes ^= column.view(np.uint64)
        hashes *= _ODD_FACTOR
        hashes ^= hashes >> np.uint64(32)
    hashes = scrambled(hashes, 0, "row") >> np.uint64(COUNT_BITS)
    distinct, counts = np.unique(hashes, return_counts=True)
    return dict(zip(distinct[:SAMPLE_SIZE].tolist(), counts[:SAMPLE_SIZE].tolist(), strict=True))


def merge_samples(first: Mapping[int, int], second: Mapping[int, int]) -> RowSample:
    """The sample of the rows of both."""
    return dict(sorted((Counter(first) + Counter(second)).items())[:SAMPLE_SIZE])


def sample_to_text(sample: Mapping[int, int]) -> str:
    """A sample as the journal stores it."""
    words = [row << COUNT_BITS | count % _COUNTS for row, count in sample.items()]
    return b64encode(np.array(words, "<u8").tobytes()).decode()


def sample_from_text(text: str) -> RowSample:
    """A stored sample. Its counts wrap around, which keeps equal ones equal."""
    return dict(divmod(word, _COUNTS) for word in np.frombuffer(b64decode(text), "<u8").tolist())


def shared_rows(first: RowSample, second: RowSample) -> tuple[int, int]:
    """How many distinct rows both days have equally often, and of how many in the smaller day.

    Where there are few possible rows, every day has them all. But their counts then differ: two
    independent counts are equal at most 37% of the time.
    """
    full = [max(sample) for sample in (first, second) if len(sample) == SAMPLE_SIZE]
    bound = min(full, default=1 << 64)
    compared = min(sum(row <= bound for row in sample) for sample in (first, second))
    return len(first.items() & second.items()), compared
