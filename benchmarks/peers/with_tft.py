"""TensorFlow Transform on Beam's local runner. It numbers tokens by frequency, with no offsets."""

import sys
import tempfile

import apache_beam as beam
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from tfx_bsl.public import tfxio

COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def preprocess(inputs: dict) -> dict:
    def dense(name: str, missing: object) -> tf.Tensor:
        sparse = inputs[name]
        column = tf.SparseTensor(sparse.indices, sparse.values, [sparse.dense_shape[0], 1])
        return tf.sparse.to_dense(column, missing)[:, 0]

    buckets = []
    for name in COUNTS:
        low, high = (
            tf.cast(bound(inputs[name].values), tf.float64) for bound in (tft.min, tft.max)
        )
        value = tf.cast(dense(name, 0), tf.float64)
        place = (value + (1e-8 + 1e-5 * tf.abs(value)) - low) / ((high - low) / 1000)
        buckets.append(tf.cast(tf.clip_by_value(tf.floor(place), 0, 1000), tf.int64))
    ids = [
        tft.compute_and_apply_vocabulary(dense(name, ""), vocab_filename=name) for name in TOKENS
    ]
    packed = {"dense_feature": tf.stack(buckets, 1), "sparse_feature": tf.stack(ids, 1)}
    return {"label": dense("label", 0), **packed}


def main(source: str, out: str) -> None:
    types = dict.fromkeys(["label", *COUNTS], tf.int64) | dict.fromkeys(TOKENS, tf.string)
    spec = {name: tf.io.VarLenFeature(dtype) for name, dtype in types.items()}
    schema = tft.DatasetMetadata.from_feature_spec(spec).schema
    reader = tfxio.CsvTFXIO(source, list(types), delimiter="\t", schema=schema)
    with (
        tempfile.TemporaryDirectory() as scratch,
        beam.Pipeline("FnApiRunner") as pipeline,
        tft_beam.Context(scratch),
    ):
        rows = pipeline | reader.BeamSource(batch_size=10_000), reader.TensorAdapterConfig()
        transformed, _ = rows | tft_beam.AnalyzeAndTransformDataset(
            preprocess, output_record_batches=True
        )
        records = transformed | tft_beam.EncodeTransformedDataset()
        records | beam.io.WriteToTFRecord(f"{out}/train", file_name_suffix=".tfrecord")


if __name__ == "__main__":
    main(*sys.argv[1:])
