"""The stated limits of the jobs beside `ctr`, through their commands and under a cap on memory."""

import gzip
import json
import resource

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from shardmill import write_sequence_file
from shardmill.plugins.formats.sequencefile import writer
from tests.slow.test_limits import MEMORY_CAP

MIB = 1 << 20
OUT = ["--out", "out", "--workers", 2]


def holes(path, size):
    """A file of zeros that takes no room on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.truncate(size)


def endless_line(path, start):
    path.write_bytes(gzip.compress(start) + gzip.compress(b"1" * (4 * MIB)) * 1000)


def record(folder):
    write_sequence_file(folder / "a.seq", [("1", bytes(129 * MIB))])
    return ["seqfile", "a.seq", *OUT]


def header(folder):
    write_sequence_file(folder / "a.seq", [("1", b"x")], metadata={"note": "x" * MIB})
    return ["seqfile", "a.seq", *OUT]


def block(folder):
    records = [(None, None)] * 4_000_001
    classes = {"key_class": "NullWritable", "value_class": "NullWritable"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "BLOCK_BYTES", 1 << 30)
        write_sequence_file(folder / "a.seq", records, layout="block", **classes)
    return ["inspect", "a.seq"]


def byte_ranges(folder):
    write_sequence_file(folder / "a.seq", [("1", bytes(110 * MIB))], layout="plain")
    return ["seqfile", "a.seq", "--bytes-per-shard", 1024, *OUT]


def pixels(folder):
    (folder / "photos/cat").mkdir(parents=True)
    Image.new("1", (30_000, 30_000)).save(folder / "photos/cat/a.png")
    return ["seqfile-pack", "photos", *OUT]


def image_file(folder):
    holes(folder / "photos/cat/a.png", 3000 * MIB)
    return ["seqfile-pack", "photos", "--values", "file", *OUT]


def classes(folder):
    holes(folder / "classes.txt", 3000 * MIB)
    return ["seqfile", "demo:5", "--classes", "classes.txt", *OUT]


def labels(folder):
    (folder / "a.csv").write_text("name,n\n" + "".join(f"u{n},1\n" for n in range(3_000_000)))
    return ["tokenize", "a.csv", *OUT]


def coded_as(folder, code_type, value, columns=1, **args):
    names = [f"c{n}" for n in range(columns)]
    pq.write_table(pa.table(dict.fromkeys(names, ("1", value))), folder / "a.parquet")
    listed = [{"name": name, "code_type": code_type, "args": args} for name in names]
    (folder / "columns.json").write_text(json.dumps(listed))
    return ["tokenize", "a.parquet", "--columns", "columns.json", *OUT]


def base(folder):
    return coded_as(folder, "int", "2", base=1_000_001)


def vocabulary(folder):
    return coded_as(folder, "int", "2", columns=100, base=1_000_000, code_len=3)


def decimal(folder):
    return coded_as(folder, "decimal", "1234567890.123456789")


def coder(folder):
    holes(folder / "coder.json", 3000 * MIB)
    return ["tokenize", "demo:5", "--coder", "coder.json", *OUT]


def document(folder):
    zeros = np.zeros(24_000_000, np.int8)
    pq.write_table(pa.table({"key": zeros, "n": zeros}), folder / "a.parquet")
    return ["tokenize", "a.parquet", "--document-by", "key", "--format", "parquet", *OUT]


def text_line(folder):
    endless_line(folder / "a.txt.gz", b"A sentence.\n")
    return ["ood-text", "a.txt.gz", *OUT]


def symbol_map(folder):
    (folder / "map.json").write_text(json.dumps({f"s{n}": "a" for n in range(10_001)}))
    return ["ood-text", "demo:5", "--symbol-map", "map.json", *OUT]


def bags(folder):
    return ["bag", "demo:5", "--bags", 10_001, *OUT]


def written_bags(folder):
    return ["bag", "demo:5", "--bags", 101, "--write-files", *OUT]


def letor_line(folder):
    endless_line(folder / "a.txt.gz", b"1 qid:1 1:2\n" * 99 + b"1 qid:1 1:")
    return ["bag", "a.txt.gz", *OUT]


def feature_index(folder):
    (folder / "a.txt").write_text("1 qid:1 1:2\n" * 99 + f"1 qid:2 {10**18}:1\n")
    return ["bag", "a.txt", *OUT]


LIMITS = {
    record: "134,217,728 bytes",
    header: "1 MiB",
    block: "4,000,000 records",
    byte_ranges: "100,000",
    pixels: "40,000,000 pixels",
    image_file: "125,829,120",
    classes: "16 MiB",
    labels: "1,000,000",
    base: "1000000",
    vocabulary: "16,777,216",
    decimal: "64 bits",
    coder: "256 MiB",
    document: "67,108,864",
    text_line: "16 MiB",
    symbol_map: "10,000",
    bags: "10000",
    written_bags: "100 bags",
    letor_line: "16 MiB. Check for missing line ends",
    feature_index: "line 100",
}


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))


@pytest.mark.parametrize("write", LIMITS, ids=lambda write: write.__name__)
def test_input_past_a_limit_is_refused_within_a_memory_cap(cli, tmp_path, write):
    done = cli(*write(tmp_path), cold=True, preexec_fn=cap_memory)

    assert done.returncode == 2
    assert LIMITS[write] in done.stderr
    assert "Traceback" not in done.stderr
