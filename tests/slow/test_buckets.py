"""The longer runs between buckets."""

import time

from shardmill.stages.ctr import vocabulary
from tests.clicks import published, stage, write_log
from tests.cluster.test_buckets import data_of, in_bucket


def test_a_vocabulary_in_partitions_gives_the_same_bytes(stack, ctr, tmp_path, monkeypatch):
    rows = [[str(n % 2), *["1"] * 13, f"{n % 700:08x}", *["a"] * 25] for n in range(900)]
    log, out = write_log(tmp_path / "train.txt", rows), "s3://shards/partitions"
    stack.filesystem().put_file(str(log), url := "s3://raw/partitions/train.txt")
    ctr(log, rows_per_shard=450)
    monkeypatch.setattr(vocabulary, "whole_bytes", lambda run: 20_000)

    summary = ctr(url, out, rows_per_shard=450, executor=stack.address, memory="2GB")

    assert stage(summary.ran, "look-up C1 ") == ["look-up C1 1", "look-up C1 2"]
    assert data_of(in_bucket(stack, out)) == data_of(published(tmp_path / "out"))


def test_histories_and_windows_go_on_from_a_bucket(stack, ctr, shared, tmp_path):
    settings = {"recipe": shared / "events/click-features.yaml", "append": True, "spare_share": 9}
    out = "s3://shards/events"
    for day in (1, 2):
        rows = (f"u{n % 7},i{n % 11},{day * 50_000 + n // 2},{n % 2}\n" for n in range(300))
        (log := tmp_path / f"day_{day}.csv").write_text("user,item,time,click\n" + "".join(rows))
        stack.filesystem().put_file(str(log), url := f"s3://raw/events/{log.name}")

        ctr(log, rows_per_shard=100, **settings)
        summary = ctr(url, out, rows_per_shard=100, executor=stack.address, **settings)

    assert summary.rows == 600
    # A snapshot, like the manifest, has the inputs' addresses.
    remote, local = (
        {name: own for name, own in data_of(each).items() if not name.startswith(".publications")}
        for each in (in_bucket(stack, out), published(tmp_path / "out"))
    )
    assert remote == local


def test_ten_seconds_without_the_s3_server_change_nothing(stack, disturbed):
    def outage():
        stack.s3.kill()
        time.sleep(10)
        stack.s3.start()

    disturbed(outage)
