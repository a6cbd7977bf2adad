import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import PowerTransformer, QuantileTransformer, RobustScaler

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import FloatSample
from shardmill.plugins.jobs.tokenize.tabular_tokens.scalers import SCALERS

EOT = "<|endoftext|>"
cents = st.integers(-(10**6), 10**6).map(lambda n: n / 100)
tied_floats = st.lists(st.sampled_from([0.0, 1.5]) | cents, min_size=1, max_size=300)


def fit(kind, values, **args):
    config = {"name": "x", "code_type": kind, "args": args}
    return ColumnCodes.get_column_codes([config], {"x": values})


def round_trip(codes, value):
    return codes.decode("x", codes.encode("x", str(value)))


@pytest.fixture(scope="module")
def tokenizer():
    configs = [
        {"name": "n", "code_type": "int", "args": {"code_len": 2, "base": 10}},
        {"name": "c", "code_type": "category"},
        {"name": "m", "code_type": "int", "args": {"code_len": 3, "base": 10}},
    ]
    arrays = {"n": [0, 99], "c": ["a", "b"], "m": [0, 999]}
    return TabularTokenizer(ColumnCodes.get_column_codes(configs, arrays))


@given(st.lists(st.text().map(str.strip), min_size=1))
def test_categories_round_trip_exactly(labels):
    codes = fit("category", np.array(labels, object))

    assert [round_trip(codes, label) for label in labels] == labels


@given(
    st.integers(-(2**63), 2**63 - 10**18),
    st.lists(st.integers(0, 10**18 - 1), min_size=1),
    st.booleans(),
)
def test_integers_round_trip_exactly(low, offsets, fillall):
    values = [low + offset for offset in offsets]
    codes = fit("int", values, code_len=9, fillall=fillall)

    assert [round_trip(codes, value) for value in values] == list(map(str, values))


@given(tied_floats, st.sampled_from(["quantile", "robust"]), st.integers(5, 7))
def test_floats_round_trip_within_the_documented_error(values, transform, code_len):
    codes = fit("float", values, code_len=code_len, transform=transform)
    code = codes.column_codes["x"]

    if transform == "robust":
        slope = code.scaler.scale
    else:
        knots = code.scaler.quantiles
        slope = np.diff(knots).max(initial=0) * (len(knots) - 1)
    bound = slope / 100**code.extra_digits + 0.5 * 10.0**-code.decimals
    for value in values:
        assert abs(float(round_trip(codes, value)) - value) <= bound + 1e-11


@given(st.integers(0, 99), st.sampled_from(["normal", "lognormal", "laplace"]))
def test_yeo_johnson_round_trips_within_one_step(seed, shape):
    values = getattr(np.random.default_rng(seed), shape)(size=30).round(3)
    codes = fit("float", values, code_len=3, transform="yeo-johnson")
    code = codes.column_codes["x"]

    steps = code.steps(values)
    bounds = code.values(steps + 1) - code.values(steps) + 0.5 * 10.0**-code.decimals
    errors = [abs(float(round_trip(codes, value)) - value) for value in values]
    assert (errors <= bounds).all()


@pytest.mark.filterwarnings("ignore:n_quantiles")
@pytest.mark.parametrize(
    ("transform", "original"),
    [
        ("quantile", QuantileTransformer(n_quantiles=100)),
        ("robust", RobustScaler()),
        ("yeo-johnson", PowerTransformer()),
    ],
)
@pytest.mark.parametrize("size", [2, 7, 100, 101, 5000])
def test_scalers_equal_scikit_learns_to_the_last_bit(transform, original, size):
    random = np.random.default_rng(size)
    values = np.r_[0.5, (random.lognormal(size=size - 1) - 1).round(1)]
    probes = np.r_[values, random.normal(size=500) * 3]

    scaler = SCALERS[transform].fit(FloatSample.of(values))

    expected = original.fit(values[:, None]).transform(probes[:, None])
    assert scaler.forward(probes).tolist() == expected.ravel().tolist()


@pytest.mark.parametrize("code_len", [1, 2, 4, 7, 9])
def test_rounding_a_column_equals_printing_each_value(code_len):
    code = fit("float", [0.0, 1.0], code_len=code_len).column_codes["x"]
    random = np.random.default_rng(code_len)
    wholes = np.round(random.normal(size=20_000) * 10.0 ** random.integers(0, 18, 20_000))
    values = np.r_[wholes + 0.5, wholes * random.random()] / 10.0**code.decimals

    assert code.rounded(values).tolist() == [float(f"{x:.{code.decimals}f}") for x in values]


def test_fits_on_many_floats_give_the_same_ids():
    values = np.random.default_rng(0).normal(size=50_000)

    first, *others = (fit("float", order, code_len=4) for order in (values, values, values[::-1]))

    assert first.encode("x", "0.3") == others[0].encode("x", "0.3")
    assert all(other.column_codes == first.column_codes for other in others)


@given(st.integers(0, 13), st.integers(0, 6))
def test_ids_decode_from_any_start_and_to_any_end(tokenizer, start, cut):
    ids = tokenizer.encode(f"12,a,345\n67,b,890{EOT}1,a,2\n")
    tokens = ["12", "a", "345", "\n", "67", "b", "890", EOT, "1", "a", "2", "\n"]
    edges = np.cumsum([0, *[2, 1, 3, 1] * 3])
    stop = len(ids) - cut

    whole = [t for i, t in enumerate(tokens) if start <= edges[i] and edges[i + 1] <= stop]
    assert tokenizer.ids_to_tokens(np.array(ids[start:stop], np.uint16)) == whole


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,a,2\n1,a\n", "Row 2 has 2 cells"),
        ("1,a,2\n1,a,2,3\n", "Row 2 has more than 3"),
        ("1,a,2\n1,z,2\n", "Row 2: Column 'c' was not fitted with the label 'z'"),
        ("1,a,2\n100,a,2\n", "Row 2: Column 'n': 100 is outside"),
        ("1,a,\n", "Row 1: Column 'm': '' is neither"),
    ],
)
def test_bad_text_is_named_by_row_and_column(tokenizer, text, message):
    with pytest.raises(BadInput, match=message):
        tokenizer.encode(text)


def test_ids_of_a_short_row_are_refused(tokenizer):
    ids = tokenizer.encode("1,a,2\n")

    with pytest.raises(BadInput, match="Row 2 ends after 3 of its 6 ids"):
        tokenizer.decode(ids + ids[:3] + ids[-1:])


def test_documents_of_one_cell_round_trip():
    text = f"1{EOT}2{EOT}3{EOT}"
    one_column = TabularTokenizer(fit("int", [1, 3], code_len=1))

    assert one_column.decode(one_column.encode(text)) == text


def test_a_label_that_holds_the_delimiter_needs_another_delimiter():
    codes = fit("category", ["a,b"])

    assert TabularTokenizer(codes, delimiter="\t").encode("a,b") == [0]
    with pytest.raises(BadInput, match="Change `delimiter`"):
        TabularTokenizer(codes)


def test_changing_returned_lists_does_not_change_the_coder():
    codes = fit("int", [0, 5], code_len=1, base=10)

    codes.encode("x", "nan").clear()
    codes.get_range(0).clear()

    assert (codes.encode("x", "nan"), codes.get_range(0)) == ([10], [(0, 11)])


def test_a_registered_column_takes_the_next_ids():
    codes, other = fit("category", ["a", "b"]), fit("int", [0, 5], code_len=1, base=10)
    other.encode("x", "3")

    codes.register("y", other.column_codes["x"])

    assert (codes.encode("y", "3"), other.encode("x", "3"), codes.vocab_size) == ([5], [3], 13)


@pytest.mark.parametrize(
    ("kind", "values", "args", "message"),
    [
        ("int", [0, 1], {"code_len": 10}, "64 bits"),
        ("int", [0, 1e19], {"code_len": 9}, "64 bits"),
        ("int", [np.nan], {"code_len": 1}, "all are missing"),
        ("int", ["a"], {"code_len": 1}, "must hold numbers"),
        ("int", [1], {"code_len": 1, "fillal": False}, "Did you mean 'fillall'"),
        ("float", [1, np.inf], {"code_len": 2}, "index 1: infinity"),
        ("float", [-1e308, 1e308], {"code_len": 2}, "cannot be fitted"),
        ("float", [0, 0, 0, 0, 1000], {"code_len": 5, "base": 10, "transform": "robust"}, "span"),
        ("category", [], {}, "no values"),
    ],
)
def test_a_column_that_cannot_be_coded_is_refused_when_fitting(kind, values, args, message):
    with pytest.raises(BadInput, match=f"Column 'x'.*{message}"):
        fit(kind, values, **args)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda saved: saved.update(version=4), "Upgrade shardmill"),
        (lambda saved: saved.update(format="other"), "not a coder"),
        (lambda saved: saved.update(columns=[]), "no columns"),
        (lambda saved: saved["columns"][0].update(base=10**12), "base"),
        (lambda saved: saved["columns"][0].update(seen_digits=[[3, 1]]), "seen_digits"),
        (lambda saved: saved["columns"][0].update(start_id=4), "start at id 0"),
    ],
)
def test_a_damaged_or_newer_coder_is_refused(tmp_path, damage, message):
    fit("int", [0, 5], code_len=1).save(path := tmp_path / "coder.json")
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))

    with pytest.raises(BadInput, match=message):
        TabularTokenizer(path)


def test_a_small_file_cannot_ask_for_a_huge_vocabulary(tmp_path):
    fit("int", [0, 5], code_len=1).save(path := tmp_path / "coder.json")
    saved = json.loads(path.read_text())
    wide = saved["columns"][0] | {"base": 10**6, "code_len": 3, "hasnan": False}
    saved["columns"] = [wide | {"name": f"c{n}", "start_id": n * 3 * 10**6} for n in range(500)]
    path.write_text(json.dumps(saved))

    with pytest.raises(BadInput, match="'c5' takes the coder past the limit"):
        ColumnCodes.load(path)


def test_a_pickle_that_names_other_code_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (path := tmp_path / "coder.pkl").write_bytes(pickle.dumps(MakesFolder()))

    with pytest.raises(BadInput, match="mkdir"):
        ColumnCodes.load(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [pickle.dumps([1]), pickle.dumps({"a": 1})[:-3], b"", b"\xff"])
def test_other_files_are_refused(tmp_path, content):
    (path := tmp_path / "coder.pkl").write_bytes(content)

    with pytest.raises(BadInput, match=r"coder\.pkl"):
        ColumnCodes.load(path)


def test_using_nemos_pickle_loads_no_framework(shared):
    code = (
        "import sys; from shardmill import TabularTokenizer;"
        "TabularTokenizer(sys.argv[1]).encode('8.05,-2.418,5.872,39,Bonn'); print(*sys.modules)"
    )
    command = [sys.executable, "-c", code, shared / "tabular/nemo_coder.pkl"]
    loaded = subprocess.check_output(command, text=True).split()

    assert not {"prefect", "tensorflow", "sklearn", "scipy", "nemo", "numba"} & set(loaded)


def test_a_digit_with_no_id_is_refused_unless_the_nearest_is_asked_for():
    codes = fit("int", [0, 19, 90], code_len=2, base=10, fillall=False)
    tokenizer = TabularTokenizer(codes)

    assert tokenizer.decode(tokenizer.encode("99\n")) == "99\n"
    with pytest.raises(BadInput, match="Row 2: .* 78 has a digit with no id, .* come back as 99"):
        tokenizer.encode("10\n78\n")
    codes.nearest = True
    assert tokenizer.decode(tokenizer.encode("78\n")) == "99\n"


@pytest.mark.parametrize(
    ("kind", "fitted", "value", "reason", "neighbour"),
    [
        ("int", [0, 90], "4.5", "has a fraction", "4"),
        ("float", [1.004, 2.5, 8.996], "1000", "is outside the fitted range", "9.00"),
        ("float", [1.004, 2.5, 8.996], "0.99", "is outside the fitted range", "1.00"),
    ],
)
def test_no_value_is_cut_or_clipped_unasked(kind, fitted, value, reason, neighbour):
    codes = fit(kind, fitted, code_len=2, base=10)
    [name] = codes.columns

    with pytest.raises(BadInput, match=f"{value} {reason}, and would come back as {neighbour}"):
        codes.encode(name, value)
    ids = codes.encode(name, neighbour)
    codes.nearest = True
    assert codes.encode(name, value) == ids
