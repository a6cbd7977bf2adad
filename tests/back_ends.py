"""One dataset's features from each of its back ends, as plain lists."""

import numpy as np
import onnxruntime
import tensorflow as tf

import shardmill
from shardmill.core.manifest import read_manifest
from shardmill.dataset.export.onnx.model import export
from shardmill.engine.state import load_fitted
from tests.serverless import rows_in


def listed(features):
    def plain(value):
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    return {name: plain(values) for name, values in features.items()}


def from_shards(out, split=None):
    rows = rows_in(out, split)
    return listed({name: [row[name] for row in rows] for name in rows[0]})


def from_transformer(out, rows):
    return listed(shardmill.load(out).transform(rows))


def from_keras(out, rows):
    """As a graph, which TensorFlow optimizes as it does a SavedModel's."""
    model = shardmill.load(out).keras_preprocessor()
    inputs = {name: tf.constant(texts, tf.string) for name, texts in _texts(rows, model.input)}
    found = tf.function(model, autograph=False)(inputs).items()
    return listed({n: v.to_list() if hasattr(v, "to_list") else v.numpy() for n, v in found})


def from_onnx(out, rows):
    model = export(load_fitted(str(out), read_manifest(str(out))))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return run_onnx(session, dict(_texts(rows, [each.name for each in session.get_inputs()])))


def run_onnx(session, inputs):
    """A session's features, with each list put together from its values and lengths."""
    found = {}
    for output, values in zip(session.get_outputs(), session.run(None, inputs), strict=True):
        name = output.name.removeprefix("features.")
        if name.endswith(".lengths"):
            name = name.removesuffix(".lengths")
            values = np.split(found[name], np.cumsum(values))[:-1]
        found[name] = values
    return listed(found)


SERVING = {"transformer": from_transformer, "Keras": from_keras, "ONNX": from_onnx}


def _texts(rows, names):
    """Columns as text, and lists as matrices padded with empty text."""

    def spelt(value):
        return "" if value is None else str(value)

    for name in names:
        values = [row[name] for row in rows]
        if not any(isinstance(value, list) for value in values):
            yield name, np.array([*map(spelt, values)], object)
            continue
        width = max(map(len, values))
        yield name, np.array([[*map(spelt, v)] + [""] * (width - len(v)) for v in values], object)
