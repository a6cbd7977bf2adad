"""We read what Hadoop wrote, and Hadoop reads what we write."""

import hashlib
import json
import random
import subprocess

import pytest

import shardmill
from shardmill import BadInput
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.formats.sequencefile.header import read_header
from shardmill.plugins.formats.sequencefile.labels import read_labels, read_names
from shardmill.plugins.formats.sequencefile.reader import read_batches
from tests.fuzz.sequencefile import LAYOUTS, read_ranges
from tests.hadoop import compile_reader, digest


@pytest.fixture(scope="module")
def folder(shared):
    return shared / "seqfile"


@pytest.fixture(scope="module")
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


def test_every_file_has_the_header_and_records_that_hadoop_reads(folder, expected):
    assert set(expected["files"]) == {path.name for path in folder.glob("*.seq")}
    for name, entry in expected["files"].items():
        path = str(folder / name)
        header = read_header(path)
        records, _ = read_ranges(path, [], skip=False)

        assert header.key.java_class == entry["key_class"], name
        assert header.value.java_class == entry["value_class"], name
        assert (header.layout, header.size) == (entry["layout"], entry["header_bytes"]), name
        assert header.metadata == entry["metadata"], name
        assert (len(records), digest(records)) == (entry["record_count"], entry["records_sha256"])
        assert read_ranges(path, range(0, entry["file_bytes"], 997))[0] == records, name


def test_keys_and_values_come_as_python_values(folder, expected):
    numbers = ("io.IntWritable", "io.LongWritable", "io.FloatWritable")
    for name, entry in expected["files"].items():
        records = list(shardmill.read_sequence_file(folder / name))
        for wanted in entry["records"]:
            key, value = records[wanted["index"]]
            if entry["key_class"].endswith("Text"):
                assert key.decode(errors="replace") == wanted["key"]
            elif entry["key_class"].endswith(numbers):
                assert key == wanted["key"]
            elif entry["key_class"].endswith("NullWritable"):
                assert key is None
            else:
                assert key.hex() == wanted["key_hex"]
            if entry["value_class"].endswith(numbers):
                assert json.dumps(value) == json.dumps(wanted["value"]).strip('"')
            elif entry["value_class"].endswith("NullWritable"):
                assert value is None
            else:
                assert hashlib.sha256(value).hexdigest() == wanted["value_sha256"]


def test_labels_and_names_are_bigdls(folder, expected):
    for name, entry in expected["files"].items():
        if not entry["key_class"].endswith("Text"):
            continue
        found = []
        for batch in read_batches(str(folder / name)):
            labels = read_labels(batch)
            for index, text in enumerate(read_names(batch, labels).to_pylist()):
                label = None if index in labels.bad else float(labels.values[index])
                found.append((label, text if labels.name_lengths[index] >= 0 else None))
        for wanted in entry["records"]:
            assert found[wanted["index"]] == (wanted["label"], wanted["name"]), (name, wanted)
        if "labels" in entry:
            assert [label for label, _ in found] == entry["labels"]


def test_cut_files_fail_with_an_offset_after_the_whole_records(folder, expected):
    for name, entry in expected["damaged"].items():
        records = []
        with pytest.raises(BadInput, match=rf"{name}, byte \d+: the file"):
            records.extend(shardmill.read_sequence_file(folder / name))
        whole = list(shardmill.read_sequence_file(folder / entry["cut_from"]))
        assert records == whole[: entry["hadoop_records"]]


@pytest.mark.parametrize(("order", "count"), [("AEB", 8), ("AE", 5), ("AEEB", 8), ("EA", 5)])
def test_an_empty_file_adds_no_record(folder, order, count):
    names = {"A": "appended_plain.seq", "B": "metadata_plain.seq", "E": "empty_plain.seq"}
    paths = [folder / names[letter] for letter in order]
    assert len(list(shardmill.read_labelled_records(paths))) == count


def test_hadoop_reads_every_layout_codec_and_class_that_we_write(tmp_path):
    chance = random.Random(0)
    sizes = [0, 1, 127, 128, 70_000, 600_000, 600_000, *[300] * 400]
    binary = [(b"%d.jpg\n%d" % (size, size), chance.randbytes(size)) for size in sizes]
    cases = {
        ("Text", "Text"): (binary, binary),
        ("BytesWritable", "BytesWritable"): (binary[:5], binary[:5]),
        ("IntWritable", "FloatWritable"): ([(-2, 1.5)], [(b"\xff\xff\xff\xfe", b"\x3f\xc0\0\0")]),
        ("LongWritable", "NullWritable"): ([(1, None)] * 2, [(bytes(7) + b"\1", b"")] * 2),
        ("NullWritable", "Text"): ([], []),
    }
    paths, wanted = [], []
    for layout, codec in LAYOUTS:
        for (key_class, value_class), (records, payloads) in cases.items():
            paths.append(tmp_path / f"{layout}-{codec}-{key_class}.seq")
            write_sequence_file(
                paths[-1],
                records,
                key_class=key_class,
                value_class=value_class,
                layout=layout,
                codec=codec,
                metadata={"größe": "1"},
            )
            wanted.append(f"{len(records)} {digest(payloads)} {len(records)}")
            assert list(shardmill.read_sequence_file(paths[-1])) == records

    hadoop = subprocess.run(
        [*compile_reader(tmp_path), "digest", *paths], capture_output=True, text=True, check=False
    )

    assert hadoop.returncode == 0, hadoop.stderr
    assert dict(zip(paths, hadoop.stdout.splitlines(), strict=True)) == dict(
        zip(paths, wanted, strict=True)
    )
