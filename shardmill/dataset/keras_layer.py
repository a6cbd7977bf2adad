"""A fitted recipe as a Keras layer, for TensorFlow's backend."""

import base64
import json
import math
import re
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.core import store
from shardmill.core.extras import import_extra
from shardmill.core.manifest import StoredFile
from shardmill.dataset.tf_data import dtype_of, tf
from shardmill.engine.op import Kind, State
from shardmill.engine.recipe.batch import CROSS_SEPARATOR
from shardmill.engine.recipe.plan import Node, OutputFeature
from shardmill.engine.recipe.side_table import side_table_name
from shardmill.engine.recipe.state import Fitted, fitted_from_json
from shardmill.engine.schema import Schema
from shardmill.engine.table.source import notation_of
from shardmill.plugins.ops.text import Split
from shardmill.plugins.ops.tf_ops import Lowering, lowering_of, number, trimmed

keras = import_extra("keras", "tensorflow")


def preprocessor(fitted: Fitted, schema: Schema) -> Any:
    names = {outlet.feature.pack or outlet.name for outlet in fitted.plan.outlets}
    features = [feature for feature in schema if feature["name"] in names]
    tables = {
        name: base64.b64encode(store.read_bytes(file.uri(fitted.root))).decode()
        for name, file in fitted.files.items()
    }
    layer = RecipeLayer(fitted.to_json().decode(), tables, json.dumps(features))
    listed = _list_columns(fitted, features)
    inputs = {
        name: keras.Input([None] * (name in listed), dtype="string", name=re.sub(r"\W", "_", name))
        for name in fitted.plan.served_columns
    }
    return keras.Model(inputs, layer(inputs), name="preprocessor")


def _list_columns(fitted: Fitted, features: Schema) -> set[str | None]:
    """The input columns that hold lists already."""
    ragged = {feature["name"] for feature in features if None in feature["shape"]}

    def is_split(node: Node) -> bool:
        return isinstance(node.op, Split) or any(map(is_split, node.inputs))

    return {
        outlet.node.origin.column
        for outlet in fitted.plan.outlets
        if (outlet.name in ragged or outlet.feature.pad_to) and not is_split(outlet.node)
    }


@keras.saving.register_keras_serializable("shardmill")
class RecipeLayer(keras.layers.Layer):  # type: ignore[misc, name-defined]
    """Its config holds the whole fitted state, so a saved model needs no other file."""

    def __init__(self, state: str, tables: dict[str, str], features: str, **settings: Any) -> None:
        super().__init__(**settings)
        self.supports_jit = False
        self.lookup_tables: list[Any] = []
        config = {"state": state, "tables": tables, "features": features}
        program = _Program(config, self.lookup_tables)
        # Behind functions, so that Keras does not search them for variables.
        self._config: Callable[[], dict[str, Any]] = lambda: config
        self._program: Callable[[], _Program] = lambda: program

    def call(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return self._program().run(inputs)

    def compute_output_spec(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return {
            each["name"]: keras.KerasTensor(
                (None, *each["shape"]), dtype_of(each).name, ragged=None in each["shape"]
            )
            for each in json.loads(self._config()["features"])
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self._config()}


class _Program:
    def __init__(self, config: dict[str, Any], kept_tables: list[Any]) -> None:
        self._kept_tables = kept_tables
        self._twins: dict[Node, Lowering] = {}
        self._shapes = {each["name"]: each["shape"] for each in json.loads(config["features"])}
        with tempfile.TemporaryDirectory() as folder:
            files = {}
            for name, content in config["tables"].items():
                files[name] = StoredFile(name=name, role="state", bytes=0, checksum="")
                store.write_bytes(files[name].uri(folder), base64.b64decode(content))
            self._fitted = fitted = fitted_from_json("The layer", config["state"], folder, files)
            by_step = {
                name: lowering_of(step.op, fitted.state(name), self._lookup)
                for name, step in fitted.plan.steps.items()
            }
            sides = [fitted.table(side_table_name(at)) for at in range(len(fitted.recipe.join))]
        self._sides = [(side, self._lookup(side[0], np.arange(len(side)))) for side in sides]
        for node in fitted.plan.nodes:
            if node.op:
                twin = (
                    by_step[node.step] if node.step else lowering_of(node.op, State(), self._lookup)
                )
                self._twins[node] = twin

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        columns = {name: self._cleaned(column) for name, column in inputs.items()}
        for side, find in self._sides:
            rows = find(columns[side.column_names[0]]) % (len(side) + 1)
            columns |= {
                name: tf.gather(_constant(side[name]), rows) for name in side.column_names[1:]
            }
        values: dict[Node, Any] = {}
        for node in self._fitted.plan.nodes:
            values[node] = self._value(node, columns, [values[part] for part in node.inputs])
        features: dict[str, list[Any]] = {}
        for outlet in self._fitted.plan.outlets:
            finished = self._finished(outlet, values[outlet.node])
            features.setdefault(outlet.feature.pack or outlet.name, []).append(finished)
        return {name: self._packed(name, parts) for name, parts in features.items()}

    def _lookup(self, tokens: pa.ChunkedArray, ids: Any) -> Lowering:
        if not len(tokens):
            return lambda text: -tf.ones_like(text, tf.int64)
        keys = tf.constant(tokens.to_pylist(), tf.string)
        with tf.init_scope():
            pairs = tf.lookup.KeyValueTensorInitializer(keys, tf.constant(ids, tf.int64))
            table = tf.lookup.StaticHashTable(pairs, -1)
        self._kept_tables.append(table)
        return lambda text: table.lookup(text)

    def _cleaned(self, text: Any) -> Any:
        """A list column comes as a matrix, with empty text after each row's last item."""
        options = self._fitted.recipe.input
        if text.shape.rank == 2:
            return _each(self._cleaned, tf.RaggedTensor.from_tensor(text, padding=""))
        text = trimmed(text) if options.trim else text
        for marker in options.missing:
            text = tf.where(text == marker, "", text)
        return text

    def _value(self, node: Node, columns: dict[str, Any], operands: list[Any]) -> Any:
        if node.column:
            is_text = node.kind is Kind.TEXT
            return _each(_as_text if is_text else self._parsed, columns[node.column])
        if not node.op:
            return tf.strings.join(list(map(_as_text, operands)), CROSS_SEPARATOR)
        convert = _as_text if node.op.takes is Kind.TEXT else _as_numbers
        result = _each(lambda flat: self._twins[node](convert(flat)), operands[0])
        return result.merge_dims(1, 2) if result.shape.rank == 3 else result

    def _parsed(self, column: Any) -> Any:
        notation = notation_of(self._fitted.recipe.input)
        if column.dtype == tf.string:
            marks = f"[{notation.thousands}]" if notation.thousands else "^$"
            column = tf.strings.regex_replace(column, marks, "")
            column = tf.strings.regex_replace(column, f"[{notation.decimal}]", ".")
        return _as_numbers(column)

    def _finished(self, outlet: OutputFeature, column: Any) -> Any:
        padding = 0
        if slot := self._fitted.slots.get(outlet.name):
            column = tf.cast(column + slot.offset, self._fitted.recipe.output.id_type)
            padding = slot.offset + (slot.padding or 0)
        elif column.dtype != tf.string:
            column = _each(_finite_float32, column)
        if not (length := outlet.feature.pad_to):
            return column
        column = column[:, :length] if outlet.feature.keep == "first" else column[:, -length:]
        return column.to_tensor(tf.constant(padding, column.dtype), shape=[None, length])

    def _packed(self, name: str, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        matrices = [part if part.shape.rank == 2 else part[:, None] for part in parts]
        return tf.ensure_shape(tf.concat(matrices, axis=1), [None, *self._shapes[name]])


def _each(function: Lowering, column: Any) -> Any:
    if isinstance(column, tf.RaggedTensor):
        return column.with_values(function(column.values))
    return function(column)


def _constant(column: pa.ChunkedArray) -> Any:
    """A side table's column, and then the missing value of a key that it lacks."""
    if pa.types.is_floating(column.type):
        return number([*column.to_numpy(), math.nan])
    return tf.constant([*column.to_pylist(), ""], tf.string)


def _as_numbers(column: Any) -> Any:
    if column.dtype != tf.string:
        return tf.cast(column, tf.float64)
    return tf.strings.to_number(tf.where(column == "", "nan", column), tf.float64)


def _as_text(column: Any) -> Any:
    """TensorFlow cannot spell a fraction as we do, so one is refused rather than misread."""
    if column.dtype == tf.string:
        return column
    numbers = tf.cast(column, tf.float64)
    is_missing = tf.math.is_nan(numbers)
    is_whole = tf.reduce_all(is_missing | (numbers == tf.floor(numbers)))
    with tf.control_dependencies([tf.Assert(is_whole, ["a fraction is used as a token", numbers])]):
        return tf.where(is_missing, "", tf.strings.as_string(tf.cast(numbers, tf.int64)))


def _finite_float32(column: Any) -> Any:
    largest = float(np.finfo(np.float32).max)
    column = tf.cast(column, tf.float64)
    column = tf.where(tf.math.is_nan(column), number(0), column)
    return tf.cast(tf.clip_by_value(column, -largest, largest), tf.float32)
