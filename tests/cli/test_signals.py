"""Python drops what a signal's handler raises inside a finalizer. The signal must still count."""

import subprocess
import sys

import pytest

from shardmill.deployments.loading import SHIPPED

SIGNAL_AT_THE_FIRST_NEWS = """
import builtins, signal, sys
from shardmill.cli.main import run

class Dropped:
    def __del__(self):
        signal.raise_signal(signal.{signal})

def print_and_signal(text="", **options):
    if "UI: " in text or "Run: " in text:
        Dropped()

signal.signal(signal.SIGINT, signal.default_int_handler)
builtins.print = print_and_signal
sys.exit(run(sys.argv[1:]))
"""


@pytest.mark.parametrize(
    ("signal", "command", "exit_code"),
    [
        ("SIGTERM", ["serve", SHIPPED / "bag.yaml"], 0),
        ("SIGINT", ["serve", SHIPPED / "bag.yaml"], 0),
        ("SIGTERM", ["ctr", "demo:20000", "--out", "out", "--rows-per-shard", "1000"], 130),
    ],
)
def test_a_signal_inside_a_finalizer_stops_the_command(
    server, tmp_path, signal, command, exit_code
):
    program = [sys.executable, "-c", SIGNAL_AT_THE_FIRST_NEWS.format(signal=signal), *command]

    ended = subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    assert ended.returncode == exit_code, ended.stderr
    assert "Traceback" not in ended.stderr
    assert not (tmp_path / "out/manifest.json").exists()
