import errno
import json
import struct
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import shardmill
from shardmill import BadInput
from shardmill.cli.main import run
from shardmill.flows.seqfile import seqfile
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.jobs.seqfile.demo import write_demo
from shardmill.stages import seqfile as stages

pytestmark = pytest.mark.usefixtures("inline")


def shard_paths(summary):
    return [str(Path(summary.out, file.name)) for file in summary.manifest.shards]


@pytest.mark.usefixtures("server")
def test_tensorflow_decodes_the_imagenet_layout_of_a_split_file(tmp_path):
    import tensorflow as tf

    folder = write_demo(str(tmp_path), 2400)
    summary = seqfile(
        folder, tmp_path / "out", decode="png", bytes_per_shard=60_000, settle_seconds=0
    )

    spec = {
        "image/encoded": tf.io.FixedLenFeature([], tf.string),
        "image/class/label": tf.io.FixedLenFeature([], tf.int64),
    }
    found = []
    for record in tf.data.TFRecordDataset(shard_paths(summary)):
        example = tf.io.parse_single_example(record, spec)
        rgb = tf.io.decode_png(example["image/encoded"]).numpy()
        found.append((rgb[..., ::-1].tobytes(), int(example["image/class/label"])))
    assert found == [(raw[8:], label) for raw, label in shardmill.read_labelled_records(folder)]
    assert len(summary.manifest.shards) > 2
    assert sum(summary.manifest.details["label_counts"].values()) == summary.rows == 2400
    assert Path(summary.report).read_text(encoding="utf-8").count("data:image/jpeg") == 12


@pytest.mark.usefixtures("server")
def test_a_hadoop_folder_resumes_retries_and_counts_damage(tmp_path, monkeypatch):
    folder, out = tmp_path / "in", tmp_path / "out"
    for name, records in {
        "part-0": [("a\n1", b"\xff")],
        "part-1": [],
        "part-2": [("2", b"")] * 2,
    }.items():
        write_sequence_file(folder / name, records, layout="plain")
    for name in ("_SUCCESS", ".part-0.crc", "part-3", "part-4._COPYING_"):
        (folder / name).touch()
    (folder / "part-2").write_bytes((folder / "part-2").read_bytes()[:-1])
    settings = {"format": "parquet", "settle_seconds": 0, "workers": 1}

    with pytest.raises(BadInput, match=r"part-2, byte \d+: the file ends inside a record"):
        seqfile(folder, out, **settings)
    assert not (out / "manifest.json").exists()

    skipped = seqfile(folder, tmp_path / "skipped", on_bad_row="skip", **settings)
    assert (skipped.rows, skipped.manifest.details["lost_bytes"]) == (2, 10)
    assert "part-3" in skipped.notes[0]
    assert skipped.notes[1].startswith("10 damaged bytes were skipped")
    reject = json.loads((tmp_path / "skipped/rejects/part-2_01.jsonl").read_text())
    assert reject["file"] == str(folder / "part-2")

    write_sequence_file(folder / "part-2", [("2", b"")])
    failures, convert = [OSError(errno.EIO, "the disk hiccuped")], stages.convert_range

    def flaky(*args):
        if failures:
            raise failures.pop()
        return convert(*args)

    monkeypatch.setattr(stages.write_range, "function", flaky)
    mended = seqfile(folder, out, **settings)

    assert (mended.ran, failures) == (["split part-2", "write part-2_01"], [])
    assert pq.read_table(shard_paths(mended)).to_pylist() == [
        {"bytes": b"\xff", "label": 1, "name": "a"},
        {"bytes": b"", "label": 2, "name": ""},
    ]


def test_files_without_records_or_in_lzo_never_give_an_empty_dataset(tmp_path):
    path = tmp_path / "a.seq"
    write_sequence_file(path, [], codec="lz4")
    with pytest.raises(BadInput, match="No rows"):
        seqfile(path, tmp_path / "out", settle_seconds=0)
    path.write_bytes(path.read_bytes().replace(b"Lz4Codec", b"LzoCodec"))
    with pytest.raises(BadInput, match="LzoCodec"):
        seqfile(path, tmp_path / "out", settle_seconds=0, on_bad_row="skip")


def write_pairs(path, key_class, value_class, records):
    names = (f"org.apache.hadoop.io.{name}" for name in (key_class, value_class))
    write_sequence_file(path, records, key_class=next(names), value_class=next(names))


@pytest.mark.parametrize(
    ("classes", "record", "row"),
    [
        (("Text", "Text"), ("ä", "b"), {"key": "ä", "value": "b"}),
        (("Text", "Text"), ("a", b"\xff"), {"key": "a", "value": b"\xff"}),
        (("Text", "BytesWritable"), ("a", b"b"), {"key": "a", "value": b"b"}),
        (("NullWritable", "Text"), (None, "b"), {"value": "b"}),
        (("Text", "IntWritable"), ("7", -2), {"key": "7", "value": -2}),
    ],
)
def test_sparks_pairs_become_typed_columns(tmp_path, classes, record, row):
    write_pairs(tmp_path / "in/part-00000", *classes, [])
    write_pairs(tmp_path / "in/part-00001", *classes, [record])

    summary = seqfile(tmp_path / "in", tmp_path / "out", format="parquet", settle_seconds=0)

    assert pq.read_table(shard_paths(summary)).to_pylist() == [row]


@pytest.mark.parametrize("format_name", ["tfrecord", "parquet"])
def test_partition_folders_add_columns_to_doubles_and_booleans(tmp_path, capsys, format_name):
    folder, record = tmp_path / "in", (struct.pack(">d", 0.1), b"\1")
    write_pairs(
        first := folder / "day=1/at=a%2Fb/part-0", "DoubleWritable", "BooleanWritable", [record]
    )
    (folder / "day=2/at=c").mkdir(parents=True)
    (folder / "day=2/at=c/part-0").write_bytes(first.read_bytes())
    (folder / "day=3").mkdir()
    (folder / "_SUCCESS").touch()

    summary = seqfile(folder, tmp_path / "out", format=format_name, settle_seconds=0)

    batch = next(shardmill.load(summary.out).batches())
    assert {name: list(values) for name, values in batch.items()} == {
        "key": [0.1, 0.1],
        "value": [True, True],
        "day": ["1", "2"],
        "at": ["a/b", "c"],
    }
    assert next(iter(shardmill.load(summary.out).loader()))["value"].tolist() == [True, True]
    assert any("no doubles" in note for note in summary.notes) == (format_name == "tfrecord")

    capsys.readouterr()
    assert run(["inspect", str(folder), "--json"]) == 0
    shown = json.loads(capsys.readouterr().out)
    assert (shown["files"], shown["partitions"]) == (2, ["day", "at"])
    assert [(each["key"], each["value"]) for each in shown["first_records"]] == [("0.1", "True")]


def test_keys_too_large_for_labels_stay_exact_as_pairs(tmp_path):
    write_pairs(path := tmp_path / "a.seq", "LongWritable", "Text", [(2**53 + 1, "x"), (1, "y")])

    with pytest.raises(BadInput, match=r"1 keys are 2\^24 or more.*--columns pairs"):
        seqfile(path, tmp_path / "labelled", columns="labelled", settle_seconds=0)
    pairs = seqfile(path, tmp_path / "pairs", settle_seconds=0)

    assert next(shardmill.load(pairs.out).batches())["key"].tolist() == [2**53 + 1, 1]


def test_files_with_other_classes_make_no_table(tmp_path):
    write_pairs(tmp_path / "in/a.seq", "Text", "IntWritable", [("a", 1)])
    write_pairs(tmp_path / "in/b.seq", "Text", "Text", [("a", "1")])

    with pytest.raises(BadInput, match=r"\(Text, IntWritable\), but .*b\.seq holds \(Text, Text\)"):
        seqfile(tmp_path / "in", tmp_path / "out", settle_seconds=0)
