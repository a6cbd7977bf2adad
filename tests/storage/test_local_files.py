"""Replacing a local file all at once, and locking one."""

import subprocess
import sys
from pathlib import Path

import pytest

from shardmill.storage import store
from shardmill.storage.locks import Busy, exclusive

HOLDER = """
import sys
from shardmill.storage.locks import exclusive
with exclusive(sys.argv[1]):
    print(flush=True)
    input()
"""


def test_a_failed_write_leaves_the_old_file_and_no_draft(tmp_path):
    (path := tmp_path / "file").write_text("old")

    def write_half():
        with store.replacing(str(path)) as draft:
            Path(draft).write_text("half")
            raise OSError("the disk is full")

    with pytest.raises(OSError, match="full"):
        write_half()
    assert {each.name: each.read_text() for each in tmp_path.iterdir()} == {"file": "old"}


def test_a_durable_write_syncs_the_content_before_it_has_the_name(tmp_path, monkeypatch):
    path, seen = tmp_path / "file", []
    path.write_text("old")
    monkeypatch.setattr(store.os, "fsync", lambda descriptor: seen.append(path.read_text()))
    store.write_bytes(str(path), b"new", durable=True)

    assert (seen[0], seen[-1]) == ("old", "new")


@pytest.mark.parametrize("name", ["lock", "."])
def test_a_lock_keeps_others_out_until_its_holder_dies(tmp_path, name):
    command, pipe = [sys.executable, "-c", HOLDER, tmp_path / name], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder:
        holder.stdout.readline()
        with pytest.raises(Busy), exclusive(tmp_path / name, wait=False):
            pass
        holder.kill()

    with exclusive(tmp_path / name, wait=False):
        pass
