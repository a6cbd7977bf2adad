"""Timing whole processes."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple


class Measured(NamedTuple):
    wall: float
    cpu: float
    peak_bytes: int
    stdout: str
    # The part of `cpu` that is not the operating system's.
    user: float = 0


def measure(command: Sequence[object], **environment: str) -> Measured:
    """CPU time and peak memory are those of the process and the children that it waits for."""
    # A child's peak starts at its parent's size, so a small launcher stands between.
    launcher = (
        "import os,sys;child=os.posix_spawnp(sys.argv[2],sys.argv[2:],os.environ);"
        "_,status,used=os.wait4(child,0);"
        "open(sys.argv[1],'w').write(f'{used.ru_utime} {used.ru_stime} {used.ru_maxrss}');"
        "sys.exit(status!=0)"
    )
    with tempfile.NamedTemporaryFile("r") as usage:
        started = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-S", "-c", launcher, usage.name, *map(str, command)],
            capture_output=True,
            text=True,
            env=os.environ | environment,
            check=False,
        )
        wall = time.perf_counter() - started
        if done.returncode:
            raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
        user, system, peak_kib = map(float, usage.read().split())
    return Measured(wall, user + system, int(peak_kib) * 1024, done.stdout, user)


def shardmill(*args: object) -> list[str]:
    return [sys.executable, "-m", "shardmill", *map(str, args)]


@contextmanager
def fresh_home() -> Iterator[str]:
    """A home with no server yet. Any that starts in it is stopped at the end."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("PREFECT_API_URL", None)
        os.environ.update(
            SHARDMILL_HOME=folder, PREFECT_HOME=f"{folder}/client", SHARDMILL_PORT="0"
        )
        try:
            yield folder
        finally:
            measure(shardmill("server", "stop"))
            os.environ.clear()
            os.environ.update(before)


@contextmanager
def running_server() -> Iterator[None]:
    with fresh_home():
        measure(shardmill("server", "start"))
        yield
