"""Features over time on real and generated logs, against other tools' results."""

import hashlib
import subprocess
import sys
from collections import Counter

import pandas as pd
import pytest

import shardmill
from shardmill import BadInput, Recipe
from tests.serverless import as_rows, rows_in, run_job

RECBOLE = {
    "train": (96_458, "c7f58fb9ba229bbc0291f67acf1375bc33bb9863e98e8157e1694b007b427406"),
    "validation": (943, "28ead0cf7380ace10f99ff917d09dba0406b25b22e864b77e7432fd34e271f53"),
    "test": (943, "803bb3f97cab13124dd1d9b22252c51c08056acc0da6551fc30719d25cd5e9d2"),
}
TIME = {"column": "time", "format": "unix"}
ITEMS = {"columns": "item", "names": "items", "history": {"by": "user", "last": 3}, "ops": "text"}


def log_of(path, *rows):
    path.write_text("".join(f"{line}\n" for line in ("user,item,time,click", *rows)))
    return path


@pytest.fixture(scope="module")
def month(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("month")
    subprocess.run([sys.executable, shared / "tools/make_events.py", folder, "15000"], check=True)
    return folder


def test_leave_last_out_gives_recboles_rows(ctr, shared, tmp_path):
    summary = ctr(
        shared / "data/ml-100k/ml-100k.inter", recipe=shared / "events/leave-last-out.yaml"
    )

    for split, expected in RECBOLE.items():
        rows = rows_in(tmp_path / "out", split)
        lines = sorted(f"{r['user_id']}\t{r['item_id']}\t{' '.join(r['history'])}\n" for r in rows)
        assert (len(lines), hashlib.sha256("".join(lines).encode()).hexdigest()) == expected
    assert summary.manifest.dropped == {
        "outside the core of item_id": 713,
        "with too short a history": 943,
    }
    report = (tmp_path / "out/report.html").read_text()
    assert all(
        title in report for title in ("Dropped by core", "Heaviest keys", "history: rows by length")
    )
    assert (
        ctr(shared / "data/ml-100k/ml-100k.inter", recipe=shared / "events/leave-last-out.yaml").ran
        == []
    )


def test_click_features_equal_a_plain_pass_over_the_log(month, shared, tmp_path):
    run_job(month, tmp_path / "out", recipe=shared / "events/click-features.yaml", workers=2)

    log = pd.concat(map(pd.read_csv, sorted(month.iterdir()))).to_dict("records")
    users, items, by_user, by_item, expected = {}, {}, {}, {}, []
    for row in log:
        own = [each for each in by_user.get(row["user"], []) if each["time"] < row["time"]]
        day = [
            e["click"]
            for e in by_item.get(row["item"], [])
            if 0 < row["time"] - e["time"] <= 86_400
        ]
        expected.append(
            {
                "click": row["click"],
                "user": users.setdefault(row["user"], len(users)),
                "item": items.setdefault(row["item"], len(items)),
                "history": [items[each["item"]] for each in own[-20:]],
                "rows_7d": sum(row["time"] - each["time"] <= 7 * 86_400 for each in own),
                "rate_1d": pytest.approx(sum(day) / max(len(day), 1), rel=1e-7),
            }
        )
        by_user.setdefault(row["user"], []).append(row)
        by_item.setdefault(row["item"], []).append(row)
    assert rows_in(tmp_path / "out") == expected


@pytest.mark.long
def test_thirty_appended_days_equal_one_full_run(month, shared, tmp_path):
    recipe = shared / "events/click-features.yaml"
    run_job(month, tmp_path / "full", recipe=recipe)

    for day in sorted(month.iterdir()):
        summary = run_job(day, tmp_path / "daily", recipe=recipe, append=True, spare_share=10)

    # Appended tokens get ids after the reserved two, so the numbers differ but not the tokens.
    def spelt(out):
        tokens = {
            name: pd.read_parquet(out / f"fitted/{file}.parquet").set_index("id")["token"].to_dict()
            for name, file in (("user", "user"), ("item", "shared.item"))
        }
        return [
            row
            | {name: tokens[name][row[name]] for name in tokens}
            | {"history": [tokens["item"][i] for i in row["history"]]}
            for row in rows_in(out)
        ]

    assert spelt(tmp_path / "daily") == spelt(tmp_path / "full")
    assert not [name for name in summary.ran if "day_" in name and "day_30" not in name]


def test_late_rows_reach_the_published_rows_after_them(tmp_path):
    recipe, out = {"time": TIME, "features": [ITEMS]}, tmp_path / "out"
    run_job(log_of(tmp_path / "day1.csv", "u,a,10,0", "u,c,30,0"), out, recipe=recipe, append=True)

    run_job(log_of(tmp_path / "day2.csv", "u,b,20,0", "u,d,40,0"), out, recipe=recipe, append=True)

    assert [row["items"] for row in rows_in(out)] == [[], ["a", "b"], ["a"], ["a", "b", "c"]]


def test_later_data_and_requests_go_on_from_the_fitted_past(tmp_path):
    recipe = {"time": TIME, "features": [ITEMS]}
    run_job(log_of(tmp_path / "train.csv", "u,a,10,0", "u,b,30,0"), tmp_path / "fit", recipe=recipe)
    run_job(
        log_of(tmp_path / "test.csv", "u,c,40,0", "v,c,40,0"),
        tmp_path / "out",
        fitted=tmp_path / "fit",
    )
    dataset = shardmill.load(tmp_path / "fit")

    assert [row["items"] for row in rows_in(tmp_path / "out")] == [["a", "b"], []]
    assert as_rows(dataset.transform({"user": ["u", "v", None]})) == [
        {"items": ["a", "b"]},
        *[{"items": []}] * 2,
    ]
    newer = [{"user": "u", "item": item, "time": 50} for item in "cd"]
    assert as_rows(dataset.transform({"user": "u"}, events=newer)) == [{"items": ["b", "c", "d"]}]
    with pytest.raises(BadInput, match="before the dataset's last event"):
        dataset.transform({"user": "u", "time": 20})
    with pytest.raises(BadInput, match="Keras layers keep no past, which the history items needs"):
        dataset.keras_preprocessor()


@pytest.mark.parametrize(
    ("time_format", "times"),
    [
        ("unix", ["1700000000.000000002", "1700000000.000000001", "1700000000"]),
        ("unix_ms", ["1700000000000.002", "1700000000000.001", "1700000000000"]),
        (
            "iso",
            [
                "2026-01-01T10:00:00.000000002Z",
                "2026-01-01 12:00:00.000000001+02:00",
                "1 Jan 2026 10:00",
            ],
        ),
    ],
)
def test_times_are_ordered_exactly(tmp_path, time_format, times):
    log = log_of(
        tmp_path / "log.csv",
        *(f"u,{item},{time},0" for item, time in zip("cba", times, strict=True)),
    )

    run_job(
        log, tmp_path / "out", recipe={"time": TIME | {"format": time_format}, "features": [ITEMS]}
    )

    assert [row["items"] for row in rows_in(tmp_path / "out")] == [["a", "b"], ["a"], []]


def test_the_input_orders_the_rows_if_the_recipe_says_so(tmp_path):
    recipe, out = {"order": "input", "features": [ITEMS]}, tmp_path / "out"
    for name, rows in (("1", ["u,a,9,0", "u,b,1,0"]), ("2", ["u,c,5,0"])):
        run_job(log_of(tmp_path / f"{name}.csv", *rows), out, recipe=recipe, append=True)

    assert [row["items"] for row in rows_in(out)] == [[], ["a"], ["a", "b"]]


def test_a_row_with_no_time_is_bad_and_joins_no_past(tmp_path):
    log, recipe = (
        log_of(tmp_path / "log.csv", "u,a,1,0", "u,b,,0", "u,c,3,0"),
        {"time": TIME, "features": [ITEMS]},
    )

    with pytest.raises(BadInput, match="line 3, column time: expected a time"):
        run_job(log, tmp_path / "out", recipe=recipe)
    summary = run_job(log, tmp_path / "out", recipe=recipe, on_bad_row="skip")
    assert summary.manifest.dropped == {"bad": 1}
    assert [row["items"] for row in rows_in(tmp_path / "out")] == [[], ["a"]]


def test_a_vocabulary_counts_each_training_event_once(tmp_path):
    rows = ["u,a,1,0", "u,b,2,0", "u,b,3,1", "u,c,4,1", "u,d,5,1"]
    ops = {"categorify": {"shared": "item", "layout": ["padding", "tokens", "unseen"]}}
    history = {
        "history": {"by": "user", "last": 9, "at_least": 1},
        "ops": ops,
        "pad_to": 3,
        "pad_at": "start",
    }
    recipe = {
        "label": "click",
        "time": TIME,
        "split": {"last": {"validation": 1, "test": 1}, "key": "user"},
        "downsample": {"keep_negatives": 1e-9},
        "features": [{"columns": "item", "ops": ops}, ITEMS | history],
    }

    run_job(log_of(tmp_path / "log.csv", *rows), tmp_path / "out", recipe=recipe)

    vocabulary = pd.read_parquet(tmp_path / "out/fitted/shared.item.parquet")
    assert vocabulary.to_dict("list") == {"token": ["a", "b"], "id": [1, 2], "count": [1, 2]}
    found = [
        row["items"]
        for split in ("train", "validation", "test")
        for row in rows_in(tmp_path / "out", split)
    ]
    assert found == [[0, 1, 2], [1, 2, 2], [2, 2, 3]]
    assert {
        "name": "items",
        "type": "int64",
        "shape": [3],
        "padding": 0,
        "pad_at": "start",
    } in shardmill.load(tmp_path / "out").schema


def test_an_op_is_fitted_on_a_window(tmp_path):
    log = log_of(tmp_path / "log.csv", *(f"u,a,{time},1" for time in range(5)))
    feature = {"columns": "click", "window": {"by": "user", "take": "sum"}, "ops": "min_max"}

    run_job(log, tmp_path / "out", recipe={"time": TIME, "features": [feature]})

    assert [row["click"] for row in rows_in(tmp_path / "out")] == [0, 0.25, 0.5, 0.75, 1]
    assert as_rows(shardmill.load(tmp_path / "out").transform({"user": "u"})) == [{"click": 1.25}]


def test_negatives_are_drawn_by_popularity_and_get_a_label(tmp_path):
    others = [f"v{n},{item},{n},1" for n, item in enumerate("b" * 6 + "c" * 2)]
    negatives = {"column": "item", "by": "user", "draw": "popularity"}
    recipe = {"negatives": negatives, "features": [{"columns": ["user", "item"], "ops": "text"}]}

    run_job(
        log_of(tmp_path / "log.csv", *["u,a,0,1"] * 1000, *others), tmp_path / "out", recipe=recipe
    )

    drawn = Counter(
        (row["item"], row["label"]) for row in rows_in(tmp_path / "out") if row["user"] == "u"
    )
    assert drawn.keys() == {("a", 1), ("b", 0), ("c", 0)}
    assert 700 < drawn["b", 0] < 800


@pytest.mark.parametrize(
    ("rules", "options", "message"),
    [
        (
            {"core": {"user": 1}},
            {"append": True},
            "Under `core`, a new day would change earlier rows",
        ),
        (
            {"negatives": {"column": "user", "by": "item"}},
            {},
            "draws other values of user after histories",
        ),
        ({"features": [ITEMS, {"columns": "items", "names": "x"}]}, {}, "items is a history"),
    ],
)
def test_what_would_be_wrong_is_refused(tmp_path, rules, options, message):
    with pytest.raises(BadInput, match=message):
        run_job(
            log_of(tmp_path / "log.csv", "u,a,1,0"),
            tmp_path / "out",
            recipe={"features": [ITEMS]} | rules,
            **options,
        )


@pytest.mark.parametrize(
    ("feature", "message"),
    [
        (ITEMS | {"ops": "target_encode"}, "would leak labels"),
        (
            {"columns": "x", "window": {"by": "u", "take": "sum", "over": "1d"}},
            "needs the recipe's `time`",
        ),
        ({"columns": "x", "window": {"by": "u", "take": "sum", "over": 7}}, "such as 7d"),
    ],
)
def test_mistakes_in_a_look_back_are_named(feature, message):
    with pytest.raises(ValueError, match=message):
        Recipe(label="click", features=[feature])
