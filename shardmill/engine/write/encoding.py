"""A batch's features in final form: ids moved into their slots, finite numbers, padded lists."""

import numpy as np
import pyarrow as pa

from shardmill.engine.batch import Batch
from shardmill.engine.profile import FeatureProfile, Profile
from shardmill.engine.run_mode import RunMode
from shardmill.engine.state import Fitted
from shardmill.errors import BadInput
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.histograms import tag_ids, tally_codes, tally_floats, tally_ids
from shardmill.plan.plan import OutputFeature
from shardmill.recipe.model import ADDED_LABEL
from shardmill.recipe.op import IdSpace
from shardmill.recipe.row_rules import Label
from shardmill.tables.format import Features
from shardmill.tables.values import EXACT_IN_FLOAT, as_integers, as_numbers, is_numeric


def encode(batch: Batch, fitted: Fitted, mode: RunMode) -> tuple[Features, Profile]:
    """The columns to write for a batch, by feature, and a profile of their values."""
    recipe = fitted.recipe
    features: dict[str, list[pa.Array]] = {}
    profile: Profile = {}
    for label in recipe.labels or [Label(column=ADDED_LABEL)]:
        is_written = (recipe.labels or recipe.negatives) and not recipe.group
        if (labels := batch.labels.get(name := label.output_name)) is None or not is_written:
            continue
        if label.kind == "binary":
            profile[name] = counts = FeatureProfile(len(labels))
            counts.bins[1] = np.count_nonzero(labels)
            counts.bins[0] = len(labels) - counts.bins[1]
            labels = labels.astype(recipe.output.id_type)
        else:
            profile[name] = counts = FeatureProfile(len(batch.rows))
            floats = _floats(labels, label.type, counts)
            labels = labels.astype(np.int64) if label.type == "int64" else floats
        features[name] = [column_of(labels)]
    for output in fitted.plan.outputs:
        if output.node.item.label not in (None, *batch.labels):
            continue
        missing = batch.missing(output.node.missing_source)
        profile[output.name] = counts = FeatureProfile(len(batch.rows), missing)
        name = output.feature.pack or output.name
        if (column := _from_codes(batch, output, fitted, counts)) is None:
            if mode.whole_lists and output.feature.pad_to:
                _require_room(batch, output, output.feature.pad_to)
            column = finished(batch.value(output.node), output, fitted, counts)
        features.setdefault(name, []).append(column)
    batch.require_no_late_refusal()
    if recipe.downsample and mode.samples and not mode.events:
        is_negative = batch.labels[recipe.labels[0].output_name] == 0
        is_sampled = is_negative & (True if batch.splits is None else batch.splits == 0)
        weights = np.where(is_sampled, 1 / recipe.downsample.keep_negatives, 1)
        features[recipe.downsample.weight] = [column_of(weights.astype(np.float32))]
    for name, columns in features.items():
        if len(columns) > 1:
            _require_packable(name, columns)
    return features, profile


def finished(
    column: pa.Array, output: OutputFeature, fitted: Fitted, counts: FeatureProfile
) -> pa.Array:
    """A node's column as it is written. Its values are tallied in `counts`."""
    rows, offsets, padding, feature = len(column), None, 0, output.feature
    if buffers.is_list(column):
        offsets, column = buffers.items_of(column)
    if ids := fitted.ids_of(output.node):
        slot = fitted.slots[output.name]
        values = _ids(column, output, ids, fitted, counts)
        padding = slot.placed_id(slot.padding or 0)
    elif feature.type == "int64":
        values = _integers(column, output.name, counts)
    elif is_numeric(column):
        floats = values_of(column) if column.type == pa.float64() else as_numbers(column)[0]
        values = _floats(floats, feature.type, counts)
        if output.keeps_nan:
            values = np.where(np.isnan(floats), np.nan, values).astype(values.dtype)
    elif feature.pad_to:
        raise BadInput(f"Feature {output.name}: `pad_to` is for ids and numbers, not text.")
    else:
        text = column.cast(pa.string())
        return text if offsets is None else buffers.list_column(offsets, text)
    if feature.pad_to:
        offsets = np.arange(rows + 1) if offsets is None else offsets
        return buffers.fixed_list_column(_padded(values, offsets, output, padding))
    if isinstance(length := output.type.shape, int) and output.type.kind:
        return buffers.fixed_list_column(values.reshape(rows, length))
    return column_of(values) if offsets is None else buffers.list_column(offsets, column_of(values))


def _from_codes(
    batch: Batch, output: OutputFeature, fitted: Fitted, counts: FeatureProfile
) -> pa.Array | None:
    """What `finished` gives, in one step, for plain ids that are known for each code."""
    node = output.node
    if not (name := node.token_column) or not batch.rows.has_codes(name):
        return None
    codes, dictionary, _ = batch.rows.coded(name)

    def tagged() -> Array | None:
        ids, slot = fitted.ids_of(node), fitted.slots.get(output.name)
        if not ids or not slot or slot.jumps or slot.size >> 32 or output.feature.pad_to:
            return None
        if (given := batch.for_each_token(node, dictionary)) is None or not is_numeric(given):
            return None
        table = np.empty(len(given), np.uint64)
        own = values_of(given if given.type == pa.uint32() else given.cast(pa.int64()))
        highest = tag_ids(own, (ids.unseen or 0, ids.unseen_buckets), table)
        return table if highest < slot.size else None

    if (table := dictionary.cached(("tagged", output.name), tagged)) is None:
        return None
    values = buffers.allocate(len(codes), fitted.recipe.output.id_type)
    counts.unseen = tally_codes(table, codes, fitted.slots[output.name].offset, counts.bins, values)
    return column_of(values)


def _ids(
    column: pa.Array, output: OutputFeature, ids: IdSpace, fitted: Fitted, counts: FeatureProfile
) -> Array:
    slot = fitted.slots[output.name]
    values = buffers.allocate(len(column), fitted.recipe.output.id_type)
    unseen = ids.unseen or 0, ids.unseen_buckets
    given = values_of(
        column if column.type in (pa.int32(), pa.int64()) else column.cast(pa.int64())
    )
    counts.unseen, highest = tally_ids(given, unseen, slot.offset, counts.bins, values)
    if highest >= slot.size:
        raise BadInput(f"The last op of {output.name} gave an id outside 0 to {slot.size - 1}.")
    return slot.placed(given).astype(values.dtype) if slot.jumps else values


def _floats(floats: Array, written_as: str | None, counts: FeatureProfile) -> Array:
    narrow = np.empty(len(floats), np.float32)
    rounded = tally_floats(buffers.frozen(floats), counts.bins, narrow)
    counts.rounded = 0 if written_as else rounded
    return np.nan_to_num(floats) if written_as == "float64" else narrow


def _integers(column: pa.Array, name: str, counts: FeatureProfile) -> Array:
    floats = np.nan_to_num(as_numbers(column)[0], posinf=np.inf)
    values, is_bad = as_integers(column, floats)
    is_bad |= np.isinf(floats) | (floats != np.trunc(floats))
    if pa.types.is_floating(column.type):
        is_bad |= np.abs(floats) >= EXACT_IN_FLOAT
    if is_bad.any():
        raise BadInput(
            f"Feature {name}: its ops give {column[int(is_bad.argmax())].as_py()!r}, and int64 "
            "takes only whole numbers that they compute exactly. Use `type: float64`."
        )
    _floats(floats, "int64", counts)
    return values


def _padded(values: Array, offsets: Array, output: OutputFeature, padding: int) -> Array:
    length = output.feature.pad_to or 0
    keep = "last" if output.node.aggregate else output.feature.keep
    counts = np.minimum(np.diff(offsets), length)
    starts = offsets[:-1] if keep == "first" else offsets[1:] - counts
    is_real = np.arange(length) < counts[:, None]
    if output.feature.pad_at == "start":
        is_real, starts = is_real[:, ::-1], starts + counts - length
    matrix = np.full((len(counts), length), padding, values.dtype)
    matrix[is_real] = values[(starts[:, None] + np.arange(length))[is_real]]
    return matrix


def _require_room(batch: Batch, output: OutputFeature, length: int) -> None:
    column = batch.value(output.node)
    lengths = np.diff(buffers.items_of(column)[0]) if buffers.is_list(column) else ()
    if (longest := np.max(lengths, initial=0)) > length:
        raise BadInput(
            f"{batch.rows.source}: {output.name} has a list of {longest:,} items, and the recipe "
            f"has room for {length:,}. Raise its `pad_to` and run without append, or write "
            "tfrecord or parquet. To cut such lists, give it `keep: first` or `keep: last`. With "
            "`fitted`, edit the recipe of that dataset and make it again."
        )


def _require_packable(name: str, columns: list[pa.Array]) -> None:
    kinds = {c.type.value_type if isinstance(c, pa.FixedSizeListArray) else c.type for c in columns}
    if len(kinds) > 1 or not pa.types.is_primitive(kinds.pop()):
        raise BadInput(
            f"The pack {name} must hold only ids or only numbers of one `type`, and lists need "
            "`pad_to`."
        )
