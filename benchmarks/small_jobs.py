"""What a developer waits for: help, tiny runs, the first run, and one row at serving time."""

import os
import shutil
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.preprocessing import KBinsDiscretizer, OrdinalEncoder

import shardmill as library
from benchmarks.click_logs import OUT, generated_log, slice_of
from benchmarks.measure import fresh_home, measure, shardmill
from shardmill.server import control

BARE_FLOW = "from prefect import flow, task\none = task(lambda: 1)\nflow(lambda: one())()"
ROUNDS = 7
COUNTS, TOKENS = [f"I{n}" for n in range(1, 14)], [f"C{n}" for n in range(1, 27)]


def main(argv: list[str] | None = None) -> None:
    log = generated_log(10_000_000)
    tiny_run = shardmill("ctr", slice_of(log, 1000), "--out", OUT, "--settle-seconds", 0)
    bare = [sys.executable, "-c", BARE_FLOW]
    with fresh_home() as home, tempfile.TemporaryDirectory() as other:
        temporary = measure(
            bare,
            PREFECT_HOME=other,
            PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="120",
            **control.NO_TELEMETRY,
        ).wall
        shutil.rmtree(OUT, ignore_errors=True)
        first = measure(tiny_run, NUMBA_CACHE_DIR=f"{home}/kernels").wall
        _show("first run ever", first, temporary, "a bare flow on Prefect's temporary server")

        os.environ.update(control.NO_TELEMETRY | control.ensure_running().client_environment)
        commands = {
            "import prefect": [sys.executable, "-c", "import prefect"],
            "a bare flow": bare,
            "1,000 rows": tiny_run,
            "fully cached": tiny_run,
            "--help": shardmill("ctr", "--help"),
            "inspect": shardmill("inspect", OUT),
            "a mistake": ["sh", "-c", '! "$@"', "sh", *shardmill("ctr", "--workers", "x")],
        }
        times: dict[str, list[float]] = {name: [] for name in commands}
        for _ in range(ROUNDS):
            shutil.rmtree(OUT)
            for name, command in commands.items():
                time.sleep(0.5)  # for the server to record the last run
                times[name].append(measure(command).wall)
        for name in list(commands)[2:]:
            yardstick = "a bare flow" if commands[name] is tiny_run else "import prefect"
            _show(name, median(times[name]), median(times[yardstick]), yardstick)
        for rows in (10_000, 1_000_000):
            _one_row(slice_of(log, rows), rows)


def _one_row(log: Path, rows: int) -> None:
    measure(shardmill("ctr", log, "--out", OUT, "--settle-seconds", 0))
    names = ["label", *COUNTS, *TOKENS]
    frame = pd.read_csv(log, sep="\t", names=names, dtype=dict.fromkeys(TOKENS, object))
    filled = frame.fillna(dict.fromkeys(COUNTS, 0))
    steps = make_column_transformer(
        (KBinsDiscretizer(1000, encode="ordinal", strategy="uniform"), COUNTS),
        (OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1), TOKENS),
    ).fit(filled)
    dataset, row, filled_row = library.load(OUT), frame[7:8], filled[7:8]
    ours, theirs = (
        _seconds(lambda: dataset.transform(row)),
        _seconds(lambda: steps.transform(filled_row)),
    )
    print(
        f"one row, fitted on {rows:,}: {ours * 1e3:.2f} ms, "
        f"{theirs / ours:.1f} times as fast as scikit-learn ({theirs * 1e3:.1f} ms)"
    )


def _seconds(call: Callable[[], object]) -> float:
    return median(timeit.repeat(call, number=1, repeat=15))


def _show(name: str, seconds: float, other: float, other_name: str) -> None:
    print(f"{name:16} {seconds:6.2f} s, {seconds / other:.2f} times {other_name} ({other:.2f} s)")
