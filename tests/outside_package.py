"""Installing the example of another package's plugins, and running Python beside it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def install(folder):
    """The folder to put on the search path, named as an installer would name it."""
    return shutil.copytree(ROOT / "tests/contracts/outside_package", folder / "site-packages")


def environment(*first):
    search_path = [*map(str, first), *filter(None, [os.getenv("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(search_path)}


def python(program, *first):
    """What a program prints, with some folders first on its search path."""
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=first[0],
        env=environment(*first),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
