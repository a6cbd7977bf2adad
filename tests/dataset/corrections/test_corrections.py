"""Restated days, late rows and new features: what is written again, and what that needs."""

import json
import os
from itertools import pairwise
from uuid import uuid4

import pandas as pd
import pytest

import shardmill
from shardmill import BadInput, ShardmillError
from shardmill.stages.ctr import erasing
from tests.days import DAY, FEATURES, START, Days, day_rows
from tests.serverless import rows_in, run_forget, run_job, run_restate

SPENT = {"columns": "price", "names": "spent", "type": "float64"}
SPENT |= {"window": {"by": "user", "over": "2d", "take": "sum"}}
SEEN = {"columns": "n", "names": "seen", "type": "int64", "history": {"by": "user", "last": 2}}


def spent(days):
    """What the window should hold in each row, to the cent."""
    rows = days.raw.values()
    return {
        row["n"]: round(
            sum(
                other["price"]
                for other in rows
                if other["user"] == row["user"] and 0 < row["time"] - other["time"] <= 2 * DAY
            ),
            2,
        )
        for row in rows
    }


def column(days, name):
    return {n: round(row[name], 2) for n, row in days.rows().items()}


def inodes(days):
    return {path.name: path.stat().st_ino for path in days.out.glob("*.tfrecord")}


def mended(days, day, **changes):
    """Write a day again with other prices, and without its first row."""
    del days.raw[1000 * day]
    rows = day_rows(day, 50, **{"price": lambda row: row["price"] + 1} | changes)
    return days.write(day, rows[1:])


def logged(tmp_path, count, *features, **recipe):
    days = Days(tmp_path, features=[*FEATURES, *features], **recipe)
    for day in range(1, count + 1):
        days.write(day, day_rows(day, 50))
    days.run(grow=True)
    return days


def test_a_restated_day_needs_only_the_days_that_it_reaches_and_that_those_see(tmp_path):
    days = logged(tmp_path, 14, SPENT)
    before = inodes(days)
    for day in (1, 2, *range(8, 14)):
        (days.inputs / f"day{day:02}.csv").unlink()
    mended(days, 5)

    with pytest.raises(BadInput, match=r"day05.csv has changed.*--restate"):
        days.run()
    days.run(restate="day05.csv")

    assert column(days, "spent") == spent(days)
    changed = sorted(name for name, inode in inodes(days).items() if before[name] != inode)
    assert changed == [f"day{day:02}_01.tfrecord" for day in (5, 6, 7)]
    assert days.load(since=1).rows == 49
    assert "Nothing new" in days.run(restate="day05.csv").notes[0]


def test_a_correction_that_needs_a_deleted_input_names_it_and_changes_nothing(tmp_path):
    days = logged(tmp_path, 12, SPENT)
    (days.inputs / "day04.csv").unlink()
    mended(days, 5)

    with pytest.raises(BadInput, match=r"day04.csv is gone or has changed, and is needed"):
        days.run(restate="day05.csv")

    assert (days.load().publication, days.load().rows) == (1, 600)


def test_a_day_can_be_restated_from_another_folder_and_its_old_file_stays_out(tmp_path):
    days = logged(tmp_path, 5, SPENT)
    old = (days.inputs / "day03.csv").read_text()
    (tmp_path / "fixed").mkdir()
    fixed = mended(days, 3).rename(tmp_path / "fixed/day03.csv")
    (days.inputs / "day03.csv").write_text(old)

    run_restate(days.out, [str(fixed)])
    days.write(6, day_rows(6, 50))
    days.run(grow=True)

    assert column(days, "spent") == spent(days)


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("day09.csv", "day01.csv", "No published input is named day09.csv"),
        ("day02.csv", "day01.csv", "day02.csv has the rows of .*day01.csv"),
        ("day02.csv", None, "no new content to restate"),
    ],
)
def test_a_restatement_that_cannot_be_meant_is_refused(tmp_path, name, content, complaint):
    days = logged(tmp_path, 2)
    (days.inputs / name).unlink(missing_ok=True)
    if content:
        (days.inputs / name).write_text((days.inputs / content).read_text())

    with pytest.raises(BadInput, match=complaint):
        days.run(restate=name)


def test_a_restated_day_is_checked_as_a_new_one_is(tmp_path):
    days = logged(tmp_path, 4)
    mended(days, 2, price=lambda row: 1000 * row["price"])

    with pytest.raises(ShardmillError, match=r"day02.csv, column price: .* times larger"):
        days.run(restate="day02.csv")


def test_later_rows_stay_in_their_splits_when_a_day_loses_or_gains_rows(tmp_path):
    days = logged(tmp_path, 4, SPENT, split={"fractions": {"train": 0.5, "test": 0.5}})
    later = {row["n"] for row in rows_in(days.out, "test") if row["n"] >= 3000}

    days.write(2, day_rows(2, 80))
    days.run(restate="day02.csv", grow=True)

    assert {row["n"] for row in rows_in(days.out, "test") if row["n"] >= 3000} == later
    assert column(days, "spent") == spent(days)


def test_without_times_a_restated_day_reaches_all_after_it(tmp_path):
    days = logged(tmp_path, 3, SEEN, time=None, order="input")
    mended(days, 2)
    days.run(restate="day02.csv")
    days.write(4, day_rows(4, 50))
    days.run(grow=True)

    for n, row in days.rows().items():
        own = [m for m in sorted(days.raw) if m < n and days.raw[m]["user"] == days.raw[n]["user"]]
        assert row["seen"] == own[-2:]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl"])
@pytest.mark.parametrize("first_days", [[[1], [2], [3], [4], [5]], [[1, 2, 3, 4, 5]]], ids=str)
def test_rows_within_the_lateness_need_no_old_input(tmp_path, suffix, first_days):
    days = Days(tmp_path, features=[*FEATURES, SPENT, SEEN])
    for own in first_days:
        rows = [row for day in own for row in day_rows(day, 50)]
        days.raw |= {row["n"]: row for row in rows}
        frame, path = pd.DataFrame(rows), days.inputs / f"old{own[0]}.{suffix}"
        save = {"csv": frame.to_csv, "parquet": frame.to_parquet, "jsonl": frame.to_json}[suffix]
        save(
            path, index=False, **({"lines": True, "orient": "records"} if suffix == "jsonl" else {})
        )
        days.run(grow=True)
        path.unlink()

    days.write(9, [day_rows(4, 50)[20] | {"n": 9000, "time": START + 4 * DAY + 7}])
    days.run()

    assert column(days, "spent") == spent(days)
    assert days.rows()[4020]["seen"] == [3045, 9000]


def test_a_lateness_of_0_keeps_no_copy_of_any_row(tmp_path):
    days = logged(tmp_path, 3, SPENT, time={"column": "time", "format": "unix", "lateness": 0})

    assert not list(days.out.glob("days/rows/*"))
    assert column(days, "spent") == spent(days)


def test_a_day_that_repeats_the_end_of_the_last_one_is_held(tmp_path):
    days = logged(tmp_path, 3, SPENT)
    days.write(4, [*day_rows(3, 50)[-10:], *day_rows(4, 50)])

    with pytest.raises(ShardmillError, match=r"day04.csv: it repeats some rows of .*day03.csv"):
        days.run(grow=True)


def test_appends_share_the_stored_past_and_fold_it_now_and_then(tmp_path):
    days = logged(tmp_path, 3, SPENT, SEEN)
    pasts = []
    for day in range(4, 12):
        days.write(day, day_rows(day, 50))
        files = days.run(grow=True).manifest.files
        pasts.append({(f.name, f.checksum): f.rows for f in files if "/past/" in f.name})

    window = [{key: rows for key, rows in past.items() if "spent" in key[0]} for past in pasts]
    assert [len(now.keys() - was.keys()) for was, now in pairwise(window)] == [1] * 7
    assert max(sum(past.values()) for past in pasts) <= 12 * 50
    assert column(days, "spent") == spent(days)
    request = {"n": 0, "user": "user03x", "item": "a", "price": 1, "time": START + 12 * DAY}
    assert days.load().transform(request)["seen"][0].tolist() == [11_003, 11_028]


@pytest.mark.parametrize("rules", [{}, {"split": {"fractions": {"train": 0.5, "test": 0.5}}}])
@pytest.mark.parametrize("output", ["tfrecord", "npy"])
def test_a_new_feature_is_computed_for_every_kept_day(tmp_path, rules, output):
    days = logged(tmp_path, 4, SPENT, output={"format": output}, **rules)
    before = days.rows()
    days.write(5, day_rows(5, 50, size=lambda row: row["n"] % 7 + 1))
    cents = {"expr": "round(price * 100)", "names": "cents"}
    size = {"columns": "size", "ops": {"fill": -1}}

    days.recipe["features"] = [cents, *days.recipe["features"], size]
    days.run(grow=True)

    for n, row in days.rows().items():
        raw = days.raw[n]
        assert (row.pop("cents"), row.pop("size")) == (
            round(raw["price"] * 100),
            raw.get("size", -1),
        )
        # A test row's item may have been unseen, and have an id by now.
        assert row == before.get(n, row) | ({"item": row["item"]} if rules else {})


def test_a_new_feature_of_a_column_that_no_input_has_is_refused(tmp_path):
    days = logged(tmp_path, 2)
    days.recipe["features"] = [*FEATURES, {"columns": "prize"}]

    with pytest.raises(BadInput, match=r"No input has the column 'prize'.*price"):
        days.run()


def test_a_new_feature_can_be_left_out_of_days_whose_inputs_are_gone(tmp_path):
    days = logged(tmp_path, 2)
    (days.inputs / "day01.csv").unlink()
    days.write(3, day_rows(3, 50))
    days.recipe["features"] = [*FEATURES, {"columns": "price", "names": "raw", "type": "float64"}]

    with pytest.raises(BadInput, match=r"day01.csv is gone.*--accept raw"):
        days.run(grow=True)
    days.run(grow=True, accept="raw")

    assert column(days, "raw") == {n: r["price"] * (n >= 3000) for n, r in days.raw.items()}


def test_a_new_target_encoding_leaves_out_each_rows_own_label_as_a_fresh_fit_does(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, grow=True)
    days.recipe["features"] = [
        *FEATURES,
        {"columns": "user", "names": "te", "ops": "target_encode"},
    ]

    days.run()
    run_job(days.inputs, tmp_path / "fresh", recipe=days.recipe)

    assert [r["te"] for r in rows_in(days.out)] == [r["te"] for r in rows_in(tmp_path / "fresh")]
    days.write(2, day_rows(2)[1:])
    with pytest.raises(BadInput, match="some would see their own"):
        days.run(restate="day02.csv")


def test_a_side_table_is_read_as_it_was_when_a_day_was_added(tmp_path):
    table = tmp_path / "users.csv"
    join = [{"path": str(table), "on": "user", "columns": "level"}]
    by_level = {"columns": "level", "names": "levels", "window": SPENT["window"]}
    days = Days(tmp_path, join=join, features=[*FEATURES, {"columns": "level"}, by_level])
    for day in (1, 2, 3):
        table.write_text("user,level\n" + "".join(f"user{at:02}x,{day}\n" for at in range(25)))
        days.write(day, day_rows(day, 50))
        days.run(grow=True)
    before = days.rows()

    days.write(1, day_rows(1, 50, price=lambda row: row["price"] + 1))
    days.run(restate="day01.csv")
    run_forget(days.out, "user", ["user07x"])

    assert column(days, "level") == {n: n // 1000 for n in days.rows()}
    assert column(days, "levels") == {n: before[n]["levels"] for n in days.rows()}
    assert not [p for p in days.out.rglob("*") if p.is_file() and b"user07x" in p.read_bytes()]


def test_a_late_row_of_a_table_with_as_of_reaches_the_rows_after_it_until_it_expires(tmp_path):
    table = tmp_path / "offers.csv"
    table.write_text(f"user,since,offer\nuser00x,{START},1\n")
    join = [
        {"path": str(table), "on": "user", "columns": "offer", "as_of": "since", "within": "2d"}
    ]
    days = logged(tmp_path, 5, {"columns": "offer", "ops": {"fill": -1}}, join=join)
    before = inodes(days)

    table.write_text(f"{table.read_text()}user00x,{START + 3 * DAY + 1},2\n")
    days.run()

    offers = {n: offer for n, offer in column(days, "offer").items() if offer > 0}
    assert offers == {1000: 1, 1025: 1, 2000: 1, 3025: 2, 4000: 2, 4025: 2, 5000: 2}
    assert [name for name, own in inodes(days).items() if own == before[name]] != list(before)
    assert inodes(days)["day02_01.tfrecord"] == before["day02_01.tfrecord"]


def test_a_damaged_shard_with_windows_is_written_again_in_the_same_publication(tmp_path):
    days = logged(tmp_path, 6, SPENT, SEEN)
    fingerprint = days.load().fingerprint
    (days.out / "day03_01.tfrecord").unlink()

    days.run()

    assert (days.load().publication, days.load().fingerprint) == (1, fingerprint)
    assert column(days, "spent") == spent(days)


def test_exploded_rows_come_back_from_their_copies(tmp_path):
    count = {"columns": "items", "names": "count", "window": {"by": "items", "take": "count"}}
    recipe = {"time": {"column": "time", "format": "unix"}, "explode": "items", "features": [count]}
    (logs := tmp_path / "logs").mkdir()
    for name, time, items in (("a", 100, ["x", "y"]), ("b", 300, ["x", "y"]), ("c", 200, ["y"])):
        (logs / f"{name}.jsonl").write_text(json.dumps({"time": time, "items": items}) + "\n")
        run_job(logs, tmp_path / "out", recipe=recipe, append=True)
        (logs / f"{name}.jsonl").unlink()

    assert shardmill.load(tmp_path / "out").to_pandas()["count"].tolist() == [0, 0, 1, 2, 1]


def test_a_day_whose_rows_are_all_filtered_out_changes_no_row(tmp_path):
    rules = {"filter": [{"expr": "n < 3000"}], "sessions": {"by": "user", "gap": "1h"}}
    days = logged(tmp_path, 2, SPENT, SEEN, {"columns": "session", "ops": "categorify"}, **rules)
    before = days.rows()

    days.write(3, day_rows(3, 50))

    assert days.run(accept="day03.csv").manifest.dropped == {"filtered": 50}
    assert days.rows() == before


def test_a_copy_of_rows_may_gain_a_link_while_it_is_read(tmp_path, monkeypatch):
    days, real = logged(tmp_path, 3, SPENT), erasing.copied_shard

    def linked(root, file, *args):
        shard = real(root, file, *args)
        os.link(shard.file.uri, tmp_path / uuid4().hex)
        return shard

    monkeypatch.setattr(erasing, "copied_shard", linked)

    assert run_forget(days.out, "user", ["user07x"]).rows == 144
