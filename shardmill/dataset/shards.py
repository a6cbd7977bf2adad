"""Reading a published dataset's shards back, in any format."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.history import History
from shardmill.core.manifest import Manifest, StoredFile, require_intact
from shardmill.errors import BadInput, nearest_name
from shardmill.storage import store
from shardmill.tables.format import WRITERS, Writer, features_of
from shardmill.tables.preview import preview
from shardmill.tables.schema import Schema, arrow_schema


class PublishedShard(NamedTuple):
    """An output shard. Some formats keep it in several files."""

    stem: str
    files: list[StoredFile]
    rows: int
    # The features that were added after it was written, each with the value that stands in.
    absent: Mapping[str, Any]


def chosen_split(manifest: Manifest, split: str | None) -> str | None:
    """The split to read: by default `train`, and None in a dataset that has no splits."""
    splits = list({file.split: None for file in manifest.shards if file.split})
    if (split or "train") not in (splits or ["train"]):
        hint = nearest_name(split or "train", splits) if splits else "It has no splits."
        raise BadInput(f"The dataset has no rows in a split {split or 'train'!r}. {hint}")
    return split or "train" if splits else None


def shards_of(manifest: Manifest, split: str | None) -> list[PublishedShard]:
    """A split's shards, in row order. `split` is what `chosen_split` gives."""
    writer, absent = writer_of(manifest), manifest.details.get("absent", {})
    names = [feature["name"] for feature in manifest.details["schema"]]
    # Some formats name their files after the features, so those depend on which are absent.
    suffixes_without = {
        lacking: writer.suffixes([name for name in names if name not in lacking])
        for lacking in {frozenset(), *map(frozenset, absent.values())}
    }
    files = {file.name: file for file in manifest.shards if file.split == split}
    shards = []
    for name, file in files.items():
        for lacking, suffixes in suffixes_without.items():
            stem = name.removesuffix(suffixes[0])
            if name.endswith(suffixes[0]) and all(stem + end in files for end in suffixes):
                own = [files[stem + end] for end in suffixes]
                fills = {k: v for each in own for k, v in absent.get(each.name, {}).items()}
                if fills.keys() == lacking:
                    shards.append(PublishedShard(stem, own, file.rows or 0, fills))
    return shards


def require_size(file: StoredFile, root: str) -> None:
    """Refuse a file that is missing, or has another size than the manifest says."""
    places = History(root).places(file)
    if not any(store.exists(uri) and store.stat(uri).size == file.bytes for uri in places):
        raise BadInput(
            f"{places[0]} is not as the manifest says. Load the dataset again, or verify it."
        )


def located(root: str, manifest: Manifest) -> Manifest:
    """A manifest whose files point to where they lie now, though later ones may have come."""
    return manifest.model_copy(update={"files": tuple(History(root).located(manifest.files))})


def read_shard(root: str, manifest: Manifest, shard: PublishedShard) -> Iterator[pa.RecordBatch]:
    """A shard's rows, with all of the dataset's features."""
    schema = manifest.details["schema"]
    for file in shard.files:
        require_size(file, root)
    uris = [file.uri(root) for file in shard.files]
    batches = writer_of(manifest).read(uris, stored_schema(schema, shard.absent))
    return (with_absent(batch, schema, shard.absent) for batch in batches)


def read_split(root: str, manifest: Manifest, split: str | None) -> pa.Table:
    """All rows of a split. Each file is checked against the manifest first."""
    shards = shards_of(located(root, manifest), chosen_split(manifest, split))
    require_intact((file for shard in shards for file in shard.files), root)
    schema = arrow_schema(manifest.details["schema"])
    batches = (batch for shard in shards for batch in read_shard(root, manifest, shard))
    return pa.Table.from_batches([batch.cast(schema) for batch in batches], schema)


def stored_schema(schema: Schema, absent: Mapping[str, Any]) -> pa.Schema:
    """The features that a shard holds."""
    return arrow_schema(feature for feature in schema if feature["name"] not in absent)


def with_absent(batch: pa.RecordBatch, schema: Schema, absent: Mapping[str, Any]) -> pa.RecordBatch:
    """A shard's batch, with each absent feature as its fill value or as an empty list."""
    if not absent:
        return batch
    fields = arrow_schema(schema)
    columns = [
        _filled(field.type, absent[field.name], len(batch))
        if field.name in absent
        else batch[field.name]
        for field in fields
    ]
    return pa.RecordBatch.from_arrays(columns, schema=fields)


def _filled(kind: pa.DataType, value: Any, rows: int) -> pa.Array:
    if pa.types.is_fixed_size_list(kind):
        items = _filled(kind.value_type, value, rows * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(items, type=kind)
    if pa.types.is_list(kind):
        return pa.ListArray.from_arrays(np.zeros(rows + 1, np.int32), pa.nulls(0, kind.value_type))
    return pa.repeat(pa.scalar(value).cast(kind, safe=False), rows)


def first_rows_of(root: str, manifest: Manifest, count: int) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = []
    for shard in shards_of(manifest, manifest.shards[0].split):
        for batch in read_shard(root, manifest, shard):
            rows += preview(features_of(batch), count - len(rows))
            if len(rows) == count:
                return rows
    return rows


def writer_of(manifest: Manifest) -> Writer:
    """The format of a dataset's shards."""
    if not manifest.details.get("schema"):
        raise BadInput(f"This output of `{manifest.job}` has no shards of features to read.")
    writer: Writer = WRITERS.find(manifest.details["format"])()
    return writer
