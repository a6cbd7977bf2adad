"""A batch's features in final form: ids moved into their slots, finite floats, padded lists."""

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.engine.format import Features
from shardmill.engine.recipe.batch import Batch, Mode
from shardmill.engine.recipe.plan import OutputFeature
from shardmill.engine.recipe.profile import Profile, Tally
from shardmill.engine.recipe.state import Fitted
from shardmill.engine.table.values import as_numbers, is_numeric
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.histograms import tally_floats, tally_ids


def encode(batch: Batch, fitted: Fitted, mode: Mode) -> tuple[Features, Profile]:
    recipe = fitted.recipe
    features: dict[str, list[pa.Array]] = {}
    profile: Profile = {}
    if recipe.label and recipe.label_name and batch.labels is not None:
        dtype = recipe.output.id_type if recipe.label.kind == "binary" else "float32"
        largest = np.finfo(np.float32).max
        features[recipe.label_name] = [
            column_of(batch.labels.clip(-largest, largest).astype(dtype))
        ]
    for outlet in fitted.plan.outlets:
        column = batch.value(outlet.node)
        tally = Tally(len(batch.rows), batch.missing(outlet.node.origin))
        column = _finished(column, outlet, fitted, tally)
        features.setdefault(outlet.feature.pack or outlet.name, []).append(column)
        profile[outlet.name] = tally
    batch.require_no_late_refusal()
    if recipe.downsample and mode.samples and batch.labels is not None:
        is_sampled = (batch.labels == 0) & (True if batch.splits is None else batch.splits == 0)
        weights = np.where(is_sampled, 1 / recipe.downsample.keep_negatives, 1)
        features[recipe.downsample.weight] = [column_of(weights.astype(np.float32))]
    for name, columns in features.items():
        if len(columns) > 1:
            _require_packable(name, columns)
    return features, profile


def _finished(column: pa.Array, outlet: OutputFeature, fitted: Fitted, tally: Tally) -> pa.Array:
    offsets = None
    if buffers.is_list(column):
        offsets, column = buffers.items_of(column)
    padding = 0
    if ids := fitted.ids_of(outlet):
        slot = fitted.slots[outlet.name]
        values = np.empty(len(column), fitted.recipe.output.id_type)
        unseen = ids.unseen or 0, ids.unseen_buckets
        given = values_of(column.cast(pa.int64()) if column.type != pa.int64() else column)
        tally.unseen, highest = tally_ids(given, unseen, slot.offset, tally.bins, values)
        if highest >= slot.size:
            raise BadInput(f"The last op of {outlet.name} gave an id outside 0 to {slot.size - 1}.")
        padding = slot.offset + (slot.padding or 0)
    elif is_numeric(column):
        values = np.empty(len(column), np.float32)
        floats = values_of(column) if column.type == pa.float64() else as_numbers(column)[0]
        tally_floats(buffers.frozen(floats), tally.bins, values)
    elif outlet.feature.pad_to:
        raise BadInput(f"Feature {outlet.name}: `pad_to` is for ids and numbers, not for text.")
    else:
        text = column.cast(pa.string())
        return text if offsets is None else buffers.list_column(offsets, text)
    if length := outlet.feature.pad_to:
        offsets = np.arange(len(values) + 1) if offsets is None else offsets
        return buffers.fixed_list_column(
            _padded(values, offsets, length, outlet.feature.keep, padding)
        )
    return column_of(values) if offsets is None else buffers.list_column(offsets, column_of(values))


def _padded(values: Array, offsets: Array, length: int, keep: str, padding: int) -> Array:
    counts = np.minimum(np.diff(offsets), length)
    starts = offsets[:-1] if keep == "first" else offsets[1:] - counts
    is_real = np.arange(length) < counts[:, None]
    matrix = np.full((len(counts), length), padding, values.dtype)
    matrix[is_real] = values[(starts[:, None] + np.arange(length))[is_real]]
    return matrix


def _require_packable(name: str, columns: list[pa.Array]) -> None:
    kinds = {c.type.value_type if isinstance(c, pa.FixedSizeListArray) else c.type for c in columns}
    if len(kinds) > 1 or not pa.types.is_primitive(kinds.pop()):
        raise BadInput(
            f"The pack {name} must hold only ids or only numbers, and lists need `pad_to`."
        )
