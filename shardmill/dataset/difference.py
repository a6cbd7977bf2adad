"""What differs between two publications of a dataset: their rows, features, ids and inputs."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core.history import Snapshot
from shardmill.core.manifest import Manifest
from shardmill.dataset.daily.journal import journal_of
from shardmill.dataset.publications import id_changes
from shardmill.dataset.shards import PublishedShard, read_shard, shards_of
from shardmill.engine.state import load_fitted
from shardmill.kernels.buffers import Array, is_list, items_of, text_of
from shardmill.kernels.fingerprint import fingerprints, scrambled
from shardmill.kernels.key_filter import mix_in


def difference(root: str, old: Snapshot, new: Snapshot) -> dict[str, Any]:
    """Compare two publications. Only the shards that both have, with other bytes, are read."""
    before, after = old.manifest, new.manifest
    names = [[each["name"] for each in own.details["schema"]] for own in (before, after)]
    common = [name for name in names[0] if name in names[1]]
    shards = _shards(before), _shards(after)
    rows, by_feature = Counter(added=0, removed=0, changed=0, moved=0), Counter[str]()
    for stem in {**shards[0], **shards[1]}:
        was, now = (own.get(stem) for own in shards)
        if not was or not now:
            rows.update(removed=was.rows if was else 0, added=now.rows if now else 0)
            continue
        rows["moved"] += now.rows if was.files[0].split != now.files[0].split else 0
        if [file.checksum for file in was.files] != [file.checksum for file in now.files]:
            hashes = _hashes(root, before, was, common), _hashes(root, after, now, common)
            _compare(*hashes, common, rows, by_feature)
    inputs = [{file.uri: file.checksum for file in own.inputs} for own in (before, after)]
    return {
        "from": old.number,
        "to": new.number,
        "rows": dict(rows),
        "features": {
            "added": [name for name in names[1] if name not in common],
            "removed": [name for name in names[0] if name not in common],
            "changed": {name: by_feature[name] for name in common if by_feature[name]},
        },
        "ids": _ids(root, *sorted((old, new), key=lambda each: each.number)),
        "inputs": {
            "added": [uri for uri in inputs[1] if uri not in inputs[0]],
            "removed": [uri for uri in inputs[0] if uri not in inputs[1]],
            "changed": [uri for uri, own in inputs[1].items() if inputs[0].get(uri, own) != own],
        },
    }


def _shards(manifest: Manifest) -> dict[tuple[str, int], PublishedShard]:
    splits = dict.fromkeys(file.split for file in manifest.shards)
    found, seen = {}, Counter[str]()
    for shard in (each for split in splits for each in shards_of(manifest, split)):
        # Rows that have waited are named after their publication, which a rollback gives anew.
        stem = re.sub(r"-p\d+", "", shard.stem)
        found[stem, seen[stem]] = shard
        seen[stem] += 1
    return found


def _compare(
    old: Sequence[Array],
    new: Sequence[Array],
    names: Sequence[str],
    rows: Counter[str],
    by_feature: Counter[str],
) -> None:
    """Rows have no id. So they are paired by place, or if their number differs, by all values."""
    if not names:
        return
    if len(old[0]) == len(new[0]):
        differs = np.array([a != b for a, b in zip(old, new, strict=True)])
        rows["changed"] += int(differs.any(axis=0).sum())
        by_feature.update(dict(zip(names, differs.sum(axis=1).tolist(), strict=True)))
        return
    whole = [np.zeros(len(own[0]), np.uint64) for own in (old, new)]
    for hashes, columns in zip(whole, (old, new), strict=True):
        for column in columns:
            mix_in(hashes, column)
    _, kinds = np.unique(np.concatenate(whole), return_inverse=True)
    balance = np.bincount(kinds, np.r_[-np.ones(len(old[0])), np.ones(len(new[0]))])
    rows.update(added=int(balance[balance > 0].sum()), removed=int(-balance[balance < 0].sum()))


def _hashes(
    root: str, manifest: Manifest, shard: PublishedShard, names: Sequence[str]
) -> list[Array]:
    """For each feature, a hash of each row's value."""
    batches = [
        [_hashed(batch[name]) for name in names] for batch in read_shard(root, manifest, shard)
    ]
    return list(map(np.concatenate, zip(*batches, strict=True)))


def _hashed(column: pa.Array) -> Array:
    if is_list(column):
        offsets, items = items_of(column)
        places = np.arange(len(items)) - offsets[:-1].repeat(np.diff(offsets))
        mix_in(hashes := scrambled(places, 0, "place"), _hashed(items))
        return np.asarray(np.diff(np.r_[np.uint64(0), hashes.cumsum()][offsets]))
    if pa.types.is_primitive(column.type):
        values = column.to_numpy(zero_copy_only=False)
        return np.asarray(
            values.astype(np.float64 if values.dtype.kind == "f" else np.int64).view(np.uint64)
        )
    return fingerprints(text_of(column.cast(pa.string())))


def _ids(root: str, earlier: Snapshot, later: Snapshot) -> dict[str, dict[str, int]] | None:
    """How each embedding table has changed in between. None if the two do not share a fit."""
    if {earlier.manifest.job, later.manifest.job} != {"ctr"}:
        return None
    journal = journal_of(later.manifest)
    if (
        journal_of(earlier.manifest).origin != journal.origin
        or earlier.number < journal.ids_known_from
    ):
        return None
    changes = id_changes(later.manifest, load_fitted(root, later.manifest), earlier.number)
    return {
        name: {"size": own.size, "new": len(own.new), "reused": len(own.reused)}
        for name, own in changes.items()
    }
