"""A compressed input is decompressed once, as far as there is room for its text."""

import gzip
import random
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest

from shardmill.plugins.formats.streams import TextSource
from shardmill.storage.spool import Spool
from tests.serverless import rows_in, run_job

ROWS = 10_000


def test_only_a_range_that_is_all_there_is_read(tmp_path):
    spool = Spool(str(tmp_path), limit=9)
    for start, content in [(13, b"def"), (10, b"abc"), (20, b"xyz"), (16, b"past the limit")]:
        spool.add("log", start, memoryview(content))

    spool.reader("log", 11, 15)(buffer := memoryview(bytearray(5)))

    assert bytes(buffer) == b"bcde\0"
    assert not any(spool.reader("log", *each) for each in [(9, 12), (15, 17), (14, 22), (23, 24)])
    assert not spool.reader("other", 10, 12)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("free", "is_once"), [(1 << 40, True), (20 << 20, False)])
def test_shards_have_their_rows_whatever_the_spool_holds(tmp_path, monkeypatch, free, is_once):
    chance = random.Random(0)
    rows = "".join(f"{n % 2},{n},{chance.randbytes(500).hex()}\n" for n in range(ROWS))
    (path := tmp_path / "log.csv.gz").write_bytes(gzip.compress(f"y,n,t\n{rows}".encode(), 1))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=free))
    streamed, read = Counter(), TextSource._read_stream

    def counting(source, start, end):
        chunk = read(source, start, end)
        streamed["bytes"] += chunk[1]
        return chunk

    monkeypatch.setattr(TextSource, "_read_stream", counting)
    recipe = {"label": "y", "features": [{"columns": "n"}]}

    run_job(path, tmp_path / "out", recipe=recipe, rows_per_shard=3000, workers=2)

    assert [row["n"] for row in rows_in(tmp_path / "out")] == list(range(ROWS))
    assert (streamed["bytes"] < 1.1 * len(rows)) == is_once
