"""Rows that arrive after the fit: appended days, and test files."""

import os
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import BadInput
from shardmill.plugins.formats import streams
from tests.clicks import COLUMNS, click_rows, modelled, published, read_all, stage, write_log


@pytest.mark.usefixtures("server")
def test_an_eleventh_file_is_the_only_one_read(ctr, tmp_path, monkeypatch):
    days, out = tmp_path / "days", tmp_path / "out"
    for day in range(1, 11):
        write_log(days / f"day_{day}", click_rows(20, day))
    ctr(days, append=True)
    before = read_all(out)
    stamps = {path: path.stat().st_mtime_ns for path in out.glob("*.tfrecord")}
    late = click_rows(200, 11)
    for number, row in enumerate(late):
        row[14], row[1] = f"new{number % 10}", "9999"
    write_log(days / "day_11", late)
    opened, original = set(), streams.TextSource.__init__

    def spying(self, file, encoding):
        opened.add(os.path.basename(file.uri))
        original(self, file, encoding)

    monkeypatch.setattr(streams.TextSource, "__init__", spying)
    summary = ctr(days, append=True, accept="day_11")

    assert opened == {"day_11"}
    assert summary.ran == ["split day_11", "fit day_11_01", "merge state", "write day_11_01"]
    assert len(stamps) == 10
    assert {path: path.stat().st_mtime_ns for path in stamps} == stamps
    after = read_all(out)
    assert {name: values[:200] for name, values in after.items()} == before
    # The grown state still gives the old rows their published ids.
    served = shardmill.load(out).transform(pd.DataFrame(click_rows(20, 1), columns=COLUMNS))
    assert served["sparse_feature"].tolist() == before["sparse_feature"][:20]
    # C1 has 5 tokens, missing and unseen, and so 2 spare ids.
    assert [row[0] - 13_013 for row in after["sparse_feature"][200:204]] == [7, 8, 6, 6]
    assert summary.manifest.details["slots"]["C1"]["size"] == 9
    assert "drift %" in (out / "report.html").read_text()

    again = ctr(days, append=True)
    assert (again.ran, again.cached) == ([], [])
    assert again.notes == ["Nothing new: every input is already in the output."]


def test_appending_survives_a_rolling_window_and_a_lost_work_folder(ctr, tmp_path):
    days, out = tmp_path / "days", tmp_path / "out"
    sizes = []
    for day in range(1, 5):
        write_log(days / f"day_{day}", click_rows(10, day))
        (days / f"day_{day - 2}").unlink(missing_ok=True)
        assert ctr(days, append=True, grow=True).rows == 10 * day
        work = (out / ".shardmill").rglob("*")
        sizes.append(sum(path.parent.name != "previous" for path in work))
    shutil.rmtree(out / ".shardmill")

    assert ctr(days, append=True).rows == 40
    assert sizes[1] == sizes[2] == sizes[3]


def test_appending_refuses_what_would_move_published_ids(ctr, tmp_path):
    log = write_log(tmp_path / "days/day_1", 10)
    ctr(log.parent, append=True)
    before = published(tmp_path / "out")

    with pytest.raises(BadInput, match="another recipe, format or fitted state"):
        ctr(log.parent, append=True, format="parquet")
    write_log(log, 11)
    with pytest.raises(BadInput, match="day_1 has changed since its rows were published"):
        ctr(log.parent, append=True)
    assert published(tmp_path / "out") == before


def test_appended_splits_are_numbered_on(ctr, tmp_path):
    recipe = shardmill.Recipe(
        input={"columns": COLUMNS},
        label="label",
        split={"fractions": {"train": 0.5, "test": 0.5}},
        shuffle={},
        features=[{"columns": "C1", "ops": ["categorify"]}],
    )
    for day in (1, 2):
        write_log(tmp_path / f"days/day_{day}", click_rows(30, day))
        manifest = ctr(tmp_path / "days", recipe=recipe, append=True).manifest

    names = sorted(file.name.removesuffix(".tfrecord") for file in manifest.shards)
    assert names == ["test_01", "test_02", "train_01", "train_02"]
    assert sum(manifest.details["splits"].values()) == manifest.rows == 60


def test_without_append_a_new_day_is_the_only_one_scanned(ctr, tmp_path):
    write_log(tmp_path / "days/day_1", click_rows(10, 1))
    ctr(tmp_path / "days")
    write_log(tmp_path / "days/day_0", click_rows(10, 0))

    summary = ctr(tmp_path / "days")

    assert stage(summary.ran, "split") + stage(summary.ran, "fit") == [
        "split day_0",
        "fit day_0_01",
    ]
    assert read_all(tmp_path / "out") == modelled(click_rows(10, 0) + click_rows(10, 1))


def test_a_file_still_being_written_is_left_for_later(ctr, tmp_path):
    write_log(tmp_path / "days/day_1", 10)
    write_log(tmp_path / "days/day_3.part", 10)
    with open(write_log(tmp_path / "days/day_2", click_rows(10, 2)), "a"):
        summary = ctr(tmp_path / "days", append=True)

    assert summary.rows == 10
    assert len([note for note in summary.notes if "still being written" in note]) == 2
    assert ctr(tmp_path / "days", append=True, grow=True).rows == 20


def test_unlabelled_test_files_get_the_training_ids(ctr, tmp_path):
    rows = click_rows(50)
    ctr(write_log(tmp_path / "train.txt", rows), tmp_path / "fit")
    (tmp_path / "train.txt").unlink()
    bare = write_log(tmp_path / "test.txt", [row[1:] for row in rows[10:20]])
    frame = pd.DataFrame(rows[10:20], columns=COLUMNS).drop(columns="label")
    frame.rename_axis("Id").to_csv(tmp_path / "test.csv")
    expected = {name: ids[10:20] for name, ids in modelled(rows).items() if name != "label"}

    for test_file in (bare, tmp_path / "test.csv"):
        ctr(test_file, fitted=tmp_path / "fit")
        assert read_all(tmp_path / "out") == expected
    with pytest.raises(BadInput, match="Data without a label needs --fitted"):
        ctr(bare, tmp_path / "other")


def test_later_ids_lie_in_their_slots_with_missing_and_unseen_apart(ctr, tmp_path):
    slots = ctr(write_log(tmp_path / "train.txt", 50), tmp_path / "fit").manifest.details["slots"]
    later = [["0", *["1e9"] * 13, *["new"] * 26], ["1", *["-1e9"] * 13, *[""] * 26]]

    ctr(write_log(tmp_path / "later.txt", later), fitted=tmp_path / "fit")

    found = read_all(tmp_path / "out")
    ids = np.hstack([found["dense_feature"], found["sparse_feature"]])
    inside = ids - [slot["offset"] for slot in slots.values()]
    sizes = [slot["size"] for slot in slots.values()]
    assert inside[0].tolist() == [size - 1 for size in sizes]
    assert inside[1].tolist() == [0] * 13 + [size - 2 for size in sizes[13:]]


def test_the_scripts_fea_map_gives_the_scripts_ids(ctr, shared, tmp_path):
    lines = (shared / "data/criteo_10k.tsv").read_text().splitlines(keepends=True)
    (tmp_path / "tail.txt").write_text("".join(lines[-100:]))

    ctr(tmp_path / "tail.txt", fitted=shared / "ctr/fea_map.pkl")

    expected = np.load(shared / "ctr/expected.npz")
    for name in ("dense_feature", "sparse_feature"):
        assert read_all(tmp_path / "out")[name] == expected[name][-100:].tolist()


def test_a_fea_map_is_never_run(ctr, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "fea_map.pkl").write_bytes(pickle.dumps({"C1": Planted()}))

    with pytest.raises(BadInput, match="a pickle can run code"):
        ctr(write_log(tmp_path / "test.txt", 3), fitted=tmp_path / "fea_map.pkl")
    assert not (tmp_path / "ran").exists()
