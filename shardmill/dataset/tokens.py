"""From a feature's ids back to the tokens that they stand for."""

from typing import Any

import numpy as np

from shardmill.engine.state import Fitted
from shardmill.errors import BadInput, nearest_name
from shardmill.kernels.buffers import Array
from shardmill.plan.plan import OutputFeature


def tokens_of(fitted: Fitted, feature: str, ids: Any) -> Array:
    """The token of each id, in the ids' shape. It is None for missing, unseen and padding."""
    outputs = {output.name: output for output in fitted.plan.outputs}
    if members := [name for name, output in outputs.items() if output.feature.pack == feature]:
        raise BadInput(f"{feature} is a pack. Name one of its features, such as {members[0]}.")
    if feature not in outputs:
        raise BadInput(f"There is no feature {feature!r}. {nearest_name(feature, outputs)}")
    cells = ids.to_pylist() if hasattr(ids, "to_pylist") else ids
    if np.ndim(next(iter(cells), 0) if np.iterable(cells) else 0) == 0 or _is_matrix(cells):
        return _looked_up(fitted, outputs[feature], np.asarray(cells))
    # Lists, which may vary in length.
    rows = [np.asarray(row) for row in cells]
    found = _looked_up(fitted, outputs[feature], np.concatenate([*filter(len, rows), _NO_IDS]))
    ends = np.cumsum([len(row) for row in rows])
    return np.fromiter(np.split(found, ends[:-1]), object, len(rows))


_NO_IDS = np.zeros(0, np.int64)


def _is_matrix(cells: Any) -> bool:
    return len(getattr(cells, "shape", ())) > 1


def _looked_up(fitted: Fitted, output: OutputFeature, ids: Array) -> Array:
    step = output.node.item.step
    name = fitted.steps[step].table if step and output.name in fitted.slots else None
    if not name or not {"token", "id"} <= set((table := fitted.table(name)).column_names):
        raise BadInput(f"{output.name} has no vocabulary, so its values stand for no one token.")
    if ids.size and ids.dtype.kind not in "iu":
        raise BadInput(f"Ids are whole numbers, not {ids.dtype}.")
    slot = fitted.slots[output.name]
    written = slot.placed(np.arange(slot.size))
    own_ids = np.minimum(np.searchsorted(written, ids.ravel()), slot.size - 1)
    if (is_foreign := written[own_ids] != ids.ravel()).any():
        raise BadInput(f"{output.name} has no id {ids.ravel()[is_foreign.argmax()]}.")
    rows = np.full(slot.size, -1)
    rows[table["id"].to_numpy()] = np.arange(len(table))
    tokens = np.full(ids.size, None, object)
    has_token = rows[own_ids] >= 0
    tokens[has_token] = table["token"].take(rows[own_ids][has_token]).to_pylist()
    return tokens.reshape(ids.shape)
