"""The loader as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.dataset.loading import arrays
from shardmill.dataset.loading.feed import Feed, Place
from shardmill.dataset.loading.forms import form_of
from shardmill.errors import BadInput, nearest_name
from shardmill.kernels import buffers
from shardmill.tables.numpy_arrays import array_of

tf = import_extra("tensorflow", "tensorflow")
_BATCHES_AHEAD = 2


def tf_dataset(feed: Feed, label: str | None, start: Place) -> Any:
    """Batches from a place on. A pass that reaches its end is followed by the next epoch."""
    names = [feature["name"] for feature in feed.schema]
    if label is not None and label not in names:
        raise BadInput(f"The dataset has no feature {label!r}. {nearest_name(label, names)}")
    ragged = {feature["name"] for feature in feed.schema if None in feature["shape"]}
    form_of(feed, "jagged")  # which refuses a feature that is named like a part of a list
    if start.position and not feed.steps(start.position).count:
        start = Place(start.epoch + 1, 0)
    upcoming, epoch_steps, was_short = start, feed.steps().count, False

    def generate() -> Iterator[arrays.Batch]:
        nonlocal upcoming, was_short
        if was_short:  # `repeat` has come back for more, and stops if it gets nothing
            was_short = False
            return
        place = upcoming
        steps = feed.steps(place.position).count
        for taken, batch in enumerate(feed.read(place, _form), 1):
            if taken == steps:  # nothing asks for a batch past the last of a whole epoch
                upcoming = Place(place.epoch + 1, 0)
            yield batch
        was_short = steps < epoch_steps

    def assemble(parts: dict[str, Any]) -> Any:
        features = {
            name: tf.RaggedTensor.from_row_splits(
                parts[name + arrays.VALUES], parts[name + arrays.OFFSETS], validate=False
            )
            if name in ragged
            else parts[name]
            for name in names
        }
        if label is None:
            return features
        return {name: features[name] for name in names if name != label}, features[label]

    def state_dict(steps: int) -> dict[str, Any]:
        """The state after the trainer has taken so many batches, over all passes."""
        return feed.state_at(feed.after(start, steps, epochs_follow=True))

    batches = tf.data.Dataset.from_generator(generate, output_signature=_signature(feed))
    # This declares a whole epoch's length, and yet lets a resumed pass end early. With no length,
    # Keras would cut every later epoch to that of the first.
    batches = batches.repeat().take(epoch_steps).map(assemble).prefetch(_BATCHES_AHEAD)
    if feed.ranks.world_size > 1:  # a strategy would split this rank's share again
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        batches = batches.with_options(options)
    batches.state_dict = state_dict
    return batches


def dtype_of(feature: dict[str, Any]) -> Any:
    return tf.string if feature["type"] == "binary" else tf.as_dtype(feature["type"])


def _signature(feed: Feed) -> dict[str, Any]:
    specs = {}
    for feature in feed.schema:
        name, dtype = feature["name"], dtype_of(feature)
        if None in feature["shape"]:
            specs[name + arrays.VALUES] = tf.TensorSpec([None], dtype)
            specs[name + arrays.OFFSETS] = tf.TensorSpec([None], tf.int64)
        else:
            specs[name] = tf.TensorSpec([None, *feature["shape"]], dtype)
    return specs


def _form(name: str, column: pa.Array) -> arrays.Cut:
    """Jagged lists, but with text and bytes as Python's objects, which TensorFlow converts."""
    if not pa.types.is_list(column.type):
        return arrays.whole(name, array_of(column))
    offsets, items = buffers.items_of(column)
    return arrays.values_and_offsets(name, offsets, array_of(items))
