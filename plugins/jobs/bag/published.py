"""A dataset that shardmill published, as the shards to bag."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.manifest import MANIFEST, Manifest, StoredFile, read_manifest, verify
from shardmill.core.table import Block, Shard
from shardmill.dataset.shards import shards_of, stored_schema, with_absent
from shardmill.errors import BadInput, nearest_name
from shardmill.storage import store
from shardmill.tables.format import WRITERS, RawRows
from shardmill.tables.rows import Rows
from shardmill.tables.schema import Schema
from shardmill.tables.values import PLAIN


class DatasetShard(Model):
    """One shard of a published dataset, with what it takes to read it back."""

    name: str
    root: str
    files: tuple[StoredFile, ...]
    rows: int
    format: str
    features: Schema
    absent: dict[str, Any] = {}

    @property
    def uri(self) -> str:
        """The shard's first file, to name in messages."""
        return self.files[0].uri(self.root)

    def read_batches(self) -> Iterator[pa.RecordBatch]:
        """The rows, once each file has been verified."""
        for file in self.files:
            if problem := verify(file, self.root):
                raise BadInput(f"{file.uri(self.root)} {problem}. Run its job again.")
        uris = [file.uri(self.root) for file in self.files]
        stored = stored_schema(self.features, self.absent)
        for batch in WRITERS.find(self.format)().read(uris, stored):
            yield with_absent(batch, self.features, self.absent)

    def read_rows(self, names: Sequence[str]) -> Iterator[Rows]:
        """Some features, as blocks of a table."""
        first_row = 0
        for batch in self.read_batches():
            block = Block(0, 0, first_row, len(batch), 0)
            yield Rows(self.uri, RawRows(block, {name: batch[name] for name in names}), PLAIN)
            first_row += len(batch)


InputShard = Shard | DatasetShard


def dataset_root(location: str) -> str | None:
    """The folder of a dataset with shards of features, if the location is one or its manifest."""
    root = store.parent(location) if store.name(location) == MANIFEST else location
    is_output = store.exists(store.join(root, MANIFEST))
    return root if is_output and read_manifest(root).details.get("schema") else None


def dataset_shards(root: str, manifest: Manifest, split: str | None) -> list[DatasetShard]:
    """A split's shards, in the order in which the training readers number the rows."""
    return [
        DatasetShard(
            name=shard.stem,
            root=root,
            files=tuple(shard.files),
            rows=shard.rows,
            format=manifest.details["format"],
            features=manifest.details["schema"],
            absent=dict(shard.absent),
        )
        for shard in shards_of(manifest, split)
    ]


def require_feature(shard: DatasetShard, name: str) -> None:
    """Refuse a column that the dataset lacks."""
    if name not in (names := [feature["name"] for feature in shard.features]):
        raise BadInput(f"{shard.root} has no feature {name!r}. {nearest_name(name, names)}")
