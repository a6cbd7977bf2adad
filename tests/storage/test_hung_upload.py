"""An upload that never ends."""

import asyncio
from pathlib import Path

import pytest
from fsspec.asyn import AsyncFileSystem

from shardmill.storage import remote, store


@pytest.mark.parametrize("from_file", [True, False])
def test_it_is_given_up_and_made_again(tmp_path, monkeypatch, from_file):
    attempts = []

    class Hanging(AsyncFileSystem):
        cachable = False

        async def _put_file(self, path, uri, **options):
            await self._pipe_file(uri, Path(path).read_bytes())

        async def _pipe_file(self, uri, content, **options):
            attempts.append(content)
            await asyncio.sleep(60 if len(attempts) == 1 else 0)

    monkeypatch.setattr(remote, "locate", lambda uri: (Hanging(), uri))
    monkeypatch.setattr(remote, "UPLOAD_SECONDS", 0.2)
    (shard := tmp_path / "shard").write_bytes(b"rows")

    if from_file:
        store.copy_in(str(shard), "s3://shards/shard")
    else:
        store.write_bytes("s3://shards/shard", b"rows")

    assert attempts == [b"rows", b"rows"]
