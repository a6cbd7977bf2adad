"""A `shardmill` command that starts at once, as a fork of a process that has done the imports.

Imports are four fifths of a small run. Tests of start-up, signals or limits use the real command.
"""

import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent


@contextmanager
def warm_command():
    """The path of the command, which is named `shardmill` so that its folder can go on the PATH."""
    with tempfile.TemporaryDirectory() as folder:
        address, command = Path(folder, "socket"), Path(folder, "shardmill")
        client = shlex.join([sys.executable, "-IS", str(HERE / "client.py"), str(address)])
        command.write_text(f'#!/bin/sh\nexec {client} "$@"\n')
        command.chmod(0o700)
        parent, pipe = [sys.executable, "-P", HERE / "parent.py", address], subprocess.PIPE
        with subprocess.Popen(parent, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:
            assert process.stdout.readline() == "ready\n"
            yield command
