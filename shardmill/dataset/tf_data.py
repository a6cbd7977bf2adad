"""A selection of rows as a `tf.data.Dataset`."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput, nearest_name
from shardmill.core.extras import import_extra
from shardmill.dataset.batches import Selection, array_of
from shardmill.dataset.shards import uris_of
from shardmill.engine.schema import Schema
from shardmill.kernels import buffers

tf = import_extra("tensorflow", "tensorflow")
_COMPRESSION_OF = {"tfrecord": "", "tfrecord-gzip": "GZIP"}


def tf_dataset(selection: Selection, label: str | None, shuffle: int, seed: int | None) -> Any:
    schema: Schema = selection.manifest.details["schema"]
    names = [feature["name"] for feature in schema]
    if label is not None and label not in names:
        raise BadInput(f"The dataset has no feature {label!r}. {nearest_name(label, names)}")
    compression = _COMPRESSION_OF.get(selection.manifest.details["format"])
    if compression is not None and store.is_local(selection.root) and not selection.bag:
        files = [uri for shard in selection.shards for uri in uris_of(selection.root, shard)]
        rows = tf.data.TFRecordDataset(files, compression)
        rows = rows.shuffle(shuffle, seed) if shuffle else rows
        batches = rows.batch(selection.batch_size).map(_parser(schema), tf.data.AUTOTUNE)
    else:
        rows = _from_arrow(selection, schema).unbatch()
        rows = rows.shuffle(shuffle, seed) if shuffle else rows
        batches = rows.ragged_batch(selection.batch_size)
    if not selection.bag:
        count = -(-selection.rows // selection.batch_size)
        batches = batches.apply(tf.data.experimental.assert_cardinality(count))
    if label is not None:
        batches = batches.map(lambda all: ({n: all[n] for n in names if n != label}, all[label]))
    return batches.prefetch(tf.data.AUTOTUNE)


def dtype_of(feature: dict[str, Any]) -> Any:
    return tf.string if feature["type"] == "binary" else tf.as_dtype(feature["type"])


def _parser(schema: Schema) -> Any:
    dtypes = {feature["name"]: dtype_of(feature) for feature in schema}
    specs = {}
    for feature in schema:
        dtype = dtypes[feature["name"]]
        # An Example has no doubles, so they are stored as the integers with the same bits.
        stored = dtype if dtype in (tf.float32, tf.string) else tf.int64
        specs[feature["name"]] = (
            tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)
            if None in feature["shape"]
            else tf.io.FixedLenFeature(feature["shape"], stored)
        )

    def parse(records: Any) -> dict[str, Any]:
        parsed = tf.io.parse_example(records, specs)
        return {
            name: (tf.bitcast if dtype == tf.float64 else tf.cast)(parsed[name], dtype)
            for name, dtype in dtypes.items()
        }

    return parse


def _from_arrow(selection: Selection, schema: Schema) -> Any:
    specs = {
        feature["name"]: (tf.RaggedTensorSpec if None in feature["shape"] else tf.TensorSpec)(
            [None, *feature["shape"]], dtype_of(feature)
        )
        for feature in schema
    }

    def tensor(column: pa.Array, spec: Any) -> Any:
        if isinstance(spec, tf.TensorSpec):
            return array_of(column)
        offsets, items = buffers.items_of(column)
        return tf.RaggedTensor.from_row_splits(tf.constant(array_of(items), spec.dtype), offsets)

    def generate() -> Iterator[dict[str, Any]]:
        for batch in selection.arrow_batches():
            yield {name: tensor(batch[name], spec) for name, spec in specs.items()}

    return tf.data.Dataset.from_generator(generate, output_signature=specs)
