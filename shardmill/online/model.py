"""A user's ONNX model, fed with a request's features."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shardmill.core.extras import import_extra
from shardmill.dataset.export.onnx.input_names import feature_of
from shardmill.errors import BadInput, ShardmillError
from shardmill.kernels.buffers import Array

_TYPES = {"float": "float32", "double": "float64", "string": "object"}


class Model:
    """Each of its inputs has the name of a feature or pack, as for `export --model`."""

    def __init__(self, path: str, features: Collection[str]) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = 1  # requests are small, and come on several threads
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no base class of their own
            raise BadInput(f"ONNX Runtime cannot load {path}: {error}") from None
        if "shardmill.format_version" in self._session.get_modelmeta().custom_metadata_map:
            raise BadInput(f"{path} was exported to take raw values. Give the model alone.")
        self._path, self._inputs = path, {}
        for each in self._session.get_inputs():
            feature = feature_of(path, each.name, features)
            kind = each.type.removeprefix("tensor(").removesuffix(")")
            self._inputs[each.name] = feature, np.dtype(_TYPES.get(kind, kind)), len(each.shape)

    def __call__(self, features: Mapping[str, Array]) -> dict[str, Any]:
        """The model's outputs by name."""
        given = {name: self._input(name, features) for name in self._inputs}
        try:
            results = self._session.run(None, given)
        except Exception as error:
            raise ShardmillError(f"{self._path} fails on these features: {error}") from None
        return dict(zip((each.name for each in self._session.get_outputs()), results, strict=True))

    def _input(self, name: str, features: Mapping[str, Array]) -> Array:
        feature, dtype, dimensions = self._inputs[name]
        values = features[feature]
        if name != feature:
            values = np.array([len(items) for items in values], np.int64)
        elif values.dtype == object and len(values) and isinstance(values[0], np.ndarray):
            values = np.concatenate(list(values))
        if not np.can_cast(values.dtype, dtype) and len(values):
            raise ShardmillError(
                f"{self._path} takes {name} as {dtype}, but the feature is {values.dtype}."
            )
        return (values[:, None] if dimensions > values.ndim else values).astype(dtype)
