"""Cutting SequenceFiles into the byte ranges that become shards."""

from collections.abc import Sequence

from shardmill.core.base import Model
from shardmill.core.errors import BadInput
from shardmill.core.store import FileRef
from shardmill.engine.table.source import distinct_stems, numbered
from shardmill.plugins.formats.sequencefile.header import read_header, read_header_or_skip
from shardmill.plugins.formats.sequencefile.labels import require_label_keys

MAX_RANGES = 100_000


class FileRange(Model):
    """The records after each sync marker in [start, end). The reader finds the markers."""

    name: str
    file: FileRef
    start: int
    end: int


def cut_into_ranges(files: Sequence[FileRef], bytes_per_shard: int) -> list[FileRange]:
    """Equal ranges of at most `bytes_per_shard`, so that no file ends in a tiny shard."""
    if sum(file.size // bytes_per_shard for file in files) > MAX_RANGES:
        raise BadInput(f"That makes over {MAX_RANGES:,} shards. Raise `bytes_per_shard`.")
    ranges = []
    for stem, file in zip(distinct_stems([file.uri for file in files]), files, strict=True):
        count = max(1, -(-file.size // bytes_per_shard))
        # Even a file of no bytes has a range, whose reader reports it.
        cuts = [max(1, file.size) * index // count for index in range(count + 1)]
        ranges += [
            FileRange(
                name=numbered(stem, number, count), file=file, start=cuts[number - 1], end=end
            )
            for number, end in enumerate(cuts[1:], 1)
        ]
    return ranges


def check_header(uri: str, *, skip_damage: bool) -> None:
    """Refuse a codec or key class that we cannot use, before any shard is written."""
    header = read_header_or_skip(uri, lambda _: None) if skip_damage else read_header(uri)
    if header:
        require_label_keys(uri, header)
