"""A feature's type comes from the plan, and no value is lost on its way through it."""

import json
import time
from datetime import datetime
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import yaml

import shardmill
from shardmill import BadInput, Recipe
from shardmill.core.registries import WRITERS
from shardmill.plugins.jobs.ctr.loading import load_recipe
from shardmill.recipe.model import NamedOp
from shardmill.recipe.op import IdSpace, Op, TakesText
from tests.clicks import read_all
from tests.direct import encode, one_column

LONG_IDS = [9_000_000_000_000_000_000 + n for n in range(1000)]


def keras_features(dataset, **columns):
    import tensorflow as tf

    found = dataset.keras_preprocessor()({n: tf.constant(values) for n, values in columns.items()})
    return {name: np.asarray(values).tolist() for name, values in found.items()}


def served(dataset, rows):
    return {
        name: [np.asarray(v).tolist() for v in values]
        for name, values in dataset.transform(rows).items()
    }


@pytest.mark.parametrize(("recipe", "empty"), [("recipe.yaml", []), ("padded.yaml", [5, 5, 5])])
def test_a_list_that_is_null_throughout_is_empty(ctr, shared, tmp_path, recipe, empty):
    folder = shared / "inputs/null-list-becomes-scalar"
    fit = ctr(folder / "train.jsonl", tmp_path / "fit", recipe=folder / recipe)
    pq.write_table(pa.table({"hist": pa.nulls(2)}), tmp_path / "cold.parquet")

    def histories(*inputs, **options):
        summary = ctr(list(inputs), **options)
        assert summary.manifest.details["schema"][-1] == fit.manifest.details["schema"][-1]
        return [list(items) for items in read_all(tmp_path / "out")["hist"]]

    for cold in (folder / "cold.jsonl", tmp_path / "cold.parquet"):
        assert histories(cold, fitted=tmp_path / "fit") == [empty] * 2
    assert (
        histories(folder / "train.jsonl", folder / "cold.jsonl", recipe=folder / recipe)[-1]
        == empty
    )
    assert served(shardmill.load(tmp_path / "fit"), {"hist": None}) == {"hist": [empty]}


@pytest.mark.parametrize("as_text", [False, True])
def test_filling_long_ids_keeps_them_apart(as_text):
    ids = [*map(str if as_text else int, LONG_IDS), None]

    assert one_column(ids, [{"fill": 0}, "categorify"]) == list(range(1001))


def test_filled_tokens_keep_their_zeros_and_are_still_numbers():
    ops = [{"fill": 0}, {"hash": 10**6}]

    found = one_column(["007", "7", "7.0", "", "0"], ops)

    assert found == one_column(["007", "7", "7", "0", "0"], ops[1:])
    assert len(set(found)) == 3
    with pytest.raises(BadInput, match="expected a finite number, found 'seven'"):
        one_column(["seven"], ops)


def test_whole_numbers_that_float32_rounds_need_a_type(ctr, shared, tmp_path):
    folder = shared / "inputs/whole-numbers-rounded"
    recipe = yaml.safe_load((folder / "recipe.yaml").read_text())

    with pytest.raises(BadInput, match="Column time: float32 would change 3 of its whole numbers"):
        ctr(folder / "log.csv", recipe=folder / "recipe.yaml")
    recipe["features"] = [feature | {"type": "int64"} for feature in recipe["features"]]
    assert ctr(folder / "log.csv", recipe=Recipe(**recipe)).notes == []
    assert read_all(tmp_path / "out")["time"] == [978300760, 978300761, 978300762]
    assert read_all(tmp_path / "out")["item"] == [16777217, 214536502, 214536503]


@pytest.mark.parametrize("format_name", WRITERS.built_in)
def test_wide_types_are_exact_on_every_path(ctr, tmp_path, format_name):
    raw = {"i": [str(2**63 - 1), "", "-3.0"], "x": ["0.1", "", "1700000000.123"]}
    lines = ["i,x,y", *(f"{i},{x},{2**40 + 1}" for i, x in zip(*raw.values(), strict=True))]
    (tmp_path / "t.csv").write_text("\n".join(lines))
    features = [
        {"columns": "i", "type": "int64"},
        {"columns": "i", "names": "filled", "ops": {"fill": -1}, "type": "int64"},
        {"columns": "x", "type": "float64"},
    ]
    label = {"column": "y", "kind": "number", "type": "float64"}
    expected = {
        "i": [2**63 - 1, 0, -3],
        "filled": [2**63 - 1, -1, -3],
        "x": [0.1, 0, 1700000000.123],
    }

    ctr(tmp_path / "t.csv", recipe=Recipe(label=label, features=features), format=format_name)

    dataset, labelled = shardmill.load(tmp_path / "out"), expected | {"y": [2**40 + 1] * 3}
    assert read_all(tmp_path / "out") == labelled
    assert {n: v.numpy().tolist() for n, v in next(iter(dataset.tf_dataset())).items()} == labelled
    assert served(dataset, raw) == keras_features(dataset, **raw) == expected


@pytest.mark.parametrize(
    ("value", "ops", "message"),
    [
        ("1.5", [], "row 1, column x: expected a whole number that fits int64, found '1.5'"),
        (str(2**63), [], "expected a whole number that fits int64"),
        ("2", ["log"], "Feature x: its ops give 1.09"),
        (str(2**60), [{"clip": {"min": 0}}], "that they compute exactly"),
        ("2", ["categorify"], "`type` is for numbers, not ids or text"),
    ],
)
def test_what_int64_cannot_hold_is_refused(value, ops, message):
    with pytest.raises(BadInput, match=message):
        encode({"x": [value]}, {"features": [{"columns": "x", "ops": ops, "type": "int64"}]})


def test_a_vector_keeps_its_length_and_a_miss_gives_zeros(ctr, tmp_path):
    vectors = pa.array([[1, 2, 3, 4], None], pa.list_(pa.float32(), 4))
    pq.write_table(pa.table({"k": ["a", "b"], "side": vectors}), tmp_path / "side.parquet")
    pq.write_table(pa.table({"k": ["z", "a"], "own": vectors}), tmp_path / "t.parquet")
    join = [{"path": str(tmp_path / "side.parquet"), "on": "k", "columns": "side"}]
    expected = {"own": [[1, 2, 3, 4], [0] * 4], "side": [[0] * 4, [1, 2, 3, 4]]}

    ctr(tmp_path / "t.parquet", recipe=Recipe(join=join, features=[{"columns": ["own", "side"]}]))

    dataset = shardmill.load(tmp_path / "out")
    assert [feature["shape"] for feature in dataset.schema] == [[4], [4]]
    assert read_all(tmp_path / "out") == expected
    assert served(dataset, {"k": ["z", "a"], "own": [[1, 2, 3, 4], None]}) == expected
    assert keras_features(dataset, k=["z", "a"], own=[list("1234"), [""] * 4]) == expected
    with pytest.raises(BadInput, match="column own: expected 4 values, found 3"):
        dataset.transform({"k": "a", "own": [1, 2, 3]})


def test_one_time_is_one_token_whatever_its_unit(ctr, tmp_path):
    moments = [datetime(2026, 1, 1, 10), datetime(2026, 1, 1, 10, 0, 0, 500_000)]
    for unit in ("ms", "us", "ns"):
        table = pa.table({"t": pa.array(moments, pa.timestamp(unit))})
        pq.write_table(table, tmp_path / f"{unit}.parquet")
    (tmp_path / "t.csv").write_text("t\n2026-01-01 10:00:00\n")

    recipe = Recipe(features=[{"columns": "t", "ops": "categorify"}])
    ctr([tmp_path / "*.parquet", tmp_path / "t.csv"], recipe=recipe)

    assert read_all(tmp_path / "out")["t"] == [0, 1, 0, 1, 0, 1, 0]
    assert served(shardmill.load(tmp_path / "out"), {"t": moments}) == {"t": [0, 1]}


def test_a_request_must_have_the_fitted_shapes(ctr, tmp_path):
    (tmp_path / "t.csv").write_text("user,item\nu,a\n")
    recipe = Recipe(features=[{"columns": ["user", "item"], "ops": "categorify"}])
    ctr(tmp_path / "t.csv", recipe=recipe)
    dataset = shardmill.load(tmp_path / "out")

    with pytest.raises(BadInput, match="column item: expected one value a row, found lists"):
        dataset.transform({"user": "u", "item": ["a", "b"]})
    empty = dataset.transform([])
    assert {name: (v.shape, v.dtype.name) for name, v in empty.items()} == {
        "user": ((0,), "int64"),
        "item": ((0,), "int64"),
    }


def test_the_detected_decimal_mark_holds_on_every_path(ctr, tmp_path):
    (tmp_path / "t.csv").write_text("x;y\n1,5;1\n2,25;0\n")
    ctr(tmp_path / "t.csv", recipe=Recipe(features=[{"columns": "x"}]))
    dataset, rows = shardmill.load(tmp_path / "out"), {"x": ["1,5", "2.25"]}

    assert served(dataset, rows) == keras_features(dataset, **rows) == read_all(tmp_path / "out")
    with pytest.raises(BadInput, match="found '1.234'"):
        dataset.transform({"x": "1.234"})


def test_keras_takes_a_thousands_mark_only_where_it_groups(ctr, tmp_path):
    import tensorflow as tf

    (tmp_path / "t.csv").write_text("x;y\n1,500;1\n")
    ctr(tmp_path / "t.csv", recipe=Recipe(features=[{"columns": "x"}]), thousands=",")
    dataset = shardmill.load(tmp_path / "out")

    assert keras_features(dataset, x=["1,500"]) == {"x": [1500]}
    with pytest.raises(tf.errors.InvalidArgumentError, match="1,5"):
        keras_features(dataset, x=["1,5"])


def hour_of(text, time_format="iso"):
    return one_column([text], [{"date_part": {"part": "hour", "format": time_format}}])[0]


@pytest.mark.parametrize(
    ("text", "hour"),
    [
        ("2026-01-01 10:00:00 UTC+02:00", 8),
        ("2026-01-01 10:00:00 GMT-5", 15),
        ("Thu Jan 01 2026 10:00:00 GMT+0200", 8),
        ("Thu Jan 01 2026 10:00:00 GMT+0100 (Central European Standard Time)", 9),
        ("Thu, 01 Jan 2026 10:00:00 GMT", 10),
    ],
)
def test_an_offset_is_ahead_of_utc(text, hour):
    assert hour_of(text) == hour


@pytest.mark.parametrize("host", ["UTC0", "EST5EDT"])
@pytest.mark.parametrize("time_format", ["iso", "%Y-%m-%d %H:%M %Z"])
def test_the_hosts_zone_plays_no_part(host, time_format):
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TZ", host)
            time.tzset()
            assert hour_of("2026-01-01 10:00 UTC", time_format) == 10
            with pytest.raises(BadInput, match="Write its zone as an offset"):
                hour_of("2026-01-01 10:00 EST", time_format)
    finally:
        time.tzset()


@pytest.mark.parametrize(("text", "name"), [("1711111200000", "unix_ms"), ("1711111200", "unix")])
def test_a_unix_time_is_no_iso_time(text, name):
    with pytest.raises(BadInput, match=rf"give the format {name}\."):
        hour_of(text)


def test_a_split_by_time_takes_no_key():
    split = {"time": "t", "starts": {"test": "2026-01-01"}, "key": "u"}

    with pytest.raises(ValueError, match="`key` goes with `fractions`"):
        Recipe(split=split, features=[{"columns": "x"}])


def test_a_column_may_be_named_like_anothers_second_step():
    features = [
        {"columns": "x.1", "ops": "min_max"},
        {"columns": "x", "ops": ["standardize", "min_max"]},
    ]

    found = encode({"x.1": [4, 2], "x": [1, 3]}, {"features": features}).columns

    assert found == {"x.1": [1, 0], "x": [0, 1]}


def test_one_mistake_is_one_line(tmp_path):
    (tmp_path / "r.yaml").write_text("features:\n  - {columns: x, ops: categorfy}\n")

    with pytest.raises(BadInput, match="Did you mean 'categorify'") as refusal:
        load_recipe(str(tmp_path / "r.yaml"))
    assert "\n" not in str(refusal.value)


class NullAboveOne(Op):
    def apply(self, column, context):
        return pa.array(np.asarray(column), mask=np.asarray(column) > 1)


class NullId(NullAboveOne):
    @property
    def ids(self):
        return IdSpace(size=3, missing=2)

    def apply(self, column, context):
        return super().apply(column.cast(pa.int64()), context)


class Lower(TakesText, Op):
    keeps: ClassVar[str] = "ab"

    def apply(self, column, context):
        lower = pc.utf8_lower(column)
        return pc.if_else(pc.is_in(lower, pa.array(list(self.keeps))), lower, None)


@pytest.mark.parametrize(
    ("values", "op", "then", "expected"),
    [
        ([1, 7], NullAboveOne(), [], [1, 0]),
        ([1, 7], NullAboveOne(), [{"fill": -1}], [1, -1]),
        ([1, 7], NullId(), [], [1, 2]),
        (["A", "a", "Z"], Lower(), [], ["a", "a", ""]),
        (["A", "a", "Z"], Lower(), ["categorify"], [0, 0, 1]),
    ],
)
def test_a_plugins_op_gets_plain_strings_and_may_give_nulls(values, op, then, expected):
    assert one_column(values, [NamedOp(name="own", op=op), *then]) == expected


def test_the_plan_is_stored_with_the_state(ctr, tmp_path):
    (tmp_path / "t.jsonl").write_text('{"tags": ["a"], "n": 1}\n')
    features = [{"columns": "tags", "ops": "categorify"}, {"columns": "n", "type": "int64"}]

    ctr(tmp_path / "t.jsonl", recipe=Recipe(features=features))

    plan = json.loads((tmp_path / "out/fitted/state.json").read_text())["plan"]
    assert plan["input"]["shapes"] == {"tags": "list"}
    assert plan["features"] == {"tags": {"kind": "id", "shape": "list"}, "n": {"kind": "integer"}}
