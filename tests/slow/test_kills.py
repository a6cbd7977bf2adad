"""The long forms of the tests that kill runs."""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks import kill_runs


def test_a_run_killed_in_any_stage_resumes_byte_identical(server, tmp_path):
    trials = kill_runs.run_trials(tmp_path, kills=10, rows=20_000, seed=1)

    assert [trial.problems for trial in trials] == [[]] * 10
    assert any(trial.was_killed for trial in trials)


def test_many_random_histories_lose_and_double_no_row():
    command = [sys.executable, "-m", "tests.fuzz.repeated_runs", "--sequences", "60"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["steps"]["kill (append) landed"] > 10
