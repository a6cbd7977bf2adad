"""A value gets one feature, however its table stored it and however a request spells it."""

import json
import os
import random
import shutil
from datetime import datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardmill
from shardmill import BadInput
from shardmill.core.manifest import read_manifest
from shardmill.dataset.export.onnx.model import export
from shardmill.engine import state
from shardmill.engine.state import load_fitted
from shardmill.plan.plan import Plan
from shardmill.tables import stored
from shardmill.tables.values import as_text
from tests.backends.test_back_ends import in_onnx, listed
from tests.serverless import rows_in, run_forget, run_job

SEEDS = range(int(os.environ.get("SHARDMILL_TEST_RECIPES", 2)))
ROWS = 48
MONEY = pa.decimal128(38, 9)


def fit(folder, columns, features, name="a.parquet", append=False, **recipe):
    """Run on a Parquet file of these columns, or on a file with this text."""
    (folder / "in").mkdir(exist_ok=True)
    if isinstance(columns, str):
        (folder / "in" / name).write_text(columns)
    else:
        pq.write_table(pa.table(columns), folder / "in" / name)
    run_job(folder / "in", folder / "out", recipe={"features": features} | recipe, append=append)
    return folder / "out"


def shards_of(out):
    rows = rows_in(out)
    return {name: [row[name] for row in rows] for name in rows[0]}


def back_ends(out):
    """By name, functions from rows of text to their features."""
    dataset = shardmill.load(out)
    model = export(load_fitted(str(out), read_manifest(str(out))))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    layer = dataset.keras_preprocessor()

    def in_keras(rows):
        found = layer({name: tf.constant([row[name] for row in rows]) for name in layer.input})
        return listed({name: values.numpy() for name, values in found.items()})

    return {
        "transformer": lambda rows: listed(dataset.transform(rows)),
        "Keras": in_keras,
        "ONNX": lambda rows: in_onnx(session, rows),
    }


def random_columns(draw):
    def some(make, kind):
        values = [make() for _ in range(ROWS // 3)]
        return pa.array([draw.choice([None, *values, *values]) for _ in range(ROWS)], kind)

    def fraction():
        return round(draw.uniform(-9, 99), draw.randrange(4)) / 10 ** draw.choice([0, 0, 0, 6])

    return {
        "single": some(lambda: draw.choice([fraction(), draw.random(), 3e9]), pa.float32()),
        "double": some(lambda: float(f"{fraction():.6g}"), pa.float64()),
        "gaps": some(lambda: float(draw.randrange(10 ** draw.randrange(1, 15))), pa.float64()),
        "long": some(lambda: draw.randrange(-9, 10 ** draw.randrange(1, 19)), pa.int64()),
        "money": some(lambda: Decimal(f"{fraction():.9f}"), MONEY),
        "key": some(lambda: Decimal(draw.randrange(10 ** draw.randrange(1, 19))), MONEY),
        "flag": some(lambda: draw.random() < 0.5, pa.bool_()),
    }


def spellings(value, kind):
    """What clients send for a stored value: as objects, and as text."""
    if value is None:
        return [None, float("nan")], ["", "nan", "NaN"]
    if pa.types.is_boolean(kind):
        return [value, np.bool_(value), int(value)], [str(value), json.dumps(value), f"{value:d}"]
    if pa.types.is_float32(kind):
        single = np.float32(value)
        objects = [value, single] + [float(str(single))] * (abs(value) < 2**24)
        return objects, [repr(value), str(single), f"{value:.8e}", f" {value!r} "]
    exact = Decimal(str(value))
    objects = [value, exact, exact.normalize()]
    texts = [str(value), f"{exact:.12f}", f"{exact.normalize():+f}"]
    if Decimal(repr(float(value))) == exact and abs(exact) < 10**15:
        objects.append(float(value))
        texts += [repr(float(value)), f"{exact.normalize():E}"]
    return objects + [int(value)] * (value == int(value)), texts


@pytest.mark.parametrize("seed", SEEDS)
def test_random_typed_values_give_the_shards_features_in_every_spelling(seed, tmp_path):
    draw = random.Random(seed)
    columns = random_columns(draw)
    uses = {
        "id": {"ops": "categorify"},
        "bucket": {"ops": {"bucketize": {"quantiles": 64}}},
        "number": {"ops": {"fill": 0}, "type": "float64"},
    }
    features = [
        {"columns": name, "names": f"{name}_{use}"} | settings
        for name in columns
        for use, settings in uses.items()
        if use == "id" or name not in ("long", "key")
    ]
    features += [
        {"cross": ["money", "flag", "single"], "names": "cross", "ops": "categorify"},
        {"columns": ["key", "flag"], "ops": {"fill": 0}, "type": "int64"},
        {"columns": "gaps", "ops": [{"fill": -1}, "categorify"]},
        {"columns": "bounded", "ops": {"bucketize": {"quantiles": 64}}},
    ]
    derive = [{"column": "single", "name": "bounded", "ops": {"clip": {"max": 50}}}]
    # Every other seed has markers, which are values of the table too.
    marked = [columns[name].drop_null()[0].as_py() for name in ("double", "gaps")]
    reading = {"missing": [repr(each) for each in marked] if seed % 2 else []}
    out = fit(tmp_path, columns, features, derive=derive, input=reading)
    expected, served = shards_of(out), back_ends(out)

    def requests(form):
        spelt = {
            name: [draw.choice(spellings(value, each.type)[form]) for value in each.to_pylist()]
            for name, each in columns.items()
        }
        return [{name: spelt[name][at] for name in columns} for at in range(ROWS)]

    for name, column in columns.items():
        if not reading["missing"]:
            assert len(set(expected[f"{name}_id"])) == len(column.unique()), name
    assert served["transformer"](pa.table(columns)) == expected
    for _ in range(3):
        texts, objects = requests(1), requests(0)
        for name, back_end in served.items():
            assert back_end(texts) == expected, name
        assert served["transformer"](objects) == expected
        for at in range(0, ROWS, 4):
            row = {name: [values[at]] for name, values in expected.items()}
            assert served["ONNX"]([texts[at]]) == row
            assert served["transformer"](texts[at]) == served["transformer"](objects[at]) == row


def test_plain_requests_get_the_buckets_of_float32_values_without_the_batch_engine(tmp_path):
    rates = [0.1, 0.7, 1.3, 2.9, 33.3]
    columns = {"rate": pa.array(rates * 4, pa.float32()), "wide": rates * 4}
    out = fit(tmp_path, columns, [{"columns": [*columns], "ops": {"bucketize": {"quantiles": 20}}}])
    transformer, expected = shardmill.load(out).transformer(), shards_of(out)

    for at, rate in enumerate(rates):
        for given in (rate, str(rate), np.float32(rate)):
            found = listed(transformer({"rate": given, "wide": given}))
            assert found == {name: [ids[at]] for name, ids in expected.items()}
    assert len(set(expected["rate"])) == len(rates)


@pytest.mark.parametrize("kind", ["number", "float32", "boolean", "True/False", "TRUE/FALSE"])
def test_a_column_is_respelt_as_each_of_its_values_alone(kind):
    draw = random.Random(5)
    texts = ["".join(draw.choices("0001259..-+e", k=draw.randrange(16))) for _ in range(3000)]
    texts += [*stored.WORDS["boolean"], "truer", "fals", "falsE", "-0", "-0.00"]

    found = stored.respelt(as_text(pa.array(texts)), kind).to_pylist()

    assert found == [stored.token_of(text, kind) for text in texts]


def test_the_tokens_of_numbers_are_their_plain_digits(tmp_path):
    columns = {
        "d": pa.array(map(Decimal, ["0", "1200", "-4.5", "1e-8"]), MONEY),
        "f": pa.array([0.3, 1e-7, 2.0**30, -0.0], pa.float32()),
    }

    assert shards_of(fit(tmp_path, columns, [{"columns": ["d", "f"], "ops": "text"}])) == {
        "d": ["0", "1200", "-4.5", "0.00000001"],
        "f": ["0.3", "0.0000001", "1073741824", "0"],
    }


def test_a_derived_number_that_is_spelt_as_a_marker_is_missing_everywhere(tmp_path):
    derive = [{"column": "x", "ops": {"clip": {"min": -1, "max": 0.5}}}]
    reading = {"missing": ["0.5", "-1.0"]}
    features = [{"columns": "x", "ops": {"fill": 9}}]
    out = fit(tmp_path, "x,n\n3,1\n-4,2\n", features, "a.csv", derive=derive, input=reading)

    assert shards_of(out) == {"x": [9, -1]}
    for name, back_end in back_ends(out).items():
        assert back_end([{"x": "3"}, {"x": "-4"}]) == {"x": [9, -1]}, name


def test_a_label_and_a_split_may_name_decimals_with_their_scale(tmp_path):
    grades = pa.array([1, 2, 2], pa.decimal128(4, 2))
    out = fit(
        tmp_path,
        {"y": grades, "fold": grades[::-1], "x": [1, 2, 3]},
        [{"columns": "x"}],
        label={"column": "y", "positive": ["2.00"], "negative": ["1.00"]},
        split={"column": "fold", "values": {"train": ["2.00"], "test": ["1.00"]}},
    )

    assert rows_in(out, "train") == [{"x": 1, "y": 0}, {"x": 2, "y": 1}]


def test_a_feature_that_is_added_later_is_read_by_its_stored_type(tmp_path):
    columns, features = {"n": [1, 2], "shop": [5.0, 6.0]}, [{"columns": "n"}]
    fit(tmp_path, columns, features, append=True)
    features.append({"columns": "shop", "ops": "categorify"})

    out = fit(tmp_path, columns | {"n": [3, 4]}, features, "b.parquet", append=True)

    served = shardmill.load(out).transform({"n": [1, 1], "shop": ["5.0", "6e0"]})
    assert served["shop"].tolist() == [0, 1]


def test_later_files_of_other_types_get_the_same_ids(tmp_path):
    features = [
        {"columns": ["shop", "new"], "ops": "categorify"},
        {"columns": "price", "ops": {"bucketize": {"quantiles": 8}}},
    ]
    prices = pa.array([0.7, 1.3], pa.float32())
    first = {"shop": pa.array([5, 6], MONEY), "new": [True, False], "price": prices}
    fit(tmp_path, first, features, append=True)

    later = "shop,new,price\n6.0,False,1.3\n5,True,0.7\n"
    rows = rows_in(fit(tmp_path, later, features, "b.csv", append=True))

    assert rows[2:] == rows[1::-1]
    with pytest.raises(BadInput, match="16777217 does not fit float32"):
        fit(tmp_path, "shop,new,price\n6,true,16777217\n", features, "c.csv", append=True)


def test_joins_filters_and_forget_find_a_decimal_in_any_spelling(tmp_path):
    side = {"shop": pa.array([5, 6, 7], pa.decimal128(9, 2)), "size": [50, 60, 70]}
    pq.write_table(pa.table(side), tmp_path / "shops.parquet")
    out = fit(
        tmp_path,
        {"shop": pa.array([5, 6, 7], MONEY)},
        [{"columns": "shop", "ops": "categorify"}, {"columns": "size"}],
        join=[{"path": str(tmp_path / "shops.parquet"), "on": "shop", "columns": "size"}],
        filter=[{"column": "shop", "not_in": ["6.00"]}],
    )

    assert shards_of(out)["size"] == [50, 70]
    for name, back_end in back_ends(out).items():
        assert back_end([{"shop": "7.0"}])["size"] == [70], name
    run_forget(out, "shop", ["5.000000000"])
    assert shards_of(out)["size"] == [70]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "vip,n\nTrue,1\nFalse,2\n"), ("a.jsonl", '{"vip": true}\n{"vip": false}\n')],
)
def test_booleans_that_were_fitted_as_text_are_served_in_any_case(tmp_path, name, text):
    out = fit(tmp_path, text, [{"columns": "vip", "ops": "categorify"}], name)
    served, ids = back_ends(out), shards_of(out)["vip"]

    assert served["transformer"]({"vip": [True, False]}) == {"vip": ids}
    for name, back_end in served.items():
        rows = [{"vip": word} for word in ("true", "false", "True", "False", "TRUE", "FALSE")]
        assert back_end(rows) == {"vip": ids * 3}, name


def test_state_of_version_2_keeps_its_tokens_and_buckets(tmp_path, monkeypatch):
    features = [
        {"columns": "shop", "ops": "categorify"},
        {"columns": "shop", "names": "token", "ops": "text"},
        {"columns": "price", "ops": {"bucketize": {"quantiles": 8}}},
    ]
    columns = {"shop": pa.array([5, 6], MONEY), "price": pa.array([0.1, 0.3], pa.float32())}
    typed, to_json = Plan.for_input, state.Fitted.to_json

    def as_released(plan, *layouts):
        schema = typed(plan, *layouts).schema
        return Plan(plan.recipe, schema.model_copy(update={"types": {}, "plain_values": False}))

    def in_version_2(fitted):
        document = json.loads(to_json(fitted)) | {"format_version": 2}
        del document["plan"]["input"]["types"], document["plan"]["input"]["plain_values"]
        return json.dumps(document).encode()

    with monkeypatch.context() as patch:
        patch.setattr(Plan, "for_input", as_released)
        patch.setattr(state.Fitted, "to_json", in_version_2)
        out = fit(tmp_path, columns, features, append=True)
    before = rows_in(out)
    old = shutil.copytree(out, tmp_path / "old")
    fit(tmp_path, {n: c[::-1] for n, c in columns.items()}, features, "b.parquet", append=True)

    assert [row["token"] for row in before] == ["5.000000000", "6.000000000"]
    assert rows_in(out) == before + before[::-1]
    for dataset in (old, out):
        served = back_ends(dataset)
        assert served["transformer"](pa.table(columns)) == shards_of(old)
        rows = [
            {name: str(value) for name, value in row.items()}
            for row in pa.table(columns).to_pylist()
        ]
        for name, back_end in served.items():
            assert back_end(rows) == shards_of(old), name


def refuses(back_end, row):
    try:
        back_end([row])
    except (BadInput, tf.errors.InvalidArgumentError):
        return True
    except Exception as error:
        if "onnxruntime" not in type(error).__module__:
            raise
        return True
    return False


def test_every_back_end_reads_the_numbers_that_training_reads_and_no_others(tmp_path):
    texts = ["0", "3e-322", "-1E-315", "4.9e-324", "1e-999", "2.5e-300", "7e-41", "1e-100", "+.5"]
    texts += ["\N{MINUS SIGN}7", "1,234.75", "1'000'000", "5.", "NAN", "1E3"]
    features = [
        {"columns": "x", "ops": {"fill": 9}, "type": "float64"},
        {"columns": "x", "names": "narrow", "ops": {"fill": 9}},
        {"columns": "x", "names": "bucket", "ops": {"bucketize": {"quantiles": 64}}},
        {
            "columns": "x",
            "names": "bounded",
            "ops": [{"clip": {"min": 0}}, {"fill": 9}],
            "type": "float64",
        },
        {"columns": "id", "type": "int64"},
    ]
    rows = [{"x": text, "id": "9007199254740993.0"} for text in texts]
    out = fit(tmp_path, pa.Table.from_pylist(rows), features)
    expected = shards_of(out)

    assert expected["x"][1:4] == [3e-322, -1e-315, 5e-324]
    for name, back_end in back_ends(out).items():
        assert back_end(rows) == expected, name
        for text in ("0x10", "inf", "1e200", "1,23", "1_0"):
            assert refuses(back_end, {"x": text, "id": "1"}), (name, text)


def test_every_back_end_reads_iso_times_as_training_does_and_no_false_ones(tmp_path):
    draw, texts, moments = random.Random(3), [], []
    for _ in range(200):
        offset = draw.choice([0, 60, -180, 330, -570])
        zone = timezone(timedelta(minutes=offset))
        moment = datetime.fromtimestamp(draw.randrange(2**31) // 3600 * 3600, zone)
        zones = [f"{moment:%z}", moment.isoformat()[-6:]] + [f"{moment:%z}"[:3]] * (
            offset % 60 == 0
        )
        zones += [f" {each}" for each in zones] + ["", "Z", " UTC"] * (not offset)
        clock = draw.choice(["%H:%M", "%H:%M:%S", "%H:%M:%S.25", "%H:%M:%S,123456789"])
        texts.append(f"{moment:%Y-%m-%d{draw.choice('T ')}{clock}}{draw.choice(zones)}")
        moments.append(moment.astimezone(timezone(timedelta())))
    parts = ("year", "day", "hour", "minute")
    features = [{"columns": "at", "names": part, "ops": {"date_part": part}} for part in parts]
    out = fit(tmp_path, {"at": texts}, features)
    expected = {part: [getattr(moment, part) for moment in moments] for part in parts}

    assert shards_of(out) == expected
    for name, back_end in back_ends(out).items():
        assert back_end([{"at": text} for text in texts]) == expected, name
        for text in ("2023-02-29", "2024-00-10", "2024-01-01T25:00", "2024-01-01T10:61"):
            assert refuses(back_end, {"at": text}), (name, text)


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [("%Y%m%d", "2024131", "20240230"), ("unix", "1.7e9", "1e30"), ("unix", "-1", "nan")],
)
def test_keras_reads_patterns_and_unix_times_as_training_does(tmp_path, pattern, good, bad):
    features = [{"columns": "at", "ops": {"date_part": {"part": "day", "format": pattern}}}]
    out = fit(tmp_path, {"at": [good]}, features)
    layer = shardmill.load(out).keras_preprocessor()

    assert layer({"at": tf.constant([good])})["at"].numpy().tolist() == shards_of(out)["at"]
    with pytest.raises(tf.errors.InvalidArgumentError, match="not a"):
        layer({"at": tf.constant([bad])})


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_a_saved_model_takes_columns_of_any_name_and_values_in_any_spelling(tmp_path):
    names = {
        "città": "citta",
        "城市": "x__",
        "名前": "x___",
        "a b": "a_b_",
        "a_b": "a_b",
        "_id": "x_id",
    }
    columns = {name: pa.array([1.5, 2.7], pa.float32()) for name in names}
    out = fit(tmp_path, columns, [{"columns": [*names], "ops": "categorify"}])

    shardmill.load(out).keras_preprocessor().export(tmp_path / "model", verbose=False)

    model = tf.saved_model.load(tmp_path / "model")
    values = tf.constant(["1.50", "2.700000047683716"])
    by_column = model.serve(dict.fromkeys(names, values))
    by_input = model.signatures["serve"](**dict.fromkeys(names.values(), values))
    for found in (by_column, by_input):
        assert {name: ids.numpy().tolist() for name, ids in found.items()} == shards_of(out)
