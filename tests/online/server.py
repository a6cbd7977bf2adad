"""`shardmill online` in a process of its own."""

import os
import re
import subprocess
import sys
import time
from contextlib import contextmanager

import httpx


@contextmanager
def online(out, *flags, **environment):
    """Gives a client. The server ends as a kill would end it."""
    command = [sys.executable, "-m", "shardmill", "online", out, "--port", 0, *flags]
    with subprocess.Popen(
        list(map(str, command)), stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as server:
        try:
            said = ""
            while not (address := re.search(r"http://127\.0\.0\.1:\d+", said)):
                said += (line := server.stderr.readline())
                assert line, said
            with httpx.Client(base_url=address[0], trust_env=False, timeout=120) as client:
                client.pid = server.pid
                yield client
        finally:
            server.kill()
            print(server.stderr.read(), end="")


def post(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def health_once(client, **expected):
    """Wait for the server's health to say something."""
    deadline = time.monotonic() + 120
    while not expected.items() <= (health := client.get("/health").json()).items():
        assert time.monotonic() < deadline, health
        time.sleep(0.1)
    return health
