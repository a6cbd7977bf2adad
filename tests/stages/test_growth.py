"""Work grows in proportion to the shards, and small files share tasks."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardmill.core.grouping import sharing_tasks
from shardmill.engine.exchange import ByteRange
from shardmill.flows.bag import bag
from shardmill.flows.seqfile import seqfile
from shardmill.flows.tokenize import tokenize
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.storage import store
from tests.clicks import click_rows, modelled, read_all, stage, write_log
from tests.direct import encode

FILES = 258


def test_a_shuffle_into_three_times_the_shards_reads_three_times_the_blocks(tmp_path, monkeypatch):
    pq.write_table(pa.table({"x": np.arange(6000.0)}), tmp_path / "rows.parquet")
    recipe = {"features": [{"columns": "x"}], "shuffle": {"seed": 1}}
    blocks, original = [], ByteRange.read
    monkeypatch.setattr(ByteRange, "read", lambda *a: blocks.append(original(*a)) or blocks[-1])
    orders = []

    for shards in (20, 60):
        blocks.clear()
        orders.append(encode(tmp_path / "rows.parquet", recipe, rows_per_shard=6000 // shards))

        assert shards <= len(blocks) < 2 * shards
        assert sum(map(len, blocks)) < 3 * 6000
    assert orders[0] == orders[1]


def test_ordinary_files_keep_a_task_each_among_small_ones():
    sizes = [10] * 100 + [10**7, 10**7] + [10] * 300

    assert [len(group) for group in sharing_tasks(sizes, int)] == [100, 1, 1, 256, 44]
    assert len(sharing_tasks([10] * 50, int)) == 50


def records_in(out):
    return len(store.children(str(out / ".shardmill/records")))


@pytest.mark.usefixtures("server")
def test_small_click_logs_share_tasks_and_keep_their_shards(ctr, tmp_path):
    rows, out = click_rows(2 * FILES), tmp_path / "out"
    for at in range(FILES):
        write_log(tmp_path / f"in/day{at:03}", rows[2 * at : 2 * at + 2])

    first = ctr(tmp_path / "in")

    assert read_all(out) == modelled(rows)
    assert stage(first.ran, "write") == [f"write day{at:03}_01" for at in range(FILES)]
    assert records_in(out) == 7  # two each to split, fit and write, and one to merge
    (out / "day257_01.tfrecord").unlink()
    again = ctr(tmp_path / "in")
    assert again.ran == ["write day256_01", "write day257_01"]
    assert sorted(again.ran + again.cached) == sorted(first.ran)
    assert again.manifest == first.manifest


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize(
    ("flow", "options"),
    [
        (tokenize, {"format": "tfrecord"}),
        (bag, {"group": "q", "write_files": True, "bags": 1}),
        (seqfile, {}),
    ],
    ids=["tokenize", "bag", "seqfile"],
)
def test_small_files_share_tasks_in_the_other_jobs(tmp_path, flow, options):
    (tmp_path / "in").mkdir()
    for at in range(FILES):
        path = tmp_path / f"in/part-{at:03}"
        if flow is seqfile:
            write_sequence_file(path, [(str(at), b"a"), ("1", b"b")])
        else:
            path.write_text(f"q,x\n{at},1\n{at + 1},2\n")

    summary = flow(tmp_path / "in", tmp_path / "out", settle_seconds=0, **options)

    assert summary.manifest.rows == 2 * FILES
    assert records_in(tmp_path / "out") < 12
