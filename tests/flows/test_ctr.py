import json
import os
import pickle

import numpy as np
import pandas as pd
import pytest

import shardmill
from shardmill import BadInput
from shardmill.core.unpickle import load_restricted
from tests.clicks import COLUMNS, as_tsv, click_rows, modelled, published, read_all, write_log


def read_with_tensorflow(files):
    import tensorflow as tf

    widths = {"label": 1, "dense_feature": 13, "sparse_feature": 26}
    spec = {name: tf.io.FixedLenFeature([width], tf.int64) for name, width in widths.items()}
    [records] = tf.data.TFRecordDataset([str(file) for file in files]).batch(10**6)
    return {name: values.numpy() for name, values in tf.io.parse_example(records, spec).items()}


@pytest.mark.parametrize("rows_per_shard", [4_600_000, 3_001])
def test_tensorflow_reads_the_scripts_values(ctr, shared, tmp_path, rows_per_shard):
    ctr(shared / "data/criteo_10k.tsv", recipe="criteo-kaggle", rows_per_shard=rows_per_shard)

    found = read_with_tensorflow(sorted((tmp_path / "out").glob("*.tfrecord")))

    for name, expected in np.load(shared / "ctr/expected.npz").items():
        np.testing.assert_array_equal(found[name], expected)


def test_the_scripts_command_line_gives_its_files(cli, shared, tmp_path):
    (tmp_path / "train.txt").symlink_to(shared / "data/criteo_10k.tsv")

    done = cli("ctr", "--data_path", "train.txt", "--output_path", "out/")

    assert done.returncode == 0, done.stderr
    assert len(done.stderr.splitlines()) == 1
    assert "/runs/flow-run/" in done.stderr
    assert done.stdout.startswith("10,000 rows in 1 shard")
    found = read_with_tensorflow([tmp_path / "out/train_01.tfrecord"])
    assert (found["sparse_feature"] == np.load(shared / "ctr/expected.npz")["sparse_feature"]).all()
    ours, theirs = (path / "fea_map.pkl" for path in (tmp_path / "out", shared / "ctr"))
    assert pickle.loads(ours.read_bytes()) == load_restricted(str(theirs))


def test_slots_hold_the_tokens_and_two_more(ctr, shared):
    details = ctr(shared / "data/criteo_10k.tsv").manifest.details

    assert details["embedding_sizes"] == {"all": 56_644}
    assert details["slots"]["C1"]["offset"] == 13_013


def test_output_is_byte_identical_for_any_workers(ctr, tmp_path, monkeypatch):
    monkeypatch.setattr("shardmill.plugins.formats.lines.BLOCK_BYTES", 5_000)
    log = write_log(tmp_path / "train.txt", 600)

    for workers in (1, 2, 5):
        ctr(log, tmp_path / str(workers), workers=workers, rows_per_shard=250)

    assert published(tmp_path / "1") == published(tmp_path / "2") == published(tmp_path / "5")
    assert read_all(tmp_path / "1") == modelled(click_rows(600))


@pytest.mark.usefixtures("server")
def test_only_what_is_missing_or_damaged_is_redone(ctr, tmp_path):
    log, out = write_log(tmp_path / "train.txt", 90), tmp_path / "out"
    ctr(log, rows_per_shard=30)
    first = published(out)

    again = ctr(log, rows_per_shard=30)
    assert again.ran == []
    assert "Nothing new" in again.notes[-1]

    (out / "train_02.tfrecord").unlink()
    assert ctr(log, rows_per_shard=30).ran == ["write train_02"]

    shard = out / "train_03.tfrecord"
    shard.write_bytes(shard.read_bytes()[::-1])
    assert ctr(log, rows_per_shard=30).ran == ["write train_03"]

    log.touch()
    assert ctr(log, rows_per_shard=30).ran == ["split train.txt"]
    assert published(out) == first


@pytest.mark.usefixtures("server")
def test_a_changed_input_or_option_is_never_served_from_the_cache(ctr, tmp_path):
    rows, out = click_rows(40), tmp_path / "out"
    log = write_log(tmp_path / "train.txt", rows)
    ctr(log)
    before = log.stat()

    rows[7][20] = "ffffffff" if rows[7][20] else ""
    rows[9][0] = str(1 - int(rows[9][0]))
    write_log(log, rows)
    os.utime(log, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert log.stat().st_size == before.st_size
    ctr(log)
    assert read_all(out) == modelled(rows)

    ctr(log, missing=["00000001"], rows_per_shard=25, format="parquet")
    assert read_all(out) == modelled([[c * (c != "00000001") for c in row] for row in rows])
    assert sorted(path.name for path in out.glob("train*")) == [
        "train_01.parquet",
        "train_02.parquet",
    ]


def test_changing_only_a_threshold_reads_no_rows_to_fit(ctr, tmp_path):
    log = write_log(tmp_path / "train.txt", 50)

    def recipe(min_count):
        features = [{"columns": "C9", "ops": [{"categorify": {"min_count": min_count}}]}]
        return shardmill.Recipe(input={"columns": COLUMNS}, label="label", features=features)

    loose = ctr(log, recipe=recipe(1))
    strict = ctr(log, recipe=recipe(2))

    assert strict.ran == ["merge state", "write train_01"]
    sizes = [each.manifest.details["embedding_sizes"]["C9"] for each in (strict, loose)]
    assert sizes[0] < sizes[1]


def test_files_keep_their_stems_and_their_numeric_order(ctr, tmp_path):
    rows = click_rows(5)
    names = ["a.b.txt", "clicklog.txt", "day_2", "day_10", "train.tsv"]
    for name, row in zip(names, rows, strict=True):
        write_log(tmp_path / "in" / name, [row])
    (tmp_path / "in/README.md").write_text("Not data.")

    summary = ctr(tmp_path / "in", tmp_path / "in/nested/out")

    stems = [file.name.removesuffix("_01.tfrecord") for file in summary.manifest.shards]
    assert stems == ["a.b", "clicklog", "day_2", "day_10", "train"]
    assert read_all(tmp_path / "in/nested/out") == modelled(rows)
    assert ctr(tmp_path / "in", tmp_path / "in/nested/out").ran == []


def test_a_pinned_slot_refuses_to_overflow(ctr, tmp_path):
    with pytest.raises(
        BadInput, match=r"Column C6 needs \d+ ids, but the recipe pins its slot at 25"
    ):
        ctr(write_log(tmp_path / "train.txt", 200), recipe="criteo-kaggle")


def test_empty_and_constant_columns_are_encoded_with_a_warning(ctr, tmp_path):
    rows = [[row[0], "7", "", *row[3:14], "", *row[15:]] for row in click_rows(9)]

    summary = ctr(write_log(tmp_path / "train.txt", rows))

    assert summary.notes == [
        "Column I1 has the same value in every row.",
        "Column I2 has no values.",
        "Column C1 has no values.",
    ]
    assert read_all(tmp_path / "out") == modelled(rows)


def test_bad_rows_stop_the_run_or_are_set_aside(ctr, tmp_path):
    good = click_rows(6)
    bad = [good[0][:5], [*good[0], "x"], ["2", *good[0][1:]], ["", *good[0][1:]]]
    bad.append([*good[0][:3], "<b>![x](y)", *good[0][4:]])
    log = tmp_path / "train.txt"
    log.write_text(as_tsv(good[:3]) + "\n" + as_tsv(bad + good[3:]))

    with pytest.raises(BadInput, match=r"train.txt, line 5: expected 40 fields, found 5"):
        ctr(log)
    assert not (tmp_path / "out/manifest.json").exists()
    with pytest.raises(BadInput, match="More than 4 rows are bad"):
        ctr(log, on_bad_row="skip", max_bad_rows=4, rows_per_shard=5)
    summary = ctr(log, on_bad_row="skip")

    assert summary.manifest.dropped == {"bad": 5, "blank": 1}
    assert read_all(tmp_path / "out") == modelled(good)
    rejects = (tmp_path / "out/rejects/train_01.jsonl").read_text().splitlines()
    places = [(each["line"], each["column"]) for each in map(json.loads, rejects)]
    assert places == [(5, None), (6, None), (7, "label"), (8, "label"), (9, "I3")]
    assert "&lt;b&gt;" in (report := (tmp_path / "out/report.html").read_text())
    assert "<b>" not in report


@pytest.mark.parametrize("content", ["", "\n\n", "\t".join(COLUMNS) + "\n"])
def test_an_input_without_rows_says_so(ctr, tmp_path, content):
    (tmp_path / "train.txt").write_text(content)

    with pytest.raises(BadInput, match="No rows"):
        ctr(tmp_path / "train.txt")


def test_every_kind_of_table_gives_the_same_rows(ctr, tmp_path):
    import datasets

    rows = click_rows(30)
    frame = pd.DataFrame(rows, columns=COLUMNS).replace("", None)
    frame[COLUMNS[:14]] = frame[COLUMNS[:14]].astype(float)
    frame.to_parquet(tmp_path / "t.parquet")
    frame.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    dataset = datasets.Dataset.from_pandas(frame)
    datasets.DatasetDict(train=dataset).save_to_disk(tmp_path / "saved")

    for source in (
        frame,
        dataset,
        *(tmp_path / name for name in ("t.parquet", "t.jsonl", "saved")),
    ):
        ctr(source, format="parquet")
        assert read_all(tmp_path / "out") == modelled(rows)

    pattern = str(tmp_path / "out/*.parquet")
    loaded = datasets.Dataset.from_parquet(pattern)
    assert loaded.to_dict() == modelled(rows)
    [file] = (tmp_path / "out").glob("*.parquet")
    assert pd.read_parquet(file)["label"].tolist() == modelled(rows)["label"]
