import errno
import io
import os
import random

import numpy as np
import pytest

from shardmill.storage import direct_io
from shardmill.storage.direct_io import ALIGNMENT, DirectFile, read_direct

CONTENT = random.Random(0).randbytes(50 * ALIGNMENT + 17)


@pytest.fixture(autouse=True, params=["direct", "a system without it"])
def small_buffers(request, monkeypatch):
    monkeypatch.setattr(direct_io, "CACHED_BYTES", 2 * ALIGNMENT)
    monkeypatch.setattr(direct_io, "BUFFER_BYTES", 3 * ALIGNMENT)
    monkeypatch.setattr(direct_io, "_spare", direct_io.deque(maxlen=2))
    if request.param != "direct":
        monkeypatch.delattr(os, "O_DIRECT")


@pytest.mark.parametrize("size", [0, 100, 2 * ALIGNMENT, 5 * ALIGNMENT, len(CONTENT)])
@pytest.mark.parametrize("step", [1000, 1 << 20])
def test_a_file_has_what_was_written(tmp_path, size, step):
    with io.BufferedWriter(DirectFile(str(tmp_path / "file"))) as file:
        for at in range(0, size, step):
            assert file.tell() == at
            file.write(CONTENT[at : min(at + step, size)])
    assert (tmp_path / "file").read_bytes() == CONTENT[:size]


def test_a_header_can_be_written_again(tmp_path):
    with io.BufferedWriter(DirectFile(str(tmp_path / "file"))) as file:
        file.write(np.frombuffer(CONTENT[1:], np.int64).reshape(-1, 2))
        file.seek(0)
        file.write(b"header")
    assert (tmp_path / "file").read_bytes() == b"header" + CONTENT[7:]


@pytest.mark.parametrize("small_buffers", ["direct"], indirect=True)
def test_a_full_disk_is_reported_though_another_thread_meets_it(tmp_path, monkeypatch):
    def refuse(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "pwrite", refuse)
    for _ in range(2 * direct_io.MAX_WAITING):  # no failure may keep its place in the queue
        file = io.BufferedWriter(DirectFile(str(tmp_path / "file")))
        with pytest.raises(OSError, match="No space left"), file:
            file.write(CONTENT[: 6 * ALIGNMENT])


@pytest.mark.parametrize(("offset", "size"), [(0, 1), (4095, 4098), (8192, 4096), (200_000, 9000)])
def test_any_range_is_read(tmp_path, offset, size):
    (tmp_path / "file").write_bytes(CONTENT)
    space = np.empty(size + 3 * ALIGNMENT + 1, np.uint8)[1:]
    found = read_direct(str(tmp_path / "file"), offset, size, space)
    assert found.tobytes() == CONTENT[offset : offset + size]
