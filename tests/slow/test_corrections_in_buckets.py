"""Corrections of a dataset in object storage, with a failure at each of their steps."""

import itertools

import pytest

import shardmill
from shardmill.core.manifest import read_manifest, verify
from tests.days import FEATURES, Days
from tests.serverless import rows_in, run_job, run_rollback

SPENT = {
    "columns": "price",
    "names": "spent",
    "window": {"by": "user", "over": "1d", "take": "sum"},
}
CHANGES = {"PutObject", "CopyObject", "DeleteObject", "DeleteObjects", "CompleteMultipartUpload"}


class Killed(Exception):
    pass


def dying_at(change, monkeypatch):
    """From its n-th change on, nothing of a run reaches the bucket, as if it had been killed."""
    from aiobotocore.client import AioBaseClient

    real, count = AioBaseClient._make_api_call, itertools.count(1)

    async def call(self, name, given):
        # A dead run's lease lapses by itself, which a test need not wait for.
        is_lock = "lock" in str(given.get("Key", given.get("Delete")))
        if name in CHANGES and not is_lock and next(count) >= change:
            raise Killed
        return await real(self, name, given)

    monkeypatch.setattr(AioBaseClient, "_make_api_call", call)


@pytest.mark.parametrize("change", ["restate", "rollback"])
def test_a_kill_leaves_the_old_publication_or_the_new(stack, tmp_path, monkeypatch, change):
    days = Days(tmp_path, features=[*FEATURES, SPENT])
    days.add(1, 2, 3, grow=True)
    old = rows_in(days.out)
    days.write(2, price=lambda row: row["price"] + 1)
    bucket, found = stack.filesystem(), []

    def job(out):
        if change == "rollback":
            return run_rollback(out, 2)
        recipe = tmp_path / "out.yaml"
        return run_job(days.inputs, out, recipe=recipe, append=True, restate="day02.csv")

    start = {p.relative_to(days.out): p.read_bytes() for p in days.out.rglob("*") if p.is_file()}
    job(days.out)
    new = rows_in(days.out)
    for step in itertools.count(1, 9):
        out = f"s3://shards/{change}-{step}"
        bucket.pipe({f"{out}/{p}": data for p, data in start.items() if p.parts[0] != ".shardmill"})
        with monkeypatch.context() as patch:
            dying_at(step, patch)
            try:
                job(out)
                break
            except (Killed, shardmill.ShardmillError):
                pass
        found.append([old, new].index(rows_in(out)))
        assert not [file for file in read_manifest(out).files if verify(file, out)]
        job(out)
        assert rows_in(out) == new
        assert shardmill.load(out, publication=3).to_pandas()["spent"].tolist() == [
            row["spent"] for row in old
        ]

    assert set(found) == {0, 1}
