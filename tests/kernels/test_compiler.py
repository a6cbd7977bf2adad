"""The kernels' cache. It rests on private parts of Numba: these fail if one of them changes."""

import json
import os
import subprocess
import sys

import pytest

MODULE = """
import json, sys
from shardmill.kernels.compiler import kernel

@kernel
def total(count):
    return count * 2

result = int(total(5))
loaded = sum(total.stats.cache_hits.values())
print(json.dumps([result, loaded, "numba.np.linalg" in sys.modules]))
"""


def run(folder, **variables):
    """The kernel's result, whether it came from the cache, and whether the compiler loaded."""
    inherited = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment = inherited | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-c", "import module"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


@pytest.fixture
def read_only(tmp_path):
    """A module beside which, and a home in which, even root can make no folder."""
    (tmp_path / "module.py").write_text(MODULE)
    (file := tmp_path / "__pycache__").touch()
    return {"HOME": file, "XDG_CACHE_HOME": file, "SHARDMILL_HOME": file}


def test_kernels_are_cached_in_our_home_and_load_without_the_compiler(tmp_path, read_only):
    variables = read_only | {"SHARDMILL_HOME": tmp_path / "home"}

    assert run(tmp_path, **variables) == [10, 0, True]
    assert list((tmp_path / "home").rglob("*total*.nbc"))
    assert run(tmp_path, **variables) == [10, 1, False]


def test_with_nowhere_to_write_kernels_still_run(tmp_path, read_only):
    assert run(tmp_path, **read_only) == [10, 0, True]
