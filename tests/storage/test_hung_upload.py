"""An upload that never ends."""

import asyncio
from pathlib import Path

from fsspec.asyn import AsyncFileSystem

from shardmill.storage import store


def test_it_is_given_up_and_made_again(tmp_path, monkeypatch):
    attempts = []

    class Hanging(AsyncFileSystem):
        async def _put_file(self, path, uri, **options):
            attempts.append(Path(path).read_bytes())
            await asyncio.sleep(60 if len(attempts) == 1 else 0)

    monkeypatch.setattr(store, "filesystem", lambda uri: Hanging())
    monkeypatch.setattr(store, "UPLOAD_SECONDS", 1)
    (shard := tmp_path / "shard").write_bytes(b"rows")

    store.copy_in(str(shard), "s3://shards/shard")

    assert attempts == [b"rows", b"rows"]
