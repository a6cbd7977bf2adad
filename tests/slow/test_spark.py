"""Spark reads the images that we pack, and we read the pairs that Spark saves. Needs Java."""

import json
import os
import random
import shutil
import sys

import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardmill.flows.seqfile import seqfile
from shardmill.flows.seqfile_pack import seqfile_pack

pytestmark = pytest.mark.usefixtures("server")

TEXTS = ["", "größer\n", "x" * 300]
BYTES = [b"", b"\xff\x00\xfe", bytes(range(256))]
INTS = [0, -(2**31), 2**24 + 1]
LONGS = [2**31, -(2**63), 2**53 + 1]
DOUBLES = [0.1, -1e300, 2.0]
NULLS = [None] * 3
PAIRS = {
    ("Text", "Text"): (TEXTS, TEXTS),
    ("Text", "BytesWritable"): (TEXTS, BYTES),
    ("Text", "IntWritable"): (TEXTS, INTS),
    ("Text", "LongWritable"): (TEXTS, LONGS),
    ("Text", "DoubleWritable"): (TEXTS, DOUBLES),
    ("NullWritable", "Text"): (NULLS, TEXTS),
    ("NullWritable", "BytesWritable"): (NULLS, BYTES),
    ("IntWritable", "Text"): (INTS, TEXTS),
    ("IntWritable", "IntWritable"): (INTS, INTS),
    ("LongWritable", "BytesWritable"): (LONGS, BYTES),
    ("BytesWritable", "BytesWritable"): (BYTES, BYTES),
    ("DoubleWritable", "BooleanWritable"): (DOUBLES, [True, False, True]),
    ("Text", "MapWritable"): (TEXTS, [{}, {"a": 0.1, "ä": None}, {"b": {"c": True}, "d": 2**40}]),
}
TYPES = {
    "Text": "string",
    "MapWritable": "string",
    "BytesWritable": "binary",
    "IntWritable": "int32",
    "LongWritable": "int64",
    "DoubleWritable": "double",
    "BooleanWritable": "bool",
}


@pytest.fixture(scope="module")
def spark():
    if not shutil.which("java"):
        pytest.skip("needs Java on the PATH")
    from pyspark import SparkConf, SparkContext

    settings = {"spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        with SparkContext("local[1]", conf=SparkConf().setAll(list(settings.items()))) as context:
            yield context


@pytest.mark.parametrize(
    "options",
    [
        {"values": "file"},
        {"values": "file", "layout": "block", "codec": "snappy"},
        {"values": "bgr", "value_class": "BytesWritable", "layout": "plain"},
    ],
)
def test_spark_reads_packed_images_byte_for_byte(spark, tmp_path, options):
    chance, wanted = random.Random(0), {}
    for number in range(20):
        name = f"{['cat', 'dog'][number % 2]}/{number}.{'png' if number % 3 else 'jpg'}"
        (path := tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (90, 70), chance.randbytes(90 * 70 * 3)).save(path)
        with Image.open(path) as image:
            pixels = bytes([0, 0, 0, 90, 0, 0, 0, 70]) + image.tobytes("raw", "BGR")
        value = path.read_bytes() if options["values"] == "file" else pixels
        wanted[f"{name}\n{number % 2 + 1}"] = value

    out = seqfile_pack(tmp_path / "pets", rows_per_shard=8, **options).out

    assert sorted(spark.sequenceFile(out).collect()) == sorted(wanted.items())


@pytest.mark.parametrize("classes", PAIRS, ids="-".join)
def test_we_read_the_pairs_that_spark_saves(spark, tmp_path, classes):
    keys, values = PAIRS[classes]
    pairs = spark.parallelize(list(zip(keys, values, strict=True)), 4)
    pairs.saveAsSequenceFile(str(tmp_path / "in/day=1"))
    # Numbers beside bytes are labels, unless asked otherwise.
    is_like_labelled = classes in (("IntWritable", "Text"), ("LongWritable", "BytesWritable"))
    options = {"columns": "pairs"} if is_like_labelled else {}

    done = seqfile(tmp_path / "in", tmp_path / "out", format="parquet", settle_seconds=0, **options)

    table = pq.read_table([os.path.join(done.out, file.name) for file in done.manifest.shards])
    found = table.to_pydict()
    if classes[1] == "MapWritable":
        found["value"] = list(map(json.loads, found["value"]))
    assert found == {"value": values, "day": ["1"] * 3} | ({} if keys is NULLS else {"key": keys})
    assert list(map(str, table.schema.types[:-1])) == [TYPES[c] for c in classes if c in TYPES]
