"""A fitted recipe as a Keras layer, for TensorFlow's backend."""

import base64
import json
import math
import re
import tempfile
import unicodedata
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.backends.keras import primitives
from shardmill.backends.keras import values as keras_values
from shardmill.backends.keras.values import as_integers, as_numbers, as_text, number, trimmed
from shardmill.backends.program import Inexact
from shardmill.core.extras import import_extra
from shardmill.core.manifest import StoredFile
from shardmill.core.table import StoredType
from shardmill.dataset.export import keras_stored
from shardmill.dataset.export.common import (
    LONG_WHOLE,
    Rounding,
    Thresholds,
    computed_markers,
    described,
    expr_of,
    kinds_taken,
    require_no_key_state,
    thresholds_of,
)
from shardmill.dataset.tf_data import dtype_of, tf
from shardmill.engine.side_table import KEY_SEPARATOR, side_table_name
from shardmill.engine.state import Fitted, Slot, fitted_from_json
from shardmill.errors import BadInput
from shardmill.expressions.notation import Notation
from shardmill.plan.plan import Node, OutputFeature
from shardmill.recipe.model import Derive
from shardmill.recipe.op import Kind
from shardmill.serving.booleans import with_boolean_words
from shardmill.serving.reading import serving_notation
from shardmill.storage import store
from shardmill.tables.schema import Schema
from shardmill.tables.stored import BOOLEAN_DIGITS, number_markers, token_markers

keras = import_extra("keras", "tensorflow")
_INPUT_NAME = "[A-Za-z0-9][A-Za-z0-9_]*"


def preprocessor(fitted: Fitted, schema: Schema) -> Any:
    """A Keras model from raw columns, as text, to the features of a fitted recipe."""
    require_no_key_state(fitted.plan)
    rounding = Rounding(fitted)
    for output in fitted.plan.outputs:
        try:
            rounding.require_stable(output.node)
        except Inexact as error:
            raise BadInput(
                f"Feature {output.name}: {error}. Change the recipe, or use `transformer`."
            ) from None
    fitted = with_boolean_words(fitted)
    names = fitted.plan.served_features
    features = [feature for feature in schema if feature["name"] in names]
    tables = {
        name: base64.b64encode(store.read_bytes(file.uri(fitted.root))).decode()
        for name, file in fitted.files.items()
    }
    layer = RecipeLayer(fitted.to_json().decode(), tables, json.dumps(features))
    listed = fitted.plan.schema.shapes
    inputs = {
        column: keras.Input([None] if column in listed else [], dtype="string", name=name)
        for column, name in _input_names(fitted.plan.served_columns).items()
    }
    return keras.Model(inputs, layer(inputs), name="preprocessor")


def _input_names(columns: list[str]) -> dict[str, str]:
    """For each column, a distinct name that a SavedModel's signature can have."""
    names = {column: column for column in columns if re.fullmatch(_INPUT_NAME, column)}
    for column in columns:
        if column not in names:
            letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column))
            name = re.sub(r"\W", "_", letters, flags=re.ASCII)
            name = name if re.fullmatch(_INPUT_NAME, name) else f"x{name}"
            while name in names.values():
                name += "_"
            names[column] = name
    return {column: names[column] for column in columns}


@keras.saving.register_keras_serializable("shardmill")
class RecipeLayer(keras.layers.Layer):  # type: ignore[misc, name-defined]
    """A fitted recipe as a layer. Its config holds the whole state, so it needs no other file."""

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


class _Column(NamedTuple):
    """A column before it is read. Only an input has a stored type."""

    values: Any
    stored: StoredType | None = None
    # Whether an expression made it, so that it has no spaces to trim and no markers.
    is_exact: bool = False


class _Program:
    """The plan's nodes as TensorFlow operations."""

    def __init__(self, config: dict[str, Any], kept_tables: list[Any]) -> None:
        self._kept_tables = kept_tables
        # By fitted step, and by any other node.
        self._functions: dict[str | Node, Callable[[list[Any]], Any]] = {}
        schema = json.loads(config["features"])
        self._shapes = {each["name"]: each["shape"] for each in schema}
        with tempfile.TemporaryDirectory() as folder:
            files = {}
            for name, content in config["tables"].items():
                files[name] = StoredFile(name=name, role="state", bytes=0, checksum="")
                store.write_bytes(files[name].uri(folder), base64.b64decode(content))
            self._fitted = fitted = fitted_from_json(
                "The layer", config["state"], folder, files, schema
            )
            plan = fitted.plan
            self._stages = plan.request_columns.stages_for(n.column for n in plan.nodes if n.column)
            self._thresholds = {node: thresholds_of(fitted, node) for node in plan.nodes}
            self._sides, nodes = {}, plan.nodes
            for stage in self._stages:
                if isinstance(stage.rule, Derive):
                    nodes += plan.derivations[stage.place].lineage
                else:
                    side = fitted.table(side_table_name(stage.number))
                    find = primitives.token_finder(side[0], None, kept_tables)
                    self._sides[stage.number] = side, find
            for node in nodes:
                if not node.column and (node.step or node) not in self._functions:
                    self._functions[node.step or node] = self._compiled(node)

    def run(self, inputs: dict[str, Any]) -> dict[str, Any]:
        types = self._fitted.plan.schema.types
        # Lists come as a matrix padded with "".
        columns = {
            name: _Column(
                tf.RaggedTensor.from_tensor(text, padding="") if text.shape.rank == 2 else text,
                types.get(name),
            )
            for name, text in inputs.items()
        }
        for stage in self._stages:
            if isinstance(rule := stage.rule, Derive):
                made = self._value(self._fitted.plan.derivations[stage.place], columns, {})
                columns[rule.result] = _Column(made, is_exact=bool(rule.expr))
                continue
            side, find = self._sides[stage.number]
            parts = [self._read(columns[name], Kind.TEXT) for name in rule.keys]
            rows = find(tf.strings.join(parts, KEY_SEPARATOR)) % (len(side) + 1)
            columns |= {
                name: _Column(tf.gather(_constant(side[name]), rows))
                for name in side.column_names[1:]
            }
        values: dict[Node, Any] = {}
        features: dict[str, list[Any]] = {}
        for output in self._fitted.plan.outputs:
            finished = self._finished(output, self._value(output.node, columns, values))
            features.setdefault(output.feature.pack or output.name, []).append(finished)
        return {name: self._packed(name, parts) for name, parts in features.items()}

    def _compiled(self, node: Node) -> Callable[[list[Any]], Any]:
        try:
            return primitives.compiled(expr_of(self._fitted, node), self._kept_tables)
        except Inexact as error:
            subject = described(self._fitted.recipe, node)
            raise BadInput(
                f"T{subject[1:]} cannot be exact in Keras, since {error}. Use `transform`."
            ) from None

    def _read(self, column: _Column, kind: Kind) -> Any:
        """A column as a kind, with its missing values empty or NaN."""
        notation = serving_notation(self._fitted.plan)
        notation = notation._replace(trim=False, missing=()) if column.is_exact else notation
        return _each(partial(self._converted, notation, column.stored, kind), column.values)

    def _converted(
        self, notation: Notation, stored: StoredType | None, kind: Kind, flat: Any
    ) -> Any:
        markers = notation.missing
        if flat.dtype != tf.string:  # a derived or joined column
            flat = keras_stored.without_markers(flat, computed_markers(markers))
        else:
            flat = trimmed(flat) if notation.trim else flat
            if stored and (kind is not Kind.NUMBER or stored == "boolean"):
                flat, markers = keras_stored.respelt(flat, stored), token_markers(markers, stored)
            for marker in markers:
                flat = tf.where(flat == marker, "", flat)
        if kind is Kind.TEXT:
            return as_text(flat)
        if stored == "boolean":
            flat = keras_stored.replaced(flat, BOOLEAN_DIGITS)
        if kind is Kind.NUMBER:
            flat = as_numbers(flat, notation)
            flat = keras_values.nearest_float32(flat) if stored == "float32" else flat
            return keras_stored.without_markers(flat, number_markers(markers, stored))
        if kind is Kind.INTEGER and flat.dtype == tf.string:  # whose digits a float might not hold
            is_long = tf.strings.regex_full_match(flat, LONG_WHOLE)
            flat = tf.where(is_long, keras_values.without_zeros(flat), flat)
        numerals = keras_values.as_numerals(flat, notation)
        return as_integers(numerals) if kind is Kind.INTEGER else numerals

    def _value(self, node: Node, columns: dict[str, _Column], known: dict[Node, Any]) -> Any:
        if node not in known:
            known[node] = self._computed(node, columns, known)
        return known[node]

    def _computed(self, node: Node, columns: dict[str, _Column], known: dict[Node, Any]) -> Any:
        if node.column:
            column = columns[node.column]
            if isinstance(length := node.type.shape, int):
                matrix = column.values.to_tensor(_missing(column.values), shape=[None, length])
                column = column._replace(values=tf.RaggedTensor.from_tensor(matrix))
            return self._read(column, node.type.kind or Kind.TEXT)
        if found := self._thresholds.get(node):
            return _each(partial(_reached, found), self._value(found.source, columns, known))
        operands = [
            _each(as_text if kind is Kind.TEXT else as_numbers, self._value(part, columns, known))
            for part, kind in zip(node.inputs, kinds_taken(node), strict=True)
        ]
        function = self._functions[node.step or node]
        if not node.op:
            return function(operands)
        result = _each(lambda flat: function([flat]), operands[0])
        return result.merge_dims(1, 2) if result.shape.rank == 3 else result

    def _finished(self, output: OutputFeature, column: Any) -> Any:
        padding = 0
        if slot := self._fitted.slots.get(output.name):
            column = tf.cast(
                _each(partial(_placed, slot), column), self._fitted.recipe.output.id_type
            )
            padding = slot.placed_id(slot.padding or 0)
        elif output.feature.type == "int64":
            column = _each(as_integers, column)
        elif column.dtype != tf.string:
            column = _each(partial(_floats, output), column)
        if not isinstance(length := output.type.shape, int):
            return column
        if column.shape.rank == 1:
            column = tf.RaggedTensor.from_tensor(column[:, None])
        column = column[:, :length] if output.feature.keep == "first" else column[:, -length:]
        if output.feature.pad_at == "end":
            return column.to_tensor(tf.constant(padding, column.dtype), shape=[None, length])
        backwards = tf.reverse(column, [1])
        return tf.reverse(
            backwards.to_tensor(tf.constant(padding, column.dtype), shape=[None, length]), [1]
        )

    def _packed(self, name: str, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        matrices = [part if part.shape.rank == 2 else part[:, None] for part in parts]
        return tf.ensure_shape(tf.concat(matrices, axis=1), [None, *self._shapes[name]])


def _each(function: Callable[[Any], Any], column: Any) -> Any:
    if isinstance(column, tf.RaggedTensor):
        return column.with_values(function(column.values))
    return function(column)


def _reached(steps: Thresholds, numbers: Any) -> Any:
    ids = keras_values.edges_reached(steps.edges, numbers)
    missing = tf.constant(steps.missing, tf.int64)
    return tf.where(tf.math.is_nan(numbers), missing, ids + steps.lowest)


def _placed(slot: Slot, ids: Any) -> Any:
    """`Slot.placed`, for a tensor."""
    if not slot.jumps:
        return ids + slot.offset
    firsts, shifts = (tf.constant(each, tf.int64) for each in slot.runs())
    return ids + tf.gather(shifts, tf.searchsorted(firsts, ids, side="right") - 1)


def _constant(column: pa.ChunkedArray) -> Any:
    """A side table's column, and then the missing value of a key that it lacks."""
    if pa.types.is_list(column.type):
        dtype = tf.float64 if pa.types.is_floating(column.type.value_type) else tf.string
        return tf.ragged.constant([*column.to_pylist(), []], dtype, ragged_rank=1)
    if pa.types.is_floating(column.type):
        return number([*column.to_numpy(), math.nan])
    return tf.constant([*column.to_pylist(), ""], tf.string)


def _missing(column: Any) -> Any:
    return "" if column.dtype == tf.string else number(math.nan)


def _floats(output: OutputFeature, column: Any) -> Any:
    dtype = output.feature.type or "float32"
    largest = float(np.finfo(dtype).max)
    column = tf.cast(column, tf.float64)
    missing = number(math.nan if output.keeps_nan else 0)
    column = tf.where(
        tf.math.is_nan(column), missing, keras_values.clipped(column, -largest, largest)
    )
    return keras_values.as_float32(column) if dtype == "float32" else column
