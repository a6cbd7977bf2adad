"""Earlier publications: reading, comparing and going back to them, and readers that are open."""

import json
import shutil

import pytest

import shardmill
from shardmill import BadInput
from shardmill.cli.main import run
from shardmill.core.manifest import read_manifest, verify
from tests.days import FEATURES, Days, day_rows
from tests.serverless import rows_in, run_and_kill, run_forget, run_job, run_rollback

RAW = {"columns": "price", "names": "raw", "type": "float64"}


def numbers(batches):
    return [int(n) for batch in batches for n in batch["n"]]


def prices(batches):
    return {
        int(n): raw for batch in batches for n, raw in zip(batch["n"], batch["raw"], strict=True)
    }


def restate(days, day):
    days.write(day, price=lambda row: row["price"] + 1)
    return days.run(restate=f"day{day:02}.csv")


def command(capsys, *args):
    assert run([*map(str, args), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert run([*map(str, args)]) == 0
    return result, capsys.readouterr().out


def test_the_last_seven_publications_stay_readable_and_share_their_files(tmp_path):
    days = Days(tmp_path)
    days.add(*range(1, 10), keep=2, grow=True)

    for number in range(3, 10):
        found = {n // 1000 for n in numbers(days.load(publication=number).batches())}
        assert found == {number - 1, number}
    with pytest.raises(BadInput, match="no publication 2. It keeps 3, 4, 5, 6, 7, 8, 9"):
        days.load(publication=2)
    assert sorted(p.name for p in days.out.glob("*.tfrecord")) == [
        "day08_01.tfrecord",
        "day09_01.tfrecord",
    ]
    assert len(list(days.out.rglob("*.tfrecord"))) == 8

    days.run(keep=2, keep_publications=1)
    assert len(list(days.out.rglob("*.tfrecord"))) == 2


def test_log_and_diff_say_what_happened(tmp_path, capsys):
    days = Days(tmp_path, features=[*FEATURES, RAW])
    days.add(1, 2, grow=True)
    days.write(1, price=lambda row: row["price"] + 0.001 * (row["n"] < 1003))
    days.run(restate="day01.csv")
    days.write(2, day_rows(2)[5:])
    days.recipe["features"] = [
        *FEATURES,
        RAW,
        {"columns": "user", "names": "h", "ops": {"hash": 9}},
    ]
    days.run(restate="day02.csv")
    run_rollback(days.out, 2)

    log, text = command(capsys, "log", days.out)
    entries = log["publications"]
    assert [each["cause"] for each in entries] == [
        "rollback",
        "correction",
        "correction",
        "append",
        "full run",
    ]
    assert [each["parent"] for each in entries] == [2, 3, 2, 1, None]
    assert entries[2]["changes"] == ["restated day01.csv", "wrote 1 shard again"]
    assert entries[0]["fingerprint"] == entries[3]["fingerprint"] == days.load().fingerprint
    assert len({each["fingerprint"] for each in entries}) == 4
    assert "went back to 2" in text

    grown, text = command(capsys, "diff", days.out, 1, 2)
    assert (grown["rows"]["added"], grown["ids"]["item"]["new"]) == (200, 4)
    assert "Rows: 200 added." in text
    mended = command(capsys, "diff", days.out, 2, 3)[0]
    assert (mended["rows"]["changed"], mended["features"]["changed"]["raw"]) == (3, 3)
    assert mended["inputs"]["changed"] == [str(days.inputs / "day01.csv")]
    shorter = command(capsys, "diff", days.out, 3, 4)[0]
    assert shorter["rows"] == {"added": 0, "removed": 5, "changed": 0, "moved": 0}
    assert shorter["features"]["added"] == ["h"]


def test_a_rollback_moves_no_id_and_keeps_what_it_undid_out_until_that_changes(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, grow=True)
    ids, served = days.ids("item"), days.load().transformer()

    run_rollback(days.out, 1)

    assert (days.days_kept(), days.load().publication) == ([1], 4)
    assert served.refresh()
    assert "Nothing new" in days.run().notes[0]
    days.write(3, price=lambda row: row["price"] + 1)
    days.add(4, grow=True)
    assert days.days_kept() == [1, 3, 4]
    now = days.ids("item")
    assert all(now[token] == own for token, own in ids.items() if token in now)
    assert len({min(own) for own in (ids | now).values()}) == len(ids | now)
    days.run(accept="day02.csv")
    assert days.days_kept() == [1, 2, 3, 4]


def test_a_day_that_comes_back_does_not_take_an_id_from_the_token_that_has_it_now(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, 4, 5, keep=1, reuse_ids=True, grow=True, spare_share=0)
    assert len(days.load().id_changes(1)["item"].reused)

    run_rollback(days.out, 1)

    rows = days.rows()
    tokens = days.load().tokens("item", [row["item"] for row in rows.values()]).tolist()
    assert None in tokens
    assert all(token in (None, days.raw[n]["item"]) for n, token in zip(rows, tokens, strict=True))


def test_a_run_that_forgot_to_append_can_be_undone(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, grow=True)
    before = days.rows()
    replaced = run_job(days.write(3), days.out, recipe=days.recipe)
    assert "kept as publication 2" in replaced.notes[0]

    run_rollback(days.out, 2)

    assert days.rows() == before
    days.run(grow=True, accept="day03.csv")
    assert days.days_kept() == [1, 2, 3]


def test_forget_reaches_every_publication_and_no_rollback_brings_a_key_back(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, 3, keep=1, grow=True)

    run_forget(days.out, "user", ["user07x"])
    run_rollback(days.out, 1)

    assert [days.load(publication=number).rows for number in range(1, 6)] == [192] * 5
    assert not [p for p in days.out.rglob("*") if p.is_file() and b"user07x" in p.read_bytes()]
    days.add(4, grow=True)
    assert days.load().rows == 2 * 192


@pytest.mark.parametrize("output", ["tfrecord", "parquet", "npy"])
@pytest.mark.parametrize("change", ["restate", "rollback"])
def test_a_loader_that_is_open_finishes_its_epoch(tmp_path, output, change):
    days = Days(tmp_path, features=[*FEATURES, RAW], output={"format": output})
    days.add(1, 2, 3, grow=True, rows_per_shard=10)
    restate(days, 2)
    expected = {n: row["price"] for n, row in days.raw.items()}
    dataset = days.load()
    begun, not_begun = iter(dataset.loader(batch_size=10)), dataset.loader(shuffle=True)
    first = next(begun)

    restate(days, 3) if change == "restate" else run_rollback(days.out, 2)

    assert prices([first, *begun]) == prices(not_begun) == expected
    assert dataset.to_pandas()["raw"].tolist() == list(expected.values())
    assert prices(days.load().batches()) != expected


def test_a_block_is_read_again_if_its_file_is_replaced_between_check_and_read(
    tmp_path, monkeypatch
):
    from shardmill.plugins.formats import parquet

    days = Days(tmp_path, features=[*FEATURES, RAW], output={"format": "parquet"})
    days.add(1)
    expected, batches = {n: row["price"] for n, row in days.raw.items()}, days.load().batches()
    real = parquet.open_parquet

    def restate_first(*args, **settings):
        monkeypatch.undo()
        restate(days, 1)
        return real(*args, **settings)

    monkeypatch.setattr(parquet, "open_parquet", restate_first)

    assert prices(batches) == expected
    assert days.load().publication == 2


def test_a_saved_state_resumes_on_its_own_publication(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, keep=2, grow=True)
    loader = days.load().loader(batch_size=64, shuffle=True, seed=3)
    whole, batches = numbers(loader), iter(loader)
    taken = numbers([next(batches), next(batches)])
    state = json.loads(json.dumps(loader.state_dict()))

    days.add(3, 4, keep=2, grow=True)
    resumed = days.load().loader(batch_size=50, shuffle=True, seed=3)
    resumed.load_state_dict(state)

    assert taken + numbers(resumed) == whole
    days.run(keep=2, keep_publications=1)
    with pytest.raises(BadInput, match="saved on other shards"):
        days.load().loader(shuffle=True, seed=3).load_state_dict(state)


@pytest.mark.parametrize("change", ["restate", "rollback"])
def test_a_kill_at_any_point_leaves_the_old_publication_or_the_new(tmp_path, change):
    days = Days(tmp_path, features=[*FEATURES, RAW])
    days.add(1, 2, grow=True)
    restate(days, 1)
    days.write(2, price=lambda row: row["price"] + 1)
    start = shutil.copytree(days.out, tmp_path / "start")
    job, given = run_rollback, {"out": days.out, "to": 1}
    if change == "restate":
        job, given = run_job, {"inputs": days.inputs, "out": days.out, "recipe": days.recipe}
        given |= {"append": True, "restate": "day02.csv"}
    old = rows_in(days.out)
    job(**given)
    new, found = rows_in(days.out), []

    for changes in range(1, 1000, 11):
        shutil.rmtree(days.out)
        shutil.copytree(start, days.out)
        if not run_and_kill(changes, job, **given):
            break
        found.append([old, new].index(rows_in(days.out)))
        assert not [f for f in read_manifest(str(days.out)).files if verify(f, str(days.out))]
        job(**given)
        assert rows_in(days.out) == new
        assert prices(shardmill.load(days.out, publication=3).batches()) == {
            r["n"]: r["raw"] for r in old
        }

    assert set(found) == {0, 1}


def test_a_rollback_to_the_oldest_publication_can_be_run_again(tmp_path):
    days = Days(tmp_path)
    days.add(1, 2, keep_publications=2)
    run_rollback(days.out, 1)

    assert "Nothing to do" in run_rollback(days.out, 1).notes[0]
    assert "Nothing to do" in run_rollback(days.out, 3).notes[0]
    assert (days.days_kept(), days.load().publication) == ([1], 3)
