"""Reading a published dataset's shards back, in any format."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.manifest import Manifest, StoredFile
from shardmill.engine.format import WRITERS, Writer, features_of
from shardmill.engine.preview import preview
from shardmill.engine.schema import arrow_schema


class PublishedShard(NamedTuple):
    """An output shard. Some formats keep it in several files."""

    stem: str
    files: list[StoredFile]
    rows: int


def chosen_split(manifest: Manifest, split: str | None) -> str | None:
    """The split to read: by default `train`, and None in a dataset that has no splits."""
    splits = list({file.split: None for file in manifest.shards if file.split})
    if (split or "train") not in (splits or ["train"]):
        hint = nearest_name(split or "train", splits) if splits else "It has no splits."
        raise BadInput(f"The dataset has no rows in a split {split or 'train'!r}. {hint}")
    return split or "train" if splits else None


def shards_of(manifest: Manifest, split: str | None) -> list[PublishedShard]:
    """A split's shards, in row order. `split` is what `chosen_split` gives."""
    suffixes = _writer(manifest).suffixes([each["name"] for each in manifest.details["schema"]])
    files = {file.name: file for file in manifest.shards if file.split == split}
    stems = [name.removesuffix(suffixes[0]) for name in files if name.endswith(suffixes[0])]
    return [
        PublishedShard(
            stem, [files[stem + end] for end in suffixes], files[stem + suffixes[0]].rows or 0
        )
        for stem in stems
        if all(stem + suffix in files for suffix in suffixes)
    ]


def uris_of(root: str, shard: PublishedShard) -> list[str]:
    for file in shard.files:
        uri = file.uri(root)
        if not store.exists(uri) or store.stat(uri).size != file.bytes:
            raise BadInput(
                f"{uri} is not as the manifest says. Load the dataset again, or verify it."
            )
    return [file.uri(root) for file in shard.files]


def read_shard(root: str, manifest: Manifest, shard: PublishedShard) -> Iterator[pa.RecordBatch]:
    return _writer(manifest).read(uris_of(root, shard), arrow_schema(manifest.details["schema"]))


def first_rows_of(root: str, manifest: Manifest, count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for shard in shards_of(manifest, manifest.shards[0].split):
        for batch in read_shard(root, manifest, shard):
            rows += preview(features_of(batch), count - len(rows))
            if len(rows) == count:
                return rows
    return rows


def _writer(manifest: Manifest) -> Writer:
    if not manifest.details.get("schema"):
        raise BadInput(f"This output of `{manifest.job}` has no shards of features to read.")
    writer: Writer = WRITERS.find(manifest.details["format"])()
    return writer
