"""Every rule over time gives what plain loops give, however the rows are cut and ordered."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shardmill
from tests.engine.events import loops
from tests.engine.events.routes import ROUTES, taking
from tests.serverless import as_rows, rows_in, run_job

CLICKED = {"where": [{"column": "click", "one_of": [1]}]}
TAKES = ["count", "sum", "mean", "min", "max", "since_last"]
TIES = st.sampled_from(["hidden", "input_order"])
durations = st.none() | st.integers(1, 6).map("{}s".format)
look_backs = st.builds(
    lambda by, delay, where: {"by": by, "delay": delay, **where},
    st.sampled_from(["user", "item", ["user", "item"], "session"]),
    durations,
    st.sampled_from([{}, CLICKED]),
)
histories = st.builds(
    lambda rule, last, within: rule | {"last": last, "within": within},
    look_backs,
    st.integers(1, 4),
    durations,
)
windows = st.builds(lambda rule, over: rule | {"over": over}, look_backs, durations)
# Rows in a shard, and how events are aggregated.
cuts = st.tuples(st.sampled_from([4, 11, 100]), st.sampled_from(list(ROUTES)))


@contextmanager
def folder_with(route):
    with tempfile.TemporaryDirectory() as folder, taking(route):
        yield Path(folder)


def recipe_of(ties, *features, **rules):
    time = {"column": "time", "format": "unix", "ties": ties}
    features = [{"columns": "id", "type": "int64"}, *features]
    return {"time": time, "features": features, "output": {"format": "parquet"}, **rules}


def looking_back(ties, history, window):
    features = [
        {"columns": "item", "names": "items", "history": history, "ops": "text"},
        {"columns": "session", "ops": "text"},
        *(
            {
                "columns": "x",
                "names": take,
                "window": window | {"take": take},
                "ops": {"fill": -1},
                "type": "float64",
            }
            for take in TAKES
        ),
    ]
    return recipe_of(ties, *features, sessions={"by": "user", "gap": "2s"})


def by_loops(log, ties, history, window):
    log = loops.with_sessions(log, 2)
    return [
        {
            "id": row["id"],
            "items": loops.history(log, row, history, ties),
            "session": row["session"],
            **{
                take: pytest.approx(
                    loops.window(log, row, window | {"take": take}, ties), rel=1e-15
                )
                for take in TAKES
            },
        }
        for row in log
    ]


@settings(max_examples=60)
@given(loops.logs, TIES, histories, windows, cuts)
def test_histories_windows_and_sessions(log, ties, history, window, cut):
    with folder_with(cut[1]) as folder:
        recipe = looking_back(ties, history, window)
        run_job(
            loops.write_log(folder / "log.csv", log),
            folder / "out",
            recipe=recipe,
            rows_per_shard=cut[0],
        )

        assert rows_in(folder / "out") == by_loops(log, ties, history, window)


@settings(max_examples=20)
@given(loops.logs, loops.events, st.integers(0, 29), TIES, histories, windows)
def test_changing_a_later_row_changes_no_earlier_one(log, other, place, ties, history, window):
    old = log[place % len(log)]
    new = other | {"id": old["id"], "time": old["time"]}
    found = []
    with folder_with("one round") as folder:
        for name, rows in (("old", log), ("new", [new if row is old else row for row in log])):
            path = loops.write_log(folder / f"{name}.csv", rows)
            run_job(path, folder / name, recipe=looking_back(ties, history, window))
            found.append(rows_in(folder / name))

    for row, before, after in zip(log, *found, strict=True):
        is_hidden_tie = ties == "hidden" and row["time"] == old["time"] and row is not old
        if (row["time"], row["id"]) < (old["time"], old["id"]) or is_hidden_tie:
            assert before == after


@settings(max_examples=25)
@given(loops.logs, TIES, histories, windows, st.lists(st.integers(1, 29), max_size=3), cuts)
def test_appended_days_and_requests_go_on_from_the_stored_past(
    log, ties, history, window, ends, cut
):
    log = [row | {"id": number} for number, row in enumerate(loops.in_order(log))]
    ends = sorted({end for end in ends if end < len(log)} | {len(log)})
    expected = by_loops(log, ties, history, window)
    with folder_with(cut[1]) as folder:
        for start, end in zip([0, *ends], ends, strict=False):
            if start:
                dataset = shardmill.load(folder / "out")
                request = {name: log[end - 1][name] for name in ("id", "user", "item", "time")}
                served = dataset.transform(request, events=log[start : end - 1])
                assert as_rows(served) == [expected[end - 1]]
            day = loops.write_log(folder / f"day{start}.csv", log[start:end])
            recipe = looking_back(ties, history, window)
            summary = run_job(
                day, folder / "out", recipe=recipe, append=True, rows_per_shard=cut[0]
            )
            day.unlink()
            assert summary.notes == []

        assert rows_in(folder / "out") == expected


@settings(max_examples=40)
@given(
    loops.logs,
    TIES,
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 2),
    st.integers(1, 2),
    cuts,
)
def test_core_short_histories_and_last_rows(log, ties, users, items, at_least, test_rows, cut):
    rule, least = {"by": "user", "last": 3, "at_least": at_least}, {"user": users, "item": items}
    core = loops.core(log, least)
    kept = [row for row in core if len(loops.history(core, row, rule, ties)) >= at_least]
    assume(kept)
    splits = loops.last_splits(kept, 1, test_rows)
    feature = {"columns": "item", "names": "items", "history": rule, "ops": "text"}
    split = {"last": {"test": test_rows, "validation": 1}, "key": "user"}
    with folder_with(cut[1]) as folder:
        path, recipe = (
            loops.write_log(folder / "log.csv", log),
            recipe_of(ties, feature, core=least, split=split),
        )
        manifest = run_job(path, folder / "out", recipe=recipe, rows_per_shard=cut[0]).manifest

        assert manifest.rows + sum(manifest.dropped.values()) == len(log)
        assert manifest.details["splits"].keys() == set(splits.values())
        for name in manifest.details["splits"]:
            assert rows_in(folder / "out", name) == [
                {"id": row["id"], "items": loops.history(core, row, rule, ties)}
                for row in kept
                if splits[row["id"]] == name
            ]


@settings(max_examples=25)
@given(loops.logs, st.integers(1, 5), cuts)
def test_a_row_for_each_key_and_split(log, last, cut):
    assume(any(row["user"] for row in log))
    splits, ordered = loops.last_splits(log, 0, 1), loops.in_order(log)
    expected = {}
    for row in ordered:
        own = [each for each in ordered[: ordered.index(row) + 1] if each["user"] == row["user"]]
        lists = {name: [each[name] for each in own[-last:]] for name in ("id", "item", "click")}
        if row["user"]:
            expected.setdefault(splits[row["id"]], {})[row["user"]] = lists | {"user": row["user"]}
    rules = {"group": {"by": "user", "last": last}, "split": {"last": {"test": 1}, "key": "user"}}
    recipe = recipe_of(
        "hidden", {"columns": ["user", "item"], "ops": "text"}, label="click", **rules
    )
    with folder_with(cut[1]) as folder:
        run_job(
            loops.write_log(folder / "log.csv", log),
            folder / "out",
            recipe=recipe,
            rows_per_shard=cut[0],
        )

        for name, rows in expected.items():
            assert rows_in(folder / "out", name) == sorted(
                rows.values(), key=lambda row: row["id"][-1]
            )


@settings(max_examples=25)
@given(loops.logs, st.sampled_from(["uniform", "popularity"]), cuts)
def test_negatives_and_as_of_joins(log, draw, cut):
    prices = [("p", 3, 1), ("p", 7, 2), ("q", 0, 3), ("p", 7, 4), ("r", 12, 5), ("q", 5, 6)]

    def price(item, time):
        known = [
            (at, place) for place, (own, at, _) in enumerate(prices) if own == item and at <= time
        ]
        return prices[max(known)[1]][2] if known else 0

    assume(any(price(row["item"], row["time"]) for row in log))
    found = []
    for rows_per_shard, route in (cut, (100, "one round")):
        with folder_with(route) as folder:
            lines = ["item,since,price", *(",".join(map(str, row)) for row in prices)]
            (folder / "prices.csv").write_text("\n".join(lines))
            join = [
                {
                    "path": str(folder / "prices.csv"),
                    "on": "item",
                    "columns": "price",
                    "as_of": "since",
                }
            ]
            negatives = {
                "column": "item",
                "by": "user",
                "count": 2,
                "draw": draw,
                "item_columns": [],
            }
            features = {"columns": "item", "ops": "text"}, {"columns": "price"}
            recipe = recipe_of("hidden", *features, label="click", join=join, negatives=negatives)
            path = loops.write_log(folder / "log.csv", log)
            run_job(path, folder / "out", recipe=recipe, rows_per_shard=rows_per_shard)
            found.append(rows_in(folder / "out"))

    assert found[0] == found[1]
    assert all(row["price"] == price(row["item"], log[row["id"]]["time"]) for row in found[0])
    for row in log:
        own, *drawn = [each for each in found[0] if each["id"] == row["id"]]
        unmet = {r["item"] for r in log} - {r["item"] for r in log if r["user"] == row["user"]}
        assert (own["item"], own["click"]) == (row["item"], row["click"])
        assert len(drawn) == (min(2, len(unmet)) if row["click"] and row["user"] else 0)
        assert len({each["item"] for each in drawn}) == len(drawn)
        assert all(each["item"] in unmet and each["click"] == 0 for each in drawn)
