"""How much of the main job only one core can do, and the speed-up that this allows."""

import argparse
import shutil
import time
from pathlib import Path

import numpy as np

from benchmarks.click_logs import DATA, OUT, generated_log, level_the_ground, run_ours, slice_of
from benchmarks.measure import measure, running_server, shardmill
from benchmarks.rivals import python_with
from shardmill.kernels import delimited
from shardmill.plugins.formats.dialect import padded

SAMPLES_A_SECOND = 100


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args(argv).rows
    log = generated_log(rows)
    # Enough rows to load every kernel. What this run takes counts as start-up.
    small = slice_of(log, 200_000)
    with running_server():
        run_ours(small)
        start, whole = (run_ours(each, "--workers", 1) for each in (small, log))
        in_python = _seconds_with_the_gil(log) - _seconds_with_the_gil(small)
    shutil.rmtree(OUT)
    cpu, counting = whole.cpu - start.cpu, _seconds_to_count(log)
    print(f"Start-up takes {start.wall:.1f} s, and the rest {cpu:.1f} s of CPU.")
    print(f"Holding the GIL: {in_python:.2f} s, {in_python / cpu:.1%}")
    print(f"Counting rows: {counting:.2f} s, {counting / cpu:.1%}")
    serial = (in_python + counting) / cpu
    for cores in (16, 64):
        print(
            f"By Amdahl's law, {cores} cores: {1 / (serial + (1 - serial) / cores):.1f} times one"
        )


def _seconds_with_the_gil(log: Path) -> float:
    spy, stacks = python_with("py-spy", ("py-spy",)).with_name("py-spy"), DATA / "stacks.txt"
    level_the_ground(log)
    job = shardmill("ctr", log, "--out", OUT, "--settle-seconds", 0, "--workers", 1)
    # Pausing the job for each sample would stretch the time that is measured.
    sampling = (
        "--gil",
        "--nonblocking",
        "--rate",
        SAMPLES_A_SECOND,
        "--format",
        "raw",
        "--output",
        stacks,
    )
    # It may find its child gone before it has waited for it, and call that a failure.
    measure(
        [
            "sh",
            "-c",
            '"$@"; test -s "$0"',
            OUT / "manifest.json",
            spy,
            "record",
            *sampling,
            "--",
            *job,
        ]
    )
    samples = sum(int(line.rpartition(" ")[2]) for line in stacks.read_text().splitlines())
    stacks.unlink()
    return samples / SAMPLES_A_SECOND


def _seconds_to_count(log: Path) -> float:
    """Rows are counted in order, since only the text before a line end says if it is in quotes."""
    state, cuts, seconds = np.zeros(delimited.STATE_SIZE, np.int64), np.empty((9, 3), np.int64), []
    with log.open("rb") as file:
        while chunk := file.read(4 << 20):
            data, size = padded(chunk)
            started = time.process_time()
            delimited.count_rows(data, size, 9, 10, False, (1 << 60,) * 4, state, cuts)
            seconds.append(time.process_time() - started)
    return sum(seconds[1:])  # the first call loads the kernel


if __name__ == "__main__":
    main()
