"""Each op against an independent reference."""

import math

import numpy as np
import pandas as pd
import pytest
from sklearn import preprocessing

from shardmill import BadInput
from tests.direct import encode, one_column

RANDOM = np.random.default_rng(0)
NUMBERS = pd.Series(RANDOM.lognormal(2, 2, 500).round(1) - 3).mask(RANDOM.random(500) < 0.1)
TOKENS = pd.Series([f"t{n}" for n in RANDOM.zipf(1.4, 500) % 60])
LABELS = RANDOM.integers(2, size=500)


def assert_floats(found, expected):
    expected = np.nan_to_num(np.asarray(expected, float).ravel())
    np.testing.assert_allclose(found, expected, rtol=2e-7, atol=1e-12)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        ({"fill": 7}, NUMBERS.fillna(7)),
        ({"clip": {"min": 0, "max": 9}}, NUMBERS.clip(0, 9)),
        ("log", np.log1p(NUMBERS.clip(lower=0))),
        ("standardize", preprocessing.StandardScaler().fit_transform(NUMBERS.to_frame())),
        ({"standardize": {"ddof": 1}}, (NUMBERS - NUMBERS.mean()) / NUMBERS.std()),
        ("min_max", preprocessing.MinMaxScaler().fit_transform(NUMBERS.to_frame())),
        ("log_square", NUMBERS.fillna(0).map(lambda x: int(math.log(x) ** 2 if x > 2 else x))),
    ],
)
def test_numeric_ops(op, expected):
    assert_floats(one_column(NUMBERS, [op], rows_per_shard=130), expected)


@pytest.mark.parametrize(
    "op",
    ["log", "standardize", "min_max", {"log": {"offset": 3, "floor": -2}}, {"clip": {"min": 0}}],
)
@pytest.mark.parametrize("values", [[-3, -1, None, 1e140], [None, None], [5, 5]])
def test_no_infinity_or_nan_is_written(op, values):
    assert np.isfinite(one_column(pd.Series(values, dtype=float), [op])).all()


def test_given_edges_are_keras_discretization():
    import keras

    edges, present = [0.0, 2.5, 40.0], NUMBERS.dropna()

    found = one_column(present, [{"bucketize": {"edges": edges}}])

    assert found == keras.layers.Discretization(edges)(present.to_numpy()).numpy().tolist()


def test_uniform_buckets_are_scikit_learns_but_for_the_maximum():
    present = NUMBERS.dropna()
    bins = preprocessing.KBinsDiscretizer(50, encode="ordinal", strategy="uniform")

    expected = bins.fit_transform(present.to_frame()).ravel() + (present == present.max())

    assert one_column(present, [{"bucketize": 50}]) == expected.tolist()


def test_quantiles_are_numpys_and_leave_missing_values_out():
    edges = np.unique(np.nanquantile(NUMBERS, np.arange(1, 8) / 8 + 1e-9, method="inverted_cdf"))

    found = one_column(NUMBERS, [{"bucketize": {"quantiles": 8}}], rows_per_shard=99)

    assert found == np.where(NUMBERS.isna(), len(edges) + 1, np.digitize(NUMBERS, edges)).tolist()


def test_quantiles_of_many_values_keep_their_stated_error():
    values = RANDOM.lognormal(0, 3, 200_000)
    recipe = {"features": [{"columns": "x", "ops": [{"bucketize": {"quantiles": 10}}]}]}

    whole, sharded = (encode({"x": values}, recipe, rows_per_shard=n) for n in (10**6, 30_000))

    facts = whole.steps["x"].facts
    exact = np.sort(values)[np.arange(1, 10) * 20_000]
    assert 0 < facts["relative_error"] < 1e-3
    assert np.abs(facts["edges"] / exact - 1).max() <= facts["relative_error"]
    assert whole == sharded


def test_first_seen_ids_are_pandas_codes():
    assert one_column(TOKENS, ["categorify"]) == pd.factorize(TOKENS)[0].tolist()


@pytest.mark.parametrize("rows_per_shard", range(1, 6))
def test_ties_go_to_the_token_seen_first(rows_per_shard):
    ops = [{"categorify": {"order": "frequency"}}]

    assert one_column(list("cbbaa"), ops, rows_per_shard=rows_per_shard) == [2, 0, 0, 1, 1]


def test_frequency_order_is_keras_string_lookup():
    import keras

    lookup = keras.layers.StringLookup(max_tokens=12)
    lookup.adapt(TOKENS.to_numpy(object))
    settings = {"order": "frequency", "ties": "text_descending", "max_size": 12}

    found = one_column(TOKENS, [{"categorify": settings | {"layout": ["unseen", "tokens"]}}])

    assert found == lookup(TOKENS.to_numpy(object)).numpy().tolist()


def test_rare_tokens_share_hashed_ids_and_counts_add_up():
    import tensorflow as tf

    values = TOKENS.mask(LABELS[::-1] * LABELS == 1)
    settings = {"min_count": 4, "unseen_buckets": 3, "layout": ["missing", "unseen", "tokens"]}
    counts = values.value_counts(sort=False)
    kept = counts[counts >= 4]

    found = encode({"x": values}, {"features": [{"columns": "x", "ops": {"categorify": settings}}]})

    unseen = 1 + tf.strings.to_hash_bucket_fast(values.fillna("").tolist(), 3).numpy()
    known = values.map({token: 4 + at for at, token in enumerate(kept.index)})
    assert found.columns["x"] == known.fillna(pd.Series(unseen)).mask(values.isna(), 0).tolist()
    facts = found.steps["x"].facts
    assert found.tables["x"]["count"] == kept.tolist()
    assert (facts["missing"], kept.sum() + facts["missing"] + facts["rare"]) == (
        values.isna().sum(),
        500,
    )


def test_hashes_and_crosses_are_tensorflows():
    import tensorflow as tf

    other = TOKENS[::-1].tolist()
    features = [{"columns": "a", "ops": {"hash": 97}}, {"cross": ["a", "b"], "ops": {"hash": 1009}}]

    found = encode({"a": TOKENS, "b": other}, {"features": features}).columns

    crossed = tf.sparse.cross([tf.constant(c)[:, None] for c in (TOKENS.tolist(), other)]).values
    assert found["a"] == tf.strings.to_hash_bucket_fast(TOKENS.tolist(), 97).numpy().tolist()
    assert found["a_X_b"] == tf.strings.to_hash_bucket_fast(crossed, 1009).numpy().tolist()


def test_hex_tokens_are_read_as_python_reads_them():
    words, op = (
        ["80000000", "ffffffff", "A", "", "123456789abcdef01234"],
        {"method": "hex", "buckets": 10**7},
    )

    assert one_column(words, [{"hash": op}]) == [int(word or "0", 16) % 10**7 for word in words]
    with pytest.raises(BadInput, match="row 2, column x: expected hexadecimal digits, found 'g'"):
        one_column(["a", "g"], [{"hash": op}])


def test_count_encoding_is_pandas_value_counts():
    assert one_column(TOKENS, ["count_encode"]) == TOKENS.map(TOKENS.value_counts()).tolist()


def test_target_encoding_is_scikit_learns_fitted_on_the_other_folds():
    from shardmill.recipe.statistics.tokens import TokenTargets

    folds = TokenTargets(folds=4, seed=3).fold_of(np.arange(500))
    expected = np.empty(500)
    for fold in range(4):
        encoder = preprocessing.TargetEncoder(smooth=5.0)
        encoder.fit(TOKENS[folds != fold].to_frame(), LABELS[folds != fold])
        expected[folds == fold] = encoder.transform(TOKENS[folds == fold].to_frame()).ravel()

    op = {"target_encode": {"folds": 4, "smoothing": 5, "seed": 3}}

    assert_floats(one_column(TOKENS, [op], LABELS, rows_per_shard=77), expected)
    assert np.bincount(folds).min() > 90


@pytest.mark.parametrize("part", ["year", "month", "day", "weekday", "weekend", "hour", "minute"])
@pytest.mark.parametrize("spelling", ["unix", "iso", "%d/%m/%Y %H:%M", "zoned", "typed"])
def test_date_parts_are_pandas(part, spelling):
    seconds = np.random.default_rng(1).integers(-(10**9), 4 * 10**9, 50)
    times = pd.Series(pd.to_datetime(seconds, unit="s"))
    spelt = {
        "unix": lambda: seconds,
        "iso": lambda: times.astype(str),
        "zoned": lambda: times.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT+7").astype(str),
        "typed": lambda: times,
    }.get(spelling, lambda: times.dt.strftime(spelling))()
    special = {"weekday": (times.dt.day_of_week + 1) % 7, "weekend": times.dt.day_of_week >= 5}
    time_format = "iso" if spelling in ("zoned", "typed") else spelling

    found = one_column(spelt, [{"date_part": {"part": part, "format": time_format}}])

    assert found == (special[part] if part in special else getattr(times.dt, part)).tolist()


def test_a_date_that_reads_two_ways_is_refused():
    assert one_column(["25 Dec 2026", "2026/12/24", "12/23/2026"], [{"date_part": "day"}]) == [
        25,
        24,
        23,
    ]
    with pytest.raises(BadInput, match="found '03/04/2026'. Give its format"):
        one_column(["03/04/2026"], [{"date_part": "day"}])


def test_lists_are_padded_and_cut_as_keras_does():
    import keras

    texts = ["a|b|c|d", "", "b| a ", "e"]
    ops = [{"split": "|"}, {"categorify": {"layout": ["padding", "unseen", "tokens"]}}]
    ragged = [[2, 3, 4, 5], [], [3, 2], [6]]

    assert one_column(texts, ops) == ragged
    assert one_column([["a", "b", "c", "d"], None, ["b", "a"], ["e"]], ops[1:]) == ragged
    for keep, truncating in (("first", "post"), ("last", "pre")):
        recipe = {"features": [{"columns": "x", "ops": ops, "pad_to": 3, "keep": keep}]}
        expected = keras.utils.pad_sequences(ragged, 3, padding="post", truncating=truncating)
        assert encode({"x": texts}, recipe).columns["x"] == expected.tolist()


def test_columns_can_share_one_vocabulary():
    frame = pd.DataFrame({"a": TOKENS, "b": TOKENS[::-1].tolist()})
    recipe = {"features": [{"columns": ["a", "b"], "ops": {"categorify": {"shared": "item"}}}]}

    found = encode(dict(frame), recipe, rows_per_shard=70).columns

    expected = pd.factorize(frame.to_numpy().ravel())[0].reshape(-1, 2)
    assert [found["a"], found["b"]] == expected.T.tolist()


@pytest.mark.parametrize("label", [3000.5, 2e9, -2e9, 1e12])
def test_target_encoding_keeps_a_large_label(label):
    recipe = {
        "label": {"column": "y", "kind": "number"},
        "features": [{"columns": "x", "ops": ["target_encode"]}],
    }
    data = {"x": ["a"] * 10_000 + ["b"] * 50, "y": [label] * 10_050}

    whole, cut = (encode(data, recipe, rows_per_shard=size) for size in (20_000, 3000))

    assert set(whole.columns["x"]) == {float(np.float32(label))}
    assert whole == cut
    # Sums that fit in int64 keep the first layout of the table.
    assert ("carry_0" in whole.tables["x"]) == (abs(label) > 1e6)


def test_target_encoding_refuses_a_label_past_its_limit():
    recipe = {
        "label": {"column": "y", "kind": "number"},
        "features": [{"columns": "x", "ops": ["target_encode"]}],
    }

    with pytest.raises(BadInput, match=r"up to 1e\+12 in size, and one is 2e\+12"):
        encode({"x": ["a", "b"], "y": [1.0, -2e12]}, recipe)
