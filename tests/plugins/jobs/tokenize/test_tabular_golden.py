"""Outputs recorded from NeMo."""

import builtins
import copy
import json
from functools import partial

import numpy as np
import pytest

from shardmill import BadInput, ColumnCodes, TabularTokenizer

TABLES = ["small", "payments", "awkward_floats", "ints_and_labels"]


@pytest.fixture(scope="module")
def golden(shared):
    return json.loads((shared / "tabular/golden.json").read_text())


def fit(case):
    arrays = {
        name: np.array([np.nan if value is None else value for value in values])
        for name, values in case["data"].items()
    }
    configs = copy.deepcopy(case["column_configs"])
    codes = ColumnCodes.get_column_codes(configs, arrays)
    assert configs == case["column_configs"]
    return codes


def like_nemo(codes):
    codes.nearest = True
    return codes


def check(call, expected):
    if "error" in expected:
        with pytest.raises(getattr(builtins, expected["error"])) as raised:
            call()
        assert isinstance(raised.value, BadInput)
    else:
        assert json.loads(json.dumps(call())) == expected["result"], expected


def check_cases(target, cases):
    for case in cases:
        check(
            partial(getattr(target, case["method"]), *case["args"], **case.get("kwargs", {})), case
        )


@pytest.fixture(scope="module", params=[*TABLES, *(f"{name} saved" for name in TABLES), "pickled"])
def table(request, golden, shared, tmp_path_factory):
    """A table's recorded cases and its coder: fitted, saved and loaded, or pickled by NeMo."""
    by_name = {table["name"]: table for table in golden["tables"]}
    assert list(by_name) == TABLES
    if request.param == "pickled":
        return by_name["small"], like_nemo(ColumnCodes.load(shared / "tabular/nemo_coder.pkl"))
    name, _, saved = request.param.partition(" ")
    codes = fit(by_name[name])
    if saved:
        codes.save(path := tmp_path_factory.mktemp("coder") / "coder.json")
        codes = ColumnCodes.load(path)
    return by_name[name], like_nemo(codes)


def test_fitted_state(table):
    recorded, codes = table
    fitted = recorded["fitted"]
    for attribute in ("vocab_size", "columns", "sizes"):
        assert getattr(codes, attribute) == fitted[attribute]
    for name, expected in fitted["by_column"].items():
        code = codes.column_codes[name]
        state = code.model_dump(mode="json")
        state |= state.get("scaler", {})
        state |= {
            "end_id": code.end_id,
            "code_range": [list(ids) for ids in code.code_range],
            "digits": state.get("seen_digits"),
            "lambda": state.get("power"),
            "nan_ids": state.get("hasnan") and code.encode("nan"),
        }
        tolerance = 1e-6 if "lambda" in expected else 1e-12
        for key, value in expected.items():
            inexact = isinstance(value, float) or key == "quantiles"
            assert state[key] == (pytest.approx(value, rel=tolerance) if inexact else value), key


def test_coder_cases(table):
    recorded, codes = table
    check_cases(codes, recorded["coder_cases"])


def test_row_ids(table):
    recorded, codes = table
    for row, expected in enumerate(recorded["row_ids"]):
        cells = [codes.encode(name, str(recorded["data"][name][row])) for name in codes.columns]
        assert [token for ids in cells for token in ids] == expected


def test_tokenizer_cases(table):
    recorded, codes = table
    for variant in recorded["tokenizers"]:
        tokenizer = TabularTokenizer(codes, **variant["kwargs"])
        for name, value in variant["attributes"].items():
            assert (len(tokenizer) if name == "len" else getattr(tokenizer, name)) == value
        check_cases(tokenizer, variant["cases"])


def test_fit_errors(golden):
    for case in golden["fit_errors"]:
        check(partial(fit, case), case)


def test_nemos_faults_give_the_right_value(golden):
    def run(case):
        codes = fit(case)
        if case["method"] == "fit":
            return codes.vocab_size
        tokenizer = TabularTokenizer(codes, **case.get("kwargs", {}))
        result = getattr(tokenizer, case["method"])(*case["args"])
        return tokenizer.special_tokens if case["method"] == "add_special_tokens" else result

    for case in golden["faults"]:
        check(partial(run, case), case["right"])
