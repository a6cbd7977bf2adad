"""The warm command stands for the real one."""

import subprocess

import psutil
import pytest

from tests.api import wait_for


@pytest.mark.parametrize("arguments", ["--version", "verify nowhere --json"])
def test_it_prints_and_ends_as_the_real_command_does(cli, arguments):
    fork, real = (cli(*arguments.split(), cold=cold) for cold in (False, True))

    assert (fork.stdout, fork.stderr) == (real.stdout, real.stderr)
    assert fork.returncode == real.returncode


def test_a_kill_ends_its_fork(server, warm, tmp_path):
    def forks():
        children = psutil.Process().children(recursive=True)
        found = (child.as_dict(["pid", "cwd"]) for child in children)
        return [each for each in found if each["cwd"] == str(tmp_path)]

    command = [warm, "ctr", "demo:2000", "--out", "out", "--rows-per-shard", "1"]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as client:
        assert client.stderr.readline().startswith(b"Run: ")
        assert len(forks()) == 2
        client.kill()

    wait_for(lambda: not forks())
    assert not (tmp_path / "out/manifest.json").exists()
