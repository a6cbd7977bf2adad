"""A coder pickled by NeMo, read as plain data.

Every name in the file resolves to an inert stand-in. That includes NumPy's, whose own unpickling
trusts the sizes and flags that it is given.
"""

import re
from typing import Any

import numpy as np

from shardmill.core.unpickle import load_restricted
from shardmill.errors import BadInput

_NAMES = {
    "nemo.collections.common.tokenizers.column_coder": (
        "ColumnCodes",
        "IntCode",
        "FloatCode",
        "CategoryCode",
    ),
    "sklearn.preprocessing._data": (
        "QuantileTransformer",
        "PowerTransformer",
        "RobustScaler",
        "StandardScaler",
    ),
    "numpy": ("dtype", "ndarray"),
    "numpy.core.multiarray": ("_reconstruct", "scalar"),
    "numpy._core.multiarray": ("_reconstruct", "scalar"),
}


class _Recorded:
    """Keeps the arguments and state that the real object would have been built from."""

    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


def read_nemo_pickle(uri: str) -> list[dict[str, Any]]:
    """The columns, in the form that a saved coder has."""
    stand_ins = {
        (module, name): type(name, (_Recorded,), {})
        for module, names in _NAMES.items()
        for name in names
    }
    pickled = load_restricted(uri, stand_ins)
    try:
        codes = pickled.state["column_codes"]
        return [_column(name, codes[name]) for name in pickled.state["columns"]]
    except (AttributeError, LookupError, TypeError, ValueError, OverflowError) as error:
        raise BadInput(f"{uri} is not a fitted NeMo ColumnCodes ({error}).") from None


def _column(name: str, code: _Recorded) -> dict[str, Any]:
    state, kind = code.state, type(code).__name__
    column = {"name": name, "start_id": state["start_id"]}
    if kind == "CategoryCode":
        ids = range(state["start_id"], state["end_id"])
        items = [state["id_to_item"][token].strip() for token in ids]
        return column | {"code_type": "category", "items": items}
    column |= {key: state[key] for key in ("code_len", "base", "hasnan")}
    if not state["fillall"]:
        column["seen_digits"] = [sorted(map(int, ids)) for ids in state["digits_item_to_id"]]
    if kind == "IntCode":
        return column | {"code_type": "int", "int_min": _number(state["int_min"])}
    return column | {
        "code_type": "float",
        "scaler": _scaler(state["scaler"]),
        "mval": _number(state["mval"]),
        "extra_digits": _number(state["extra_digits"]),
    }


def _scaler(scaler: _Recorded) -> dict[str, Any]:
    state = scaler.state
    match type(scaler).__name__:
        case "QuantileTransformer" if state["output_distribution"] == "uniform":
            return {"transform": "quantile", "quantiles": _numbers(state["quantiles_"])}
        case "RobustScaler":
            center, scale = _number(state["center_"]), _number(state["scale_"])
            return {"transform": "robust", "center": center, "scale": scale}
        case "PowerTransformer" if state["method"] == "yeo-johnson":
            standard = state["_scaler"].state
            return {
                "transform": "yeo-johnson",
                "power": _number(state["lambdas_"]),
                "mean": _number(standard["mean_"]),
                "scale": _number(standard["scale_"]),
            }
    raise ValueError("a float column has a scaler that NeMo does not make")


def _number(value: Any) -> Any:
    return _numbers(value)[0] if isinstance(value, _Recorded) else value


def _numbers(array: _Recorded) -> list[Any]:
    if type(array).__name__ == "scalar":
        dtype, content = array.args
    else:
        _, _, dtype, _, content = array.state
    layout = dtype.state[1] + dtype.args[0]
    if not re.fullmatch(r"[<>|][iuf][1248]", layout):
        raise ValueError(f"an array holds {layout!r} instead of numbers")
    return list(np.frombuffer(content, layout).tolist())
