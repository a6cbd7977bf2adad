"""A real PostgreSQL on loopback, which asks for a password."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

PASSWORD = "s3cret &/word"


@pytest.fixture(scope="module")
def postgres():
    programs = [shutil.which("initdb"), *glob.glob("/usr/lib/postgresql/*/bin/initdb")]
    if not (initdb := next(filter(None, programs), None)):
        pytest.skip("needs PostgreSQL's initdb")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        user = "nobody" if os.getuid() == 0 else None  # it refuses to run as root
        if user:
            shutil.chown(folder, user)
        call = partial(subprocess.run, cwd=folder, user=user, check=True, timeout=120)
        call([initdb, "-D", "data", "-U", "mill", "-A", "scram-sha-256", "--pwfile=password", "-N"])
        control = [Path(initdb).with_name("pg_ctl"), "-D", "data"]
        call([*control, "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start"])
        yield f"postgresql://mill@127.0.0.1:{port}/postgres"
        call([*control, "-m", "immediate", "stop"])
