"""Another run's output as a table, by what its manifest lists."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.inputs import is_published
from shardmill.core.manifest import Manifest, manifest_uri, read_manifest
from shardmill.core.splits import DEFAULT_SPLIT, Note, choose_split
from shardmill.dataset.shards import require_size
from shardmill.errors import BadInput
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.copies import InputCopies, write_parquet
from shardmill.tables.schema import arrow_schema
from shardmill.tables.source import Source

# Formats whose shards name their own columns, so that a reader takes them where they lie.
_READ_IN_PLACE = ("parquet", "tfrecord", "tfrecord-gzip")


class PublishedSource(Source):
    """One split of another run's output."""

    takes = ("split",)

    def detects(self, location: str) -> bool:
        return is_published(location) and not self.context.is_output(manifest_uri(location))

    def files(self, location: str) -> list[FileRef]:
        return _files(location, self.selection.split, self.context.copies, self.note)


def _files(location: str, split: str | None, copies: InputCopies, note: Note) -> list[FileRef]:
    root, manifest = store.parent(manifest_uri(location)), read_manifest(location)
    split = published_split(location, manifest, split, note)
    shards = [file for file in manifest.shards if file.split == split]
    details = manifest.details
    if manifest.job == "bag" and split is None:
        raise BadInput(f"{location} says only which rows are in each bag. Add --write-files to it.")
    is_copied = "format" in details and details["format"] not in _READ_IN_PLACE
    if is_copied or details.get("absent"):
        origin = store.join(location, split) if split else location
        version = digest([shards, details.get("schema"), details.get("absent")])
        schema, batches = _rows(root, manifest, split)
        return [
            copies.make(origin, version, ".parquet", lambda f: write_parquet(f, schema, batches))
        ]
    for file in shards:
        require_size(file, root)
    return [store.stat(file.uri(root)) for file in shards]


def published_split(location: str, manifest: Manifest, asked: str | None, note: Note) -> str | None:
    """The split to read, which is None in a dataset that has no splits."""
    splits = list({file.split: None for file in manifest.shards if file.split})
    chosen = choose_split(location, splits or [DEFAULT_SPLIT], asked, note)
    return chosen if splits else None


def _rows(
    root: str, manifest: Manifest, split: str | None
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    from shardmill.dataset.loading.selection import select
    from shardmill.dataset.loading.sources import taken

    source = select(root, manifest, split, cache_bytes=0)
    batches = (
        taken(rows, np.arange(len(rows)))
        for block in range(len(source.blocks.rows))
        for rows in source.read(block)
    )
    return arrow_schema(source.schema), batches
