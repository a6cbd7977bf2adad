"""Cutting SequenceFiles into the byte ranges that become shards."""

from collections.abc import Sequence
from itertools import pairwise

from shardmill.core.base import Model
from shardmill.errors import BadInput
from shardmill.storage.store import FileRef
from shardmill.tables.scanning import distinct_stems, numbered

MAX_RANGES = 100_000


class FileRange(Model):
    """The records after each sync marker in [start, end). The reader finds the markers."""

    name: str
    file: FileRef
    start: int
    end: int
    split: str | None = None


def cut_into_ranges(
    files: Sequence[FileRef], bytes_per_shard: int, split: str | None = None
) -> list[FileRange]:
    """Equal ranges of at most `bytes_per_shard`, so that no file ends in a tiny shard."""
    if sum(file.size // bytes_per_shard for file in files) > MAX_RANGES:
        raise BadInput(f"That makes over {MAX_RANGES:,} shards. Raise `bytes_per_shard`.")
    ranges = []
    for stem, file in zip(distinct_stems([file.uri for file in files]), files, strict=True):
        count = max(1, -(-file.size // bytes_per_shard))
        # Even a file of no bytes has a range, whose reader reports it.
        cuts = [max(1, file.size) * index // count for index in range(count + 1)]
        for number, (start, end) in enumerate(pairwise(cuts), 1):
            name = numbered(f"{split}/{stem}" if split else stem, number, count)
            ranges.append(FileRange(name=name, file=file, start=start, end=end, split=split))
    return ranges
