"""A real Redis or Valkey on loopback."""

import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest
import redis


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def running_redis(folder, port=None, password=None):
    """Gives its URL. It saves nothing."""
    program = shutil.which("redis-server") or shutil.which("valkey-server")
    port = port or free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", "", "--dir", folder]
    command += ["--requirepass", password] if password else []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        try:
            while True:
                try:
                    socket.create_connection(("127.0.0.1", port)).close()
                    break
                except ConnectionRefusedError:
                    assert server.poll() is None
                    time.sleep(0.02)
            yield f"redis://{f':{password}@' if password else ''}127.0.0.1:{port}/0"
        finally:
            server.kill()


@pytest.fixture
def has_redis():
    if not (shutil.which("redis-server") or shutil.which("valkey-server")):
        pytest.skip("needs redis-server or valkey-server on the PATH")


@pytest.fixture(params=["embedded", "redis"])
def store(request, tmp_path):
    """What to give as a transformer's `store`."""
    if request.param == "embedded":
        yield None
        return
    request.getfixturevalue("has_redis")
    with running_redis(tmp_path) as url:
        yield url


def stored_bytes(out, url):
    """All that a dataset's store holds."""
    if not url:
        return b"".join(path.read_bytes() for path in out.glob(".online/events.sqlite*"))
    with redis.Redis.from_url(url) as client:
        return repr(client.hgetall("{shardmill}:contents")).encode()
