"""Cutting input files into shards, by rows or by bytes, and naming them."""

import re
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise
from urllib.parse import quote

from shardmill.core.base import Model
from shardmill.core.names import shortened
from shardmill.core.table import Layout, Scan, Shard, require_few_shards
from shardmill.storage import store
from shardmill.storage.store import FileRef

# Leaves room in a file name for the number and the suffix of a shard.
MAX_STEM_BYTES = 230
COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".lz4", ".xz")


class FileRange(Model):
    """A shard of a file that is not scanned. Its reader finds the records in [start, end)."""

    name: str
    file: FileRef
    start: int
    end: int
    split: str | None = None


def cut_into_shards(
    stem: str, file: FileRef, layout: Layout, found: Scan, rows_per_shard: int, rows_before: int
) -> list[Shard]:
    """A file's blocks, grouped into shards that are named after `stem`."""
    runs = groupby(found.blocks, lambda block: block.first_row // rows_per_shard)
    groups = [tuple(blocks) for _, blocks in runs]
    return [
        Shard(
            name=numbered(stem, number, len(groups)),
            file=file,
            checksum=found.checksum,
            layout=layout,
            blocks=blocks,
            rows_before=rows_before,
        )
        for number, blocks in enumerate(groups, 1)
    ]


def cut_into_ranges(
    files: Sequence[FileRef], bytes_per_shard: int, split: str | None = None
) -> list[FileRange]:
    """Equal ranges of at most `bytes_per_shard`, so that no file ends in a tiny shard."""
    require_few_shards(sum(file.size // bytes_per_shard for file in files), "`bytes_per_shard`")
    ranges = []
    for stem, file in zip(distinct_stems([file.uri for file in files]), files, strict=True):
        count = max(1, -(-file.size // bytes_per_shard))
        # Even a file of no bytes has a range, whose reader reports it.
        cuts = [max(1, file.size) * index // count for index in range(count + 1)]
        for number, (start, end) in enumerate(pairwise(cuts), 1):
            name = numbered(f"{split}/{stem}" if split else stem, number, count)
            ranges.append(FileRange(name=name, file=file, start=start, end=end, split=split))
    return ranges


def numbered(stem: str, number: int, count: int) -> str:
    """A shard's name, padded so that one input's shards sort in their order."""
    return f"{stem}_{number:0{max(2, len(str(count)))}}"


def naming_uri(file: FileRef) -> str:
    """What a file's shards are named after: its name, behind its partition so that they sort."""
    partition = [(key, value) for key, value in file.constants if value is not None]
    if not partition:
        return file.shown
    folders = [f"{quote(key, safe='')}={quote(value, safe='')}" for key, value in partition]
    return store.join(store.parent(file.shown), "-".join([*folders, store.name(file.shown)]))


def distinct_stems(uris: Sequence[str], taken: Collection[str] = ()) -> list[str]:
    """Each file's name without its suffixes, after its folder's name where that is needed."""
    used = {stem.casefold() for stem in taken}
    stems = []
    for uri in uris:
        name = store.name(uri)
        name = name.rpartition(".")[0] if name.lower().endswith(COMPRESSED_SUFFIXES) else name
        stem = re.sub(r"(?<=.)\.[A-Za-z]\w*$", "", name).lstrip(".") or "input"
        folder = store.name(store.parent(uri))
        choices = [stem] if folder.startswith(".") else [stem, f"{folder}-{stem}"]
        choices = [shortened(choice, MAX_STEM_BYTES) for choice in choices]
        if all(choice.casefold() in used for choice in choices):
            stem = choices[0]
            choices += [f"{stem}-{number}" for number in range(2, len(used) + 3)]
        stems.append(next(choice for choice in choices if choice.casefold() not in used))
        used.add(stems[-1].casefold())
    return stems
