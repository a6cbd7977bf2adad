"""Whole columns against the per-value coder, which NeMo's recorded outputs pin."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from shardmill import BadInput, ColumnCodes, TabularTokenizer
from shardmill.core.table import Block
from shardmill.kernels.interpolate import interpolate
from shardmill.plugins.jobs.tokenize import encode, float_summary
from shardmill.plugins.jobs.tokenize.cells import Cells
from shardmill.plugins.jobs.tokenize.decode import Sequences, TableDecoder
from shardmill.plugins.jobs.tokenize.float_summary import FloatSummary
from shardmill.plugins.jobs.tokenize.tabular_tokens.sample import Distribution
from shardmill.tables.format import RawRows
from shardmill.tables.rows import Rows
from shardmill.tables.values import Notation

digit_args = st.fixed_dictionaries(
    {"base": st.sampled_from([7, 10, 100]), "fillall": st.booleans(), "hasnan": st.booleans()}
)
cents = st.integers(-(10**6), 10**6).map(lambda n: n / 100)
floats = cents | st.sampled_from([0.0, 1.5]) | st.floats(-1e4, 1e4)
strays = st.sampled_from(["nan", "abc", "inf", "1e3", "+4", "2.75", "-0.5", "1e30"])


def fit(kind, values, **args):
    config = {"name": "x", "code_type": kind, "args": args}
    return ColumnCodes.get_column_codes([config], {"x": values})


def check_both_paths(codes, texts):
    """The same ids or the same refusals, the same values back, and the true round-trip error."""
    code, texts = codes.column_codes["x"], list(map(str, texts))
    raw = RawRows(Block(0, 0, 0, len(texts), 1), {"x": pa.array(texts)})
    cells = Cells(Rows("table", raw, Notation()), Notation())
    ids = np.empty((code.code_len, len(texts)), np.int32)
    if code.code_type == "category":
        encoded = encode.encode_labels(code, cells.text("x"), ids)
    else:
        numbers = cells.integers("x") if code.code_type == "int" else cells.floats("x")
        encoded = encode.encode_numbers(code, numbers, ids)

    for row, text in enumerate(texts):
        if any(mask[row] for name, mask in encoded.findings.items() if name in encode.REFUSALS):
            with pytest.raises(BadInput):
                codes.encode("x", text)
            continue
        codes.nearest = False
        changes = {name for name, mask in encoded.findings.items() if mask[row]}
        if changes & {encode.NEAREST_DIGIT, encode.FRACTION_CUT}:
            with pytest.raises(BadInput, match="would come back as"):
                codes.encode("x", text)
        codes.nearest = not changes.isdisjoint(encode.APPROXIMATIONS)
        assert ids[:, row].tolist() == codes.encode("x", text), text
        decoder = TableDecoder(codes, checks_range=False)
        decoded = decoder.decode(Sequences(ids[:, row], np.array([code.code_len])))
        back = codes.decode("x", ids[:, row])
        parse = {"int": int, "float": float, "category": str}[code.code_type]
        assert decoded.rows["x"].to_pylist() == [None if back == "nan" else parse(back)]
        if code.code_type == "float" and back != "nan":
            assert encoded.errors[row] == abs(float(back) - float(text))


@given(
    st.lists(floats, min_size=1, max_size=30),
    st.lists(floats | strays, max_size=9),
    digit_args,
    st.sampled_from(["quantile", "robust"]),
)
def test_floats(fitted, others, args, transform):
    try:
        codes = fit("float", fitted, code_len=8, transform=transform, **args)
    except BadInput:
        assume(False)
    check_both_paths(codes, fitted + others)


@pytest.mark.parametrize("size", [1, 2, 63, 64, 100])
def test_the_kernel_interpolates_as_numpy_does(size):
    random = np.random.default_rng(size)
    knots, levels = np.sort(random.normal(size=size).round(1)), np.linspace(0, 1, size)
    x = np.r_[knots, random.normal(size=5000) * 2]

    assert interpolate(x, knots, levels).tolist() == np.interp(x, knots, levels).tolist()


@pytest.mark.parametrize("seed", range(3))
def test_yeo_johnson(seed):
    values = (np.random.default_rng(seed).lognormal(size=200) - 1).round(3).tolist()

    check_both_paths(fit("float", values, code_len=4, transform="yeo-johnson"), [*values, -9, 1e9])


@given(
    st.sampled_from([0, -(2**63), 2**53, 2**63 - 10**6]),
    st.lists(st.integers(0, 10**5), min_size=1),
    st.lists(st.integers(-(10**6), 10**7), max_size=9),
    st.lists(strays, max_size=3),
    digit_args,
)
def test_integers(low, fitted, others, words, args):
    codes = fit("int", [low + offset for offset in fitted], code_len=6, **args)

    values = [low + offset for offset in fitted + others if low + offset < 2**63]
    check_both_paths(codes, values + words)


@given(st.lists(st.text().filter(str.strip), min_size=1), st.lists(st.text().filter(str.strip)))
def test_categories(fitted, others):
    check_both_paths(fit("category", np.array(fitted, object)), [*fitted, *others, "nan"])


@given(st.lists(cents, min_size=2, max_size=60), st.data())
def test_a_float_summary_does_not_depend_on_the_cut(values, data):
    values, rows = np.array(values), np.arange(len(values))
    cut = data.draw(st.integers(1, len(values) - 1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(float_summary, "MAX_DISTINCT", 12)
        patch.setattr(float_summary, "SAMPLE_ROWS", 8)
        whole = FloatSummary.of(values, rows, 3)
        left, right = (FloatSummary.of(values[at], rows[at], 3) for at in np.split(rows, [cut]))
        merged = left.merge(right)

    np.testing.assert_equal(
        vars(FloatSummary.model_validate_json(merged.model_dump_json())), vars(whole)
    )
    assert merged.is_sampled_for("quantile") == (len(set(values)) > 12)
    if merged.exact:
        np.testing.assert_equal(vars(merged.exact), vars(Distribution.of(values)))


def test_runs_of_ids_that_are_not_rows_are_reported_and_the_rest_decoded():
    configs = [
        {"name": "n", "code_type": "int", "args": {"code_len": 2, "base": 10}},
        {"name": "c", "code_type": "category"},
    ]
    codes = ColumnCodes.get_column_codes(configs, {"n": [0, 99], "c": ["a", "b"]})
    tokenizer = TabularTokenizer(codes)
    row, end, eod = tokenizer.encode("12,a"), [tokenizer.eor], [tokenizer.eod]
    sequences = [
        row[1:] + end + row + end + row[:2] + end + row[::-1] + eod + row + eod + eod,
        [],
        [*row[:2], 10**9, *end, *tokenizer.encode("nan,b\n"), *row, *row, *end, *row[:1]],
    ]

    decoded = TableDecoder(codes).decode(
        Sequences(np.concatenate(sequences).astype(int), np.array(list(map(len, sequences))))
    )

    assert decoded.rows.to_pydict() == {"n": [12, 12, None], "c": ["a", "a", "b"]}
    assert decoded.document.tolist() == [0, 1, 2]
    assert [invalid[:3] for invalid in decoded.invalid] == [
        (0, 0, "cut off"),
        (0, 7, "wrong length"),
        (0, 10, "misplaced id"),
        (2, 0, "misplaced id"),
        (2, 8, "wrong length"),
        (2, 15, "cut off"),
    ]
