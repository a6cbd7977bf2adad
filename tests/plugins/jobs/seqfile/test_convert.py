"""From byte ranges to shards, without the flow."""

import io
import json
import struct
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardmill import BadInput
from shardmill.core.pool import WorkerPool
from shardmill.core.task_context import TaskContext
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.jobs.seqfile import report
from shardmill.plugins.jobs.seqfile.convert import ConvertSettings
from shardmill.plugins.jobs.seqfile.schemas import infer_schema
from shardmill.stages.seqfile import write_range
from shardmill.storage import store
from shardmill.tables.sharding import cut_into_ranges
from tests.fuzz.sequencefile import MARKER, write_file

RECORDS = [(f"{n}.jpg\n{n % 3}", b"\xff\xfe" * n) for n in range(60)]
ROWS = [{"bytes": b"\xff\xfe" * n, "label": n % 3, "name": f"{n}.jpg"} for n in range(60)]


def convert(path, bytes_per_shard=1 << 30, workers=1, **settings):
    """The rows of the Parquet shards, the results, and the rejects."""
    root, conversion = f"{path}.out", ConvertSettings(format="parquet", **settings)
    with closing(WorkerPool(workers)) as pool:
        results = [
            write_range.on("", part, conversion).run(TaskContext(root, "staged", pool))
            for part in cut_into_ranges([store.stat(str(path))], bytes_per_shard)
        ]
    rows, rejects = [], []
    for file in (file for result in results for file in result.files):
        if file.role == "shard":
            rows += pq.read_table(file.uri(root)).to_pylist()
        else:
            rejects += map(json.loads, Path(file.uri(root)).read_bytes().splitlines())
    return rows, results, rejects


def raw_image(rgb):
    return struct.pack(">ii", rgb.shape[1], rgb.shape[0]) + rgb[..., ::-1].tobytes()


@pytest.mark.parametrize("layout", [("plain", None), ("record", "zlib"), ("block", "lz4")])
@pytest.mark.parametrize(("bytes_per_shard", "workers"), [(1 << 30, 1), (700, 3), (150, 1)])
def test_rows_and_label_counts_do_not_depend_on_the_cuts(
    tmp_path, layout, bytes_per_shard, workers
):
    path = write_file(tmp_path / "a.seq", *layout, RECORDS, 300)

    rows, results, _ = convert(path, bytes_per_shard, workers)

    assert rows == ROWS
    assert report.label_counts(results) == {"0": 20, "1": 20, "2": 20}


@pytest.mark.parametrize("bytes_per_shard", [1 << 30, 200])
def test_damage_stops_the_run_or_is_counted_in_bytes(tmp_path, bytes_per_shard):
    path = Path(write_file(tmp_path / "a.seq", "plain", None, RECORDS, 1))
    content = bytearray(path.read_bytes())
    at = content.index(b"30.jpg") - 9
    content[at] = 0x80
    path.write_bytes(content[:-1])
    lost = content.index(MARKER, at) - 4 - at, len(content) - 1 - (content.index(b"59.jpg") - 9)

    with pytest.raises(BadInput, match=rf"a\.seq, byte {at}: .* --on-bad-row skip"):
        convert(path, bytes_per_shard)
    rows, results, rejects = convert(path, bytes_per_shard, max_bad_rows=2)

    assert rows == ROWS[:30] + ROWS[31:59]
    assert report.lost_bytes(results) == sum(lost)
    assert sum((Counter(r.dropped) for r in results), Counter()) == {"damaged stretches": 2}
    assert rejects[0]["byte"] == at
    assert rejects[0]["cause"].endswith(f"{lost[0]} bytes lost")


def test_a_file_of_no_bytes_is_damage(tmp_path):
    (tmp_path / "a.seq").touch()
    with pytest.raises(BadInput, match="byte 0: the file is empty"):
        convert(tmp_path / "a.seq")
    assert convert(tmp_path / "a.seq", max_bad_rows=1)[1][0].dropped == {"damaged stretches": 1}


def test_keys_without_a_finite_label_are_bad_rows_up_to_the_limit(tmp_path):
    keys = ["1", "cat", "a\nNaN", "-0", "0.1"]
    path = write_file(tmp_path / "a.seq", "block", "zlib", [(key, b"") for key in keys], None)

    rows, (result,), rejects = convert(path, max_bad_rows=2)

    assert [row["label"] for row in rows] == [1, 0, np.float32(0.1)]
    assert [reject["text"] for reject in rejects] == ["cat", "a\nNaN"]
    assert result.dropped == {"bad": 2}
    assert report.label_counts([result]) == {"0": 1, "0.1": 1, "1": 1}
    with pytest.raises(BadInput, match=r"byte \d+: the key 'cat'"):
        convert(path)
    with pytest.raises(BadInput, match="More than 1 rows are bad"):
        convert(path, max_bad_rows=1)


def test_a_number_key_is_the_label_and_keeps_its_digits_in_the_name(tmp_path):
    write_sequence_file(tmp_path / "a.seq", [(2**24 + 1, b"x")], key_class="LongWritable")
    assert convert(tmp_path / "a.seq")[0] == [{"bytes": b"x", "label": 2**24, "name": "16777217"}]


def test_keys_that_can_hold_no_label_are_refused_from_the_header(tmp_path):
    write_sequence_file(tmp_path / "a.seq", [(None, b"x")], key_class="NullWritable")
    with pytest.raises(BadInput, match="NullWritable' hold no label"):
        infer_schema(str(tmp_path / "a.seq"), skip_damage=True, needs_labels=True, max_bytes=99)


@pytest.mark.parametrize(("image_format", "tolerance"), [("png", 0), ("jpeg", 4)])
def test_raw_images_become_the_imagenet_layout(tmp_path, image_format, tolerance):
    rgb = (np.arange(12)[None, :, None] + np.zeros((5, 1, 1)) + [200, 90, 10]).astype(np.uint8)
    value = raw_image(rgb)
    records = [("a\n1", value[:-1]), ("n01440764_18.JPEG\n7", value), ("b\n1.5", value), ("x", b"")]
    write_sequence_file(tmp_path / "a.seq", records)

    (row,), results, rejects = convert(tmp_path / "a.seq", decode=image_format, max_bad_rows=3)

    image = Image.open(io.BytesIO(row.pop("image/encoded")))
    assert image.format == image_format.upper()
    assert abs(np.asarray(image, int) - rgb).max() <= tolerance
    assert row == {
        "image/format": image_format.upper(),
        "image/height": 5,
        "image/width": 12,
        "image/channels": 3,
        "image/colorspace": "RGB",
        "image/class/label": 7,
        "image/class/synset": "n01440764",
        "image/filename": "n01440764_18.JPEG",
    }
    assert [reject["text"] for reject in rejects] == ["a\n1", "b\n1.5", "x"]
    assert [section.title for section in report.sections(results)] == [
        "Records by label",
        "First images",
    ]


@pytest.mark.parametrize(
    ("count", "title"), [(1000, "The 40 commonest of 1,000 labels"), (25_001, "Labels")]
)
def test_many_labels_keep_the_report_small(tmp_path, count, title):
    write_sequence_file(tmp_path / "a.seq", ((str(n), b"") for n in range(count)), layout="block")
    _, results, _ = convert(tmp_path / "a.seq")
    assert report.sections(results)[0].title == title


def image_file(image, image_format, **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


def test_image_files_are_decoded_and_those_in_the_format_keep_their_bytes(tmp_path):
    red, turned = Image.new("RGB", (4, 2), (200, 0, 0)), Image.Exif()
    turned[0x0112] = 6
    values = [
        image_file(red, "jpeg", quality=50),
        image_file(red, "png"),
        image_file(red.convert("CMYK"), "jpeg"),
        image_file(red, "jpeg", exif=turned),
        image_file(red, "png")[:45],
        b"no image",
    ]
    write_sequence_file(tmp_path / "a.seq", [("1", value) for value in values])

    rows, _, rejects = convert(tmp_path / "a.seq", decode="jpeg", max_bad_rows=2)

    images = [Image.open(io.BytesIO(row["image/encoded"])) for row in rows]
    assert {(image.format, image.mode) for image in images} == {("JPEG", "RGB")}
    assert [image.size for image in images] == [(4, 2), (4, 2), (4, 2), (2, 4)]
    assert [(row["image/width"], row["image/height"]) for row in rows] == [i.size for i in images]
    assert all(abs(np.asarray(image, int) - [200, 0, 0]).max() < 8 for image in images)
    assert rows[0]["image/encoded"] == values[0]
    assert "cannot be decoded" in rejects[0]["cause"]
    assert "neither an image file nor" in rejects[1]["cause"]


def test_a_label_outside_the_classes_is_a_bad_row(tmp_path):
    value = raw_image(np.zeros((1, 1, 3), np.uint8))
    write_sequence_file(tmp_path / "a.seq", [(label, value) for label in "0123"])

    rows, _, rejects = convert(
        tmp_path / "a.seq", columns="image", classes=("cat", "dog"), max_bad_rows=2
    )

    assert [row["label"] for row in rows] == [0, 1]
    assert [reject["text"] for reject in rejects] == ["0", "3"]


def test_a_pair_that_is_not_of_its_class_is_a_bad_row(tmp_path):
    records = [("a", struct.pack(">d", 0.1)), (b"\xff", bytes(8)), ("c", bytes(7)), ("d", bytes(8))]
    double = "org.apache.hadoop.io.DoubleWritable"
    write_sequence_file(tmp_path / "a.seq", records, value_class=double)

    rows, _, rejects = convert(tmp_path / "a.seq", columns="pairs", max_bad_rows=2)

    assert rows == [{"key": "a", "value": 0.1}, {"key": "d", "value": 0}]
    assert "the key is not UTF-8; --text-as bytes" in rejects[0]["cause"]
    assert rejects[1]["cause"] == "the value has the wrong length for DoubleWritable"
