"""All of a batch's ids as TorchRec's `KeyedJaggedTensor`, with a key for each column."""

from typing import Any, NamedTuple

import numpy as np

from shardmill.core.extras import import_extra
from shardmill.core.manifest import require_intact
from shardmill.dataset.loading.arrays import OFFSETS, VALUES, Batch
from shardmill.dataset.loading.feed import Feed
from shardmill.dataset.loading.torch_data import as_tensors, torch
from shardmill.engine.state import STATE_FILE, fitted_from_json
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array
from shardmill.storage import store

IDS_KEY = "sparse_features"


class _Column(NamedTuple):
    """Where one column's ids lie in a batch. A pack holds several side by side."""

    key: str
    feature: str
    # None for a list of varying length.
    places: slice | None
    padding: int | None


class KeyedJagged:
    """Turns a batch with jagged lists into tensors, with its ids under `sparse_features`."""

    def __init__(self, feed: Feed) -> None:
        import_extra("torchrec", "torchrec")
        self._columns = _id_columns(feed) if feed.manifest.job == "ctr" else []
        if not self._columns:
            raise BadInput(f"{feed.root} has no ids of a recipe to put in a KeyedJaggedTensor.")
        features = {column.feature for column in self._columns}
        if IDS_KEY in {feature["name"] for feature in feed.schema} - features:
            raise BadInput(f"The feature {IDS_KEY!r} has the name that the ids take. Rename it.")
        self._taken = {name + end for name in features for end in ("", VALUES, OFFSETS)}

    def __call__(self, batch: Batch) -> dict[str, Any]:
        values, lengths = zip(*(_ids(batch, column) for column in self._columns), strict=True)
        ids = import_extra("torchrec", "torchrec").KeyedJaggedTensor(
            keys=[column.key for column in self._columns],
            values=torch.from_numpy(np.concatenate(values)),
            lengths=torch.from_numpy(np.concatenate(lengths, dtype=np.int32)),
            stride=len(lengths[0]),
        )
        return as_tensors({n: v for n, v in batch.items() if n not in self._taken}) | {IDS_KEY: ids}


def _ids(batch: Batch, column: _Column) -> tuple[Array, Array]:
    if column.places is None:
        return batch[column.feature + VALUES], np.diff(batch[column.feature + OFFSETS])
    ids = batch[column.feature]
    ids = ids[:, None] if ids.ndim == 1 else ids[:, column.places]
    if column.padding is None:
        return ids.ravel(), np.full(len(ids), ids.shape[1])
    is_real = ids != column.padding
    return ids[is_real], is_real.sum(axis=1)


def _id_columns(feed: Feed) -> list[_Column]:
    file = feed.manifest.file(STATE_FILE)
    require_intact([file], feed.root)
    uri = file.uri(feed.root)
    fitted = fitted_from_json(uri, store.read_bytes(uri), feed.root, {}, feed.schema)
    shapes = {feature["name"]: feature["shape"] for feature in feed.schema}
    columns: list[_Column] = []
    filled: dict[str, int] = {}
    mixed = set()
    for output in fitted.plan.outputs:
        feature = output.feature.pack or output.name
        if feature not in shapes or not (slot := fitted.slots.get(output.name)):
            mixed.add(feature)
            continue
        places = None if None in shapes[feature] else slice(None)
        if places and output.feature.pack:
            start, width = filled.get(feature, 0), output.type.shape
            filled[feature] = start + (width if isinstance(width, int) else 1)
            places = slice(start, filled[feature])
        padding = slot.placed_id(slot.padding or 0) if output.feature.pad_to else None
        columns.append(_Column(output.name, feature, places, padding))
    # A pack that also holds other integers stays a tensor.
    return [column for column in columns if column.feature not in mixed]
