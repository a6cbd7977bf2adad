"""An encoder gives the values that a run writes, and that plain loops compute."""

import json
import pickle
import random
import re

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shardmill
from shardmill import BadInput, Encoder
from tests.engine.events import loops
from tests.engine.events.test_against_loops import TIES, by_loops, histories, looking_back, windows
from tests.random_recipes import SIDE, random_recipe, random_rows
from tests.serverless import as_rows, rows_in, run_job

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def events(count, seed=0, start=0):
    draw = random.Random(seed)
    rows = [
        {
            "id": start + at,
            "user": f"u{draw.randint(0, 30)}",
            "item": f"i{int(draw.paretovariate(0.7)) % 60}",
            "seen": [f"i{draw.randint(0, 9)}" for _ in range(draw.randint(1, 3))],
            "price": draw.choice([None, 1.5, 4.25, 80.0, draw.random()]),
            "time": 1_700_000_000 + 600 * (start + at),
            "click": int(draw.random() < 0.3),
        }
        for at in range(count)
    ]
    draw.shuffle(rows)
    return pa.Table.from_pylist(rows)


def parquet(table, path):
    pq.write_table(table, path)
    return path


def without(rows, *names):
    return [{name: value for name, value in row.items() if name not in names} for row in rows]


ID, ITEM = {"columns": "id", "type": "int64"}, {"columns": "item", "ops": "categorify"}
HISTORY = ITEM | {"names": "items", "history": {"by": "user", "last": 3}}
CLICKS = {"columns": "click", "names": "clicks", "window": {"by": "item", "take": "sum"}}
BASE = {
    "label": "click",
    "time": {"column": "time", "format": "unix"},
    "features": [ID, ITEM, {"columns": "user", "ops": "target_encode"}, HISTORY, CLICKS],
    "output": {"format": "parquet"},
}
RULES = {
    "none": {},
    "fractions": {"split": {"fractions": {"train": 0.7, "test": 0.3}}},
    "last": {"split": {"last": {"test": 1}, "key": "user"}, "core": {"item": 3}},
    "latest": {"split": {"latest": {"validation": "1d"}}},
    "filter": {"filter": [{"column": "price", "present": True}]},
    "downsample": {"downsample": {"keep_negatives": 0.5}},
    "negatives": {
        "negatives": {"column": "item", "by": "user", "count": 2},
        "features": [ID, ITEM],
    },
    "explode": {
        "explode": {"columns": "seen"},
        "features": [ID, {"columns": "seen", "ops": "categorify"}],
    },
    "group": {"group": {"by": "user", "last": 4}, "features": [ID, ITEM]},
}


@pytest.mark.parametrize("rule", RULES)
def test_fit_transform_gives_each_splits_rows_under_every_row_rule(rule, tmp_path):
    table, recipe = events(500), BASE | RULES[rule]
    run_job(parquet(table, tmp_path / "log.parquet"), tmp_path / "out", recipe=recipe)
    frame = table.to_pandas().set_axis(table["id"].to_numpy() + 1000)

    found = Encoder(recipe, with_labels=True).fit_transform(frame)

    splits = shardmill.load(tmp_path / "out").splits
    assert len(found) == sum(splits.values())
    for split in splits:
        own = found[found["split"] == split] if "split" in found else found
        own, written = (
            without(as_rows(own.to_dict("list")), "split"),
            rows_in(tmp_path / "out", split),
        )
        assert sorted(own, key=json.dumps) == sorted(written, key=json.dumps)
    last_ids = [each[-1] if rule == "group" else each for each in found["id"]]
    assert list(found.index - 1000) == last_ids
    assert frame.index.get_indexer(found.index).tolist() == sorted(
        frame.index.get_indexer(found.index)
    )


GIVE_NO_AMOUNTS = {"categorify", "bucketize", "hash", "text", "count_encode", "target_encode"}


@pytest.mark.parametrize("seed", range(6))
def test_random_recipes_fit_transform_pickle_and_save_as_a_run_does(seed, tmp_path):
    side = tmp_path / "side.jsonl"
    side.write_text("".join(json.dumps(row) + "\n" for row in SIDE))
    recipe = random_recipe(seed, side)
    for feature in recipe["features"]:  # say what a run would otherwise ask
        names = {next(iter(op)) if isinstance(op, dict) else op for op in feature.get("ops", ())}
        if not names & GIVE_NO_AMOUNTS and feature.get("type") != "int64":
            feature["ops"], feature["type"] = [*feature["ops"], {"fill": -7}], "float64"
    mark = recipe["input"]["decimal"]
    texts = (json.dumps(random_rows(seed + at, 150, mark)) for at in (0, 100))
    spelt_once = (re.sub(r'(?<=["|])7\.0(?=["|])', "7", text) for text in texts)
    train, test = (pa.Table.from_pylist(json.loads(text)) for text in spelt_once)
    run_job(parquet(train, tmp_path / "a.parquet"), tmp_path / "fit", recipe=recipe)
    run_job(parquet(test, tmp_path / "b.parquet"), tmp_path / "later", fitted=tmp_path / "fit")
    expected = without(rows_in(tmp_path / "later"), "y")

    encoder = Encoder(shardmill.Recipe(**recipe))
    assert encoder.fit_transform(train).to_pylist() == without(rows_in(tmp_path / "fit"), "y")

    encoder = pickle.loads(pickle.dumps(encoder))
    assert encoder.transform(test.drop_columns("y")).to_pylist() == expected
    encoder.save(tmp_path / "saved")
    run_job(tmp_path / "b.parquet", tmp_path / "again", fitted=tmp_path / "saved")
    assert rows_in(tmp_path / "again") == rows_in(tmp_path / "later")
    assert as_rows(shardmill.load(tmp_path / "saved").transform(test)) == expected


@settings(max_examples=25)
@given(loops.logs, TIES, histories, windows, st.integers(1, 30))
def test_later_rows_go_on_from_the_fits_past(log, ties, history, window, end):
    log = [row | {"id": number} for number, row in enumerate(loops.in_order(log))]
    expected = by_loops(log, ties, history, window)
    table = pa.Table.from_pylist(log, _LOG)
    encoder = Encoder(looking_back(ties, history, window))

    assert encoder.fit_transform(table[:end]).to_pylist() == expected[:end]
    assert encoder.transform(table[:end]).to_pylist() == expected[:end]
    if log[end:]:
        for _ in range(2):  # a transform leaves no trace
            assert encoder.transform(table[end:]).to_pylist() == expected[end:]


_LOG = pa.schema(
    {name: pa.string() if name in ("user", "item") else pa.float64() for name in loops.COLUMNS}
)


def test_a_saved_encoder_serves_histories_and_encodes_later_files(tmp_path):
    train, later = events(300), events(100, 1, start=300)
    encoder = Encoder(BASE).fit(train)
    expected = encoder.transform(later).to_pylist()
    encoder.save(tmp_path / "saved")

    run_job(parquet(later, tmp_path / "b.parquet"), tmp_path / "out", fitted=tmp_path / "saved")

    assert without(rows_in(tmp_path / "out"), "click") == expected
    first = later["id"].to_pylist().index(300)
    served = shardmill.load(tmp_path / "saved").transform(later[first : first + 1])
    assert as_rows(served) == [expected[first]]
    with pytest.raises(BadInput, match="holds a dataset"):
        encoder.save(tmp_path / "out")


def test_a_table_of_many_blocks_and_chunks_equals_its_shards(tmp_path):
    table = pa.concat_tables([events(9_000, at, 9_000 * at) for at in range(8)])
    run_job(parquet(table, tmp_path / "log.parquet"), tmp_path / "out", recipe=BASE)

    found = Encoder(BASE, with_labels=True).fit_transform(table.to_pandas())

    pd.testing.assert_frame_equal(found, shardmill.load(tmp_path / "out").to_pandas())


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_arrow,
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
        lambda table: table.to_pandas().astype({"item": "category", "user": object}),
        lambda table: table.to_pandas().astype({"price": "Float64", "click": bool}),
        lambda table: table.to_pandas().set_index("time"),
        lambda table: pl.from_arrow(table).cast({"item": pl.Categorical}),
    ],
)
def test_every_kind_of_table_gives_the_proposed_runs_values_in_its_own_kind(convert, tmp_path):
    table = events(300).drop_columns("id")
    run_job(parquet(table, tmp_path / "a.parquet"), tmp_path / "out", label="click")
    given = convert(table)

    found = Encoder(label="click").fit_transform(given)

    assert type(found) is type(given)
    assert as_rows({name: found[name].to_numpy() for name in found.columns}) == without(
        rows_in(tmp_path / "out"), "click"
    )


def test_a_table_that_is_parsed_only_once_equals_its_shards(tmp_path):
    table = pa.concat_tables([events(5_000, at, 5_000 * at) for at in range(14)])
    recipe = {
        "label": {"name": "dear", "expr": "price > 2"},
        "filter": [{"expr": "price IS NOT NULL"}],
        "features": [
            {"columns": ["user", "seen"], "ops": {"categorify": {"min_count": 1900}}},
            {"columns": "price", "ops": {"bucketize": {"quantiles": 4}}},
            {"expr": "id % 7", "names": "turn"},
        ],
    }
    run_job(parquet(table, tmp_path / "log.parquet"), tmp_path / "out", recipe=recipe)

    found = Encoder(recipe, with_labels=True).fit_transform(table.to_pandas())

    assert list(found.index) == [at for at, p in enumerate(table["price"].to_pylist()) if p]
    written = shardmill.load(tmp_path / "out").to_pandas()
    pd.testing.assert_frame_equal(found.reset_index(drop=True), written)


def test_a_groups_list_of_labels_is_no_feature():
    encoder = Encoder(BASE | RULES["group"])

    assert encoder.fit_transform(events(100)).column_names == ["id", "item"]
