"""Expressions beside a recipe's other parts. DuckDB's queries are the reference."""

import csv
import json
import pickle
import random

import duckdb
import keras
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf

import shardmill
from shardmill import BadInput
from shardmill.core.manifest import read_manifest
from shardmill.dataset.transform import Transformer
from shardmill.engine.state import fitted_from_json, load_fitted
from shardmill.stages.ctr import pipeline
from tests.back_ends import SERVING, from_keras, from_onnx, from_shards, from_transformer, listed
from tests.serverless import rows_in, run_forget, run_job

DAY = 86_400
EXACT = {"ops": {"fill": -1}, "type": "float64"}
ITEMS = [
    {"item": f"i{n}", "list_price": 3 * n, "brand": ["Acme", "", "Zed"][n % 3]} for n in range(7)
]


def write_csv(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return str(path)


def log(seed, count=150, start=0):
    draw = random.Random(seed)
    return [
        {
            "ts": start + 2000 * at,
            "user": f"u{draw.randrange(9)}",
            "item": f"i{draw.randrange(8)}",
            "country": draw.choice(["de", "fr", "us", ""]),
            "price": draw.choice(["", 0, 2.5, 6, 11, 19.75]),
            "rating": draw.randrange(1, 6),
            "click": draw.randrange(2),
        }
        for at in range(count)
    ]


def queried(query):
    with duckdb.connect(config={"threads": 1}) as database:
        result = database.execute(query)
        names, rows = [column[0] for column in result.description], result.fetchall()
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def run(folder, rows, name="log.csv", options=None, **recipe):
    write_csv(folder / "in" / name, rows)
    recipe.setdefault("output", {"format": "parquet"})
    run_job(folder / "in", folder / "out", recipe=recipe, **options or {})
    return folder / "out"


def items_join(folder):
    path = write_csv(folder / "items.csv", ITEMS)
    return [{"path": path, "on": "item", "columns": ["list_price", "brand"]}]


def shop_recipe(folder):
    def window(name, take, **more):
        rule = {"by": "item", "over": "1d", "take": take, **more}
        return {"columns": "click", "names": name, "window": rule}

    offer = "CASE WHEN gap < 0 THEN 'cheaper' ELSE coalesce(brand, 'none') END"
    spent = {"by": "user", "take": "sum", "where": {"expr": "click = 1 AND gap IS NOT NULL"}}
    return {
        "time": {"column": "ts", "format": "unix"},
        "label": {"name": "liked", "expr": "rating >= 4"},
        "join": items_join(folder),
        "filter": [{"expr": "country IN ('de', 'fr') AND price > 0"}],
        "derive": [{"name": "gap", "expr": "price - list_price"}],
        "features": [
            window("clicks_1d", "sum"),
            window("views_1d", "count"),
            {"expr": "(clicks_1d + 1) / (views_1d + 20)", "names": "rate", "type": "float64"},
            {"expr": offer, "names": "offer", "ops": "text"},
            {"expr": "price * 2", "names": "spent", "window": spent, "type": "float64"},
            {"columns": "gap"} | EXACT,
        ],
    }


def shop_features(folder, logs):
    return queried(f"""
        WITH kept AS (
            SELECT *, price - list_price AS gap
            FROM '{logs}' LEFT JOIN '{folder}/items.csv' USING (item)
            WHERE country IN ('de', 'fr') AND price > 0)
        SELECT (rating >= 4)::INT AS liked,
            coalesce(sum(click) OVER day, 0) AS clicks_1d, count(*) OVER day AS views_1d,
            (clicks_1d + 1) / (views_1d + 20) AS rate,
            CASE WHEN gap < 0 THEN 'cheaper' ELSE coalesce(brand, 'none') END AS offer,
            coalesce(sum(price * 2) FILTER (click = 1 AND gap IS NOT NULL) OVER past, 0) AS spent,
            coalesce(gap, -1) AS gap
        FROM kept
        WINDOW day AS (PARTITION BY item ORDER BY ts RANGE BETWEEN {DAY} PRECEDING AND 1 PRECEDING),
            past AS (PARTITION BY user ORDER BY ts ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ORDER BY ts""")


def test_labels_filters_joins_and_windows_over_nights_and_in_requests(tmp_path):
    recipe, first, second = shop_recipe(tmp_path), log(1), log(2, start=300_000)
    out = run(tmp_path, first, "day1.csv", {"append": True, "rows_per_shard": 40}, **recipe)
    served = shardmill.load(out).transformer()
    write_csv(tmp_path / "in/day2.csv", second)
    expected = shop_features(tmp_path, tmp_path / "in/*.csv")
    known = len(rows_in(out))
    later = {name: values[known:] for name, values in expected.items()}

    run_job(tmp_path / "in/day2.csv", tmp_path / "test", fitted=out)
    kept = [at for at, r in enumerate(second) if r["country"] in ("de", "fr") and r["price"]]
    for place in (0, 9, len(kept) - 1):
        request = {name: second[kept[place]][name] for name in ("ts", "user", "item", "price")}
        found = listed(served(request, events=second[: kept[place]] or None))
        assert found == {name: [later[name][place]] for name in later if name != "liked"}
    run(tmp_path, second, "day2.csv", {"append": True}, **recipe)

    assert from_shards(tmp_path / "test") == later
    assert from_shards(out) == expected


def test_an_encoder_gives_the_same_from_a_frame(tmp_path):
    path = write_csv(tmp_path / "log.csv", log(3))
    encoder = shardmill.Encoder(recipe=shop_recipe(tmp_path), with_labels=True)

    assert encoder.fit_transform(pd.read_csv(path)).to_dict("list") == shop_features(tmp_path, path)


def test_derive_sees_joined_columns_and_makes_keys_for_later_joins(tmp_path):
    makers = write_csv(tmp_path / "makers.csv", [{"maker": "zed!", "staff": 40}])
    rows = log(4, 40)
    out = run(
        tmp_path,
        rows,
        join=[*items_join(tmp_path), {"path": makers, "on": "maker", "columns": "staff"}],
        derive=[
            {"column": "brand", "ops": {"fill": "none"}},
            {"name": "maker", "expr": "CASE brand WHEN 'Zed' THEN 'zed' END || '!'"},
            {"name": "per_head", "expr": "list_price / staff"},
        ],
        features=[{"columns": "brand", "ops": "text"}, {"columns": "per_head"} | EXACT],
    )
    expected = queried(f"""
        SELECT coalesce(brand, 'none') AS brand,
            coalesce(CASE brand WHEN 'Zed' THEN list_price / 40 END, -1) AS per_head
        FROM '{tmp_path}/in/log.csv' LEFT JOIN '{tmp_path}/items.csv' USING (item) ORDER BY ts""")

    assert from_shards(out) == expected
    assert shardmill.load(out).transformer().columns == ["item"]
    for name, back_end in SERVING.items():
        assert back_end(out, rows) == expected, name


def test_a_join_waits_for_its_key_though_that_is_derived_further_down(tmp_path):
    derive = [{"column": "brand", "name": "b", "ops": "lower"}, {"column": "item", "ops": "lower"}]
    rows = [{"item": "I0", "n": 1}, {"item": "i2", "n": 2}]
    features = [{"columns": "b", "ops": "text"}]
    out = run(tmp_path, rows, join=items_join(tmp_path), derive=derive, features=features)

    assert from_shards(out) == from_keras(out, rows) == {"b": ["acme", "zed"]}


def test_a_computed_value_is_never_taken_for_a_marker_or_trimmed(tmp_path):
    rows = [{"a": "2", "b": "3"}, {"a": "-1", "b": "3"}]
    derive = [{"name": "gap", "expr": "a - b"}, {"name": "word", "expr": "' ' || b"}]
    features = [{"columns": "gap", "ops": {"fill": 9}}, {"columns": "word", "ops": "text"}]
    out = run(tmp_path, rows, input={"missing": ["-1"]}, derive=derive, features=features)

    for found in (from_shards(out), *(back_end(out, rows) for back_end in SERVING.values())):
        assert found == {"gap": [-1, 9], "word": [" 3", " 3"]}


def test_long_ids_keep_their_digits_or_make_a_bad_row(tmp_path):
    big = 2**60
    rows = [{"a": big, "b": big + 1}, {"a": big + 1, "b": big + 1}, {"a": "", "b": "17.0"}]
    features = [
        {"expr": "a = b", "names": "same", "ops": {"fill": -1}},
        {"expr": "coalesce(a, 0)", "names": "id", "ops": "text"},
        {"expr": "nullif(a, 5)", "names": "filled", "ops": [{"fill": 0}, "text"]},
        {"expr": f"b = '{big + 1}'", "names": "known"},
    ]
    expected = {"same": [0, 1, -1], "id": [str(big), str(big + 1), "0"], "known": [1, 1, 0]}
    expected["filled"] = expected["id"]
    out = run(tmp_path, rows, features=features)

    assert from_shards(out) == from_transformer(out, rows) == from_onnx(out, rows) == expected
    with pytest.raises(BadInput, match="line 2, column a: expected a number below 2\\^53"):
        run(tmp_path, rows, features=[{"expr": "a % 10", "names": "digit"}])


def test_a_constant_is_compared_as_its_column_stores_it(tmp_path):
    pq.write_table(pa.table({"p": pa.array([4.99, 3.5], pa.float32())}), tmp_path / "t.parquet")
    tests = {"a": "p = 4.99", "b": "p >= 4.99", "c": "p IN ('3.50')"}
    features = [{"expr": sql, "names": name} for name, sql in tests.items()]
    run_job(tmp_path / "t.parquet", tmp_path / "out", recipe={"features": features})
    columns = ", ".join(f"({sql})::INT AS {name}" for name, sql in tests.items())

    assert from_shards(tmp_path / "out") == queried(f"SELECT {columns} FROM '{tmp_path}/t.parquet'")


def test_bad_values_are_bad_rows_unless_a_case_guards_them(tmp_path):
    rows = [
        {"size": size, "at": at, "y": y}
        for size, at, y in [
            (4, "2026-01-01", 5),
            ("XL", "2026-01-02", 1),
            (2, "soon", 5),
            (6, "", ""),
        ]
    ]
    features = [
        {"expr": "CASE WHEN size NOT LIKE 'X%' THEN size::DOUBLE END", "names": "n"} | EXACT,
        {"expr": "date_diff('day', DATE '2026-01-01', at)", "names": "days"},
    ]
    label, options = {"name": "high", "expr": "y > 3"}, {"on_bad_row": "skip"}
    out = run(tmp_path, rows, options=options, label=label, features=features)
    bad = []

    assert from_shards(out) == {"high": [1, 0], "n": [4, -1], "days": [0, 1]}
    shardmill.load(out).transformer(on_bad="missing")(rows, report=bad.append)
    assert [(each.row, each.column, each.value) for each in bad] == [(2, "at", "soon")]
    with pytest.raises(BadInput, match="row 2, column size: expected a number, found 'big'"):
        from_transformer(out, [rows[0], rows[0] | {"size": "big"}])


def history_recipe():
    ids = {"categorify": {"shared": "items"}}
    clicked = {"by": "user", "last": 3, "where": {"expr": "click = 1"}}
    return {
        "time": {"column": "ts", "format": "unix"},
        "features": [
            {"columns": "item", "names": "item_id", "ops": ids},
            {"columns": "item", "names": "recent", "ops": ids, "history": clicked},
            {"expr": "list_contains(recent, item_id)", "names": "again"},
            {"expr": "len(recent)", "names": "known"},
            {"expr": "rating * 2", "names": "doubled", "history": {"by": "user", "last": 2}},
        ],
    }


def test_expressions_of_histories_and_histories_of_expressions(tmp_path):
    rows = log(5)
    out = run(tmp_path, rows[:-1], **history_recipe())
    expected = []
    for at, row in enumerate(rows):
        own = [each for each in rows[:at] if each["user"] == row["user"]]
        recent = [each["item"] for each in own if each["click"]][-3:]
        expected.append((row["item"] in recent, len(recent), [2 * r["rating"] for r in own[-2:]]))

    served = from_transformer(out, rows[-1])
    found = [from_shards(out)[name] + served[name] for name in ("again", "known", "doubled")]
    assert list(zip(*found, strict=True)) == expected


@pytest.mark.parametrize(
    ("feature", "problem"),
    [
        ({"expr": "len(recent)", "ops": "standardize"}, "histories are made last"),
        ({"expr": "list_contains(recent, item)"}, "ids can be compared only with ids"),
        ({"expr": "known", "window": {"by": "user", "take": "sum"}}, "one plain value a row"),
    ],
)
def test_what_a_history_cannot_give_is_refused(tmp_path, feature, problem):
    recipe = history_recipe()
    recipe["features"].append(feature | {"names": "more"})

    with pytest.raises(BadInput, match=problem):
        run(tmp_path, log(5), **recipe)


def test_a_negative_computes_its_expressions_from_the_drawn_item(tmp_path):
    weights = {f"i{n}": 10 * n for n in range(8)}
    rows = [
        row | {"user": f"u{at % 40}", "weight": weights[row["item"]], "budget": at % 17}
        for at, row in enumerate(log(6))
    ]
    features = [
        {"columns": ["item"], "ops": "text"},
        {"columns": ["budget", "spare", "gap"]} | EXACT,
        {"expr": "weight + budget", "names": "total"},
    ]
    out = run(
        tmp_path,
        rows,
        join=items_join(tmp_path),
        derive=[
            {"name": "spare", "expr": "budget - weight"},
            {"name": "gap", "expr": "budget - list_price"},
        ],
        negatives={"column": "item", "by": "user", "count": 2},
        features=features,
    )
    found, prices = from_shards(out), {each["item"]: each["list_price"] for each in ITEMS}

    assert found["label"].count(0) == 2 * len(rows)
    for values in zip(*found.values(), strict=True):
        row = dict(zip(found, values, strict=True))
        weight, limit = weights[row["item"]], row["budget"]
        gap = limit - prices[row["item"]] if row["item"] in prices else -1
        assert (row["spare"], row["total"], row["gap"]) == (limit - weight, weight + limit, gap)


def test_a_derived_column_splits_rows_and_ops_learn_from_the_train_split(tmp_path):
    out = run(
        tmp_path,
        log(7),
        derive=[{"name": "part", "expr": "CASE WHEN ts % 3 = 0 THEN 'test' ELSE 'train' END"}],
        split={"column": "part"},
        features=[{"expr": "rating * ts", "names": "x", "ops": "min_max", "type": "float64"}],
    )
    expected = queried(f"""
        WITH rows AS (SELECT ts, rating * ts AS v, ts % 3 = 0 AS held FROM '{tmp_path}/in/log.csv')
        SELECT (v - low) / (high - low) AS x
        FROM rows, (SELECT min(v) AS low, max(v) AS high FROM rows WHERE NOT held)
        WHERE held ORDER BY ts""")

    assert from_shards(out, "test") == expected


def test_the_block_store_gives_the_same_shards_and_counts(tmp_path, monkeypatch):
    recipe = {
        "label": {"name": "liked", "expr": "rating >= 4"},
        "filter": [{"expr": "user <> 'u1'"}],
        "features": [
            {"expr": "rating / price", "names": "ratio", "ops": "standardize"},
            {"expr": "country || '-' || click", "names": "pair", "ops": "categorify"},
            {"expr": "ratio * pair", "names": "both", "ops": {"bucketize": 4}},
        ],
    }
    path = write_csv(tmp_path / "log.csv", log(8))
    run_job(path, tmp_path / "cached", recipe=recipe)
    monkeypatch.setattr(pipeline, "block_store", lambda run: None)
    run_job(path, tmp_path / "parsed", recipe=recipe)

    for name in ("log_01.tfrecord", "fitted/profile.json"):
        assert (tmp_path / "cached" / name).read_bytes() == (
            tmp_path / "parsed" / name
        ).read_bytes()


def test_an_appended_recipe_may_gain_an_expression_and_is_rerun_when_one_changes(tmp_path):
    features = [{"columns": "rating"}]
    run(tmp_path, log(1, 30), "day1.csv", {"append": True}, features=features)
    gained = [*features, {"expr": "coalesce(click, 7) + 1", "names": "more"}]
    out = run(tmp_path, rows := log(2, 30), "day2.csv", {"append": True}, features=gained)

    assert from_shards(out)["more"] == [row["click"] + 1 for row in [*log(1, 30), *rows]]
    for sql in ("rating + 1", "rating + 2"):
        run(tmp_path, rows, "day2.csv", features=[{"expr": sql, "names": "x", "ops": "min_max"}])
        assert from_transformer(out, {"rating": 5})["x"] == [1]


def test_a_filter_on_partitions_leaves_their_files_unread(tmp_path):
    write_csv(tmp_path / "in/day=2026-01-02/a.csv", [{"n": 1, "m": 2}])
    (tmp_path / "in/day=2026-01-01").mkdir()
    (tmp_path / "in/day=2026-01-01/a.csv").write_text("other,columns\n3,4\n")
    recipe = {"filter": [{"expr": "day > '2026-01-01'"}], "features": [{"columns": "n"}]}
    run_job(tmp_path / "in", tmp_path / "out", recipe=recipe)

    assert from_shards(tmp_path / "out") == {"n": [1]}


def holds(out, key):
    files = (path for path in out.rglob("*") if path.is_file())
    return [path.name for path in files if key.encode() in path.read_bytes()]


@pytest.mark.parametrize("under_derive", [False, True])
def test_forget_follows_a_key_through_an_expression_or_refuses(tmp_path, under_derive):
    rows = [row | {"user": row["user"].replace("u3", "secret")} for row in log(9)]

    def run_with(sql):
        feature = {"columns": "made"} if under_derive else {"expr": sql, "names": "made"}
        features = [{"columns": "user", "ops": "categorify"}, feature | {"ops": "categorify"}]
        derive = [{"name": "made", "expr": sql}] * under_derive
        return run(tmp_path, rows, derive=derive, features=features)

    out = run_with("user || '-' || item")
    with pytest.raises(BadInput, match="mixes them with other columns"):
        run_forget(out, "user", ["secret"])
    for sql in ("'id:' || user", "user = item"):
        out = run_with(sql)
        assert holds(out, "secret")
        run_forget(out, "user", ["secret"])
        assert not holds(out, "secret")
        assert len(rows_in(out)) == sum(row["user"] != "secret" for row in rows)
        out.rename(tmp_path / str(len(sql)))


@pytest.mark.parametrize(
    ("feature", "back_ends", "problem"),
    [
        ({"expr": "lower(user)"}, ["ONNX"], "the expression `lower.user.` cannot be exact in ONNX"),
        ({"expr": "user::TEXT < item"}, ["ONNX"], "orders two texts"),
        ({"expr": "floor(ln(rating))"}, ["ONNX", "Keras"], "rounds or bucketizes a logarithm"),
        ({"columns": "big", "ops": {"bucketize": 3}}, ["ONNX", "Keras"], "op `bucketize` compares"),
    ],
)
def test_an_export_refuses_by_name_what_it_cannot_compute(tmp_path, feature, back_ends, problem):
    derive = [{"name": "big", "expr": "power(rating, 1.5)"}]
    out = run(tmp_path, rows := log(1, 9), derive=derive, features=[feature | {"names": "f"}])

    assert from_transformer(out, rows) == from_shards(out)
    for name in back_ends:
        with pytest.raises(BadInput, match=problem):
            SERVING[name](out, rows)


def test_a_transformer_of_some_features_needs_only_their_columns(tmp_path):
    recipe = shop_recipe(tmp_path)
    recipe["features"] += [{"columns": ["user", "country"], "ops": "categorify", "pack": "ids"}]
    dataset = shardmill.load(run(tmp_path, log(1), **recipe))
    request = {"ts": 400_000, "user": "u2", "item": "i3", "price": 4, "country": "de"}
    whole = listed(dataset.transform(request))
    whole["user"] = [whole["ids"][0][0]]

    for features, columns in [
        (["spent", "user"], ["user"]),
        (["rate"], ["item"]),
        (["gap", "ids"], ["price", "item", "user", "country"]),
    ]:
        transformer = pickle.loads(pickle.dumps(dataset.transformer(features=features)))
        assert sorted(transformer.columns) == sorted(columns)
        found = transformer({name: request[name] for name in (*columns, "ts")})
        assert listed(found) == {name: whole[name] for name in features}
    with pytest.raises(BadInput, match="no feature 'rat'. Did you mean 'rate'"):
        dataset.transformer(features=["rat"])


def test_expressions_see_exploded_items_sessions_and_values_as_of_a_time(tmp_path):
    prices = [{"item": "a", "since": 0, "cost": 1}, {"item": "a", "since": 5000, "cost": 3}]
    prices.append({"item": "b", "since": 0, "cost": 7})
    rows = [
        {"ts": ts, "user": "ann", "item": items, "paid": paid}
        for ts, items, paid in [(10, "a b", "4 8"), (20, "a", "9"), (9000, "b a", "7 5")]
    ]
    join = {"path": write_csv(tmp_path / "p.csv", prices), "on": "item", "columns": "cost"}
    window = {"by": "user", "take": "sum", "where": {"expr": "session LIKE '%#1' AND margin > 1"}}
    out = run(
        tmp_path,
        rows,
        time={"column": "ts", "format": "unix"},
        explode=["item", "paid"],
        join=[join | {"as_of": "since"}],
        sessions={"by": "user", "gap": "30m"},
        derive=[{"name": "margin", "expr": "paid - cost"}],
        features=[
            {"columns": "margin"},
            {"expr": "session || item", "names": "visit", "ops": "text"},
            {"columns": "margin", "names": "early", "window": window},
        ],
    )

    assert from_shards(out) == {
        "margin": [3, 1, 8, 0, 2],
        "visit": ["ann#1a", "ann#1b", "ann#1a", "ann#2b", "ann#2a"],
        "early": [0, 0, 3, 11, 11],
    }
    request = {"ts": 9001, "user": "ann", "item": "a", "paid": 10}
    assert from_transformer(out, request) == {"margin": [7], "visit": ["ann#2a"], "early": [11]}


def test_a_group_lists_an_expressions_values_and_labels(tmp_path):
    rows = log(1, 30)
    out = run(
        tmp_path,
        rows,
        order="input",
        label={"name": "liked", "expr": "rating > 3"},
        group={"by": "user", "last": 30},
        features=[{"columns": "user", "ops": "text"}, {"expr": "rating - click", "names": "net"}],
    )
    expected = queried(f"""
        SELECT user, list(rating - click ORDER BY ts) AS net,
            list((rating > 3)::INT ORDER BY ts) AS liked
        FROM '{tmp_path}/in/log.csv' GROUP BY user ORDER BY max(ts)""")

    assert from_shards(out) == expected


def test_a_changed_side_table_does_not_leave_computed_labels_standing(tmp_path):
    recipe = {
        "join": items_join(tmp_path),
        "label": {"name": "dear", "expr": "coalesce(list_price, 0) > 9"},
        "features": [{"columns": "rating"}],
    }
    run(tmp_path, log(1, 30), "day1.csv", {"append": True}, **recipe)
    write_csv(tmp_path / "items.csv", [each | {"list_price": 10} for each in ITEMS[:5]])

    with pytest.raises(BadInput, match="new or changed labels"):
        run(tmp_path, log(2, 30), "day2.csv", {"append": True}, **recipe)


def test_a_saved_keras_model_keeps_its_expressions(tmp_path):
    rows = log(2, 20)
    features = [{"expr": "country IN ('de', 'fr') AND cheap IS TRUE", "names": "f"} | EXACT]
    derive = [{"name": "cheap", "expr": "price < list_price"}]
    out = run(tmp_path, rows, join=items_join(tmp_path), derive=derive, features=features)
    model = shardmill.load(out).keras_preprocessor()
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "saved", verbose=False)
    texts = {name: tf.constant([str(row[name]) for row in rows]) for name in model.input}

    saved = tf.saved_model.load(tmp_path / "saved")
    for serve in (keras.saving.load_model(tmp_path / "model.keras"), saved.serve):
        assert serve(texts)["f"].numpy().tolist() == from_shards(out)["f"]


def test_numbers_with_a_decimal_comma_are_read_and_compared_as_numbers(tmp_path):
    rows = [{"a": "3,5", "b": "3,50"}, {"a": "1.234", "b": "2"}, {"a": "2,0", "b": "2"}]
    features = [
        {"expr": "a = b", "names": "same"},
        {"expr": "CASE WHEN b > 0 THEN CAST(a AS DOUBLE) * 1.5 END", "names": "more"},
    ]
    reading = {"decimal": ",", "thousands": "."}
    out = run(tmp_path, rows, input=reading, features=features)

    for found in (from_shards(out), *(back_end(out, rows) for back_end in SERVING.values())):
        assert found == {"same": [1, 0, 1], "more": [5.25, 1851, 3]}
    with pytest.raises(BadInput, match="TRY_CAST does not know"):
        run(tmp_path, rows, input=reading, features=[{"expr": "TRY_CAST(a AS INT)", "names": "n"}])


def test_older_state_still_leaves_a_joined_column_as_its_shards_have_it(tmp_path):
    features = [{"columns": "brand", "ops": "text"}]
    out = run(tmp_path, log(1, 9), join=items_join(tmp_path), features=features)
    fitted = load_fitted(str(out), read_manifest(str(out)))
    state = json.loads(fitted.to_json())
    # Before version 4, this rule ran before the join, and so did nothing.
    state["recipe"]["derive"] = [{"column": "brand", "ops": ["lower"]}]

    for version, brand in ((3, "Acme"), (4, "acme")):
        content = json.dumps(state | {"format_version": version})
        stored = fitted_from_json("state.json", content, str(out), fitted.files, [])
        assert listed(Transformer(stored)({"item": "i0"})) == {"brand": [brand]}


def test_forget_reaches_what_is_derived_from_a_column_joined_on_the_key(tmp_path):
    people = [{"user": f"u{n}", "mail": f"Name{n}@Host", "age": 20 + n} for n in range(9)]
    out = run(
        tmp_path,
        log(9),
        join=[
            {
                "path": write_csv(tmp_path / "p.csv", people),
                "on": "user",
                "columns": ["mail", "age"],
            }
        ],
        derive=[{"name": "box", "expr": "lower(mail)"}, {"name": "left", "expr": "age - rating"}],
        features=[
            {"columns": ["user", "box", "left"], "ops": "categorify"},
            {"expr": "substring(box, 1, 5) || '!'", "names": "short", "ops": "count_encode"},
        ],
    )
    assert all(holds(out, text) for text in ("name3@host", "name3!"))

    run_forget(out, "user", ["u3"])

    assert not any(holds(out, text) for text in ("name3@host", "Name3@Host", "name3!"))
    assert holds(out, "name4@host")
