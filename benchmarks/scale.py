"""The main job at the size of Criteo's Kaggle file, beside the floor and in other settings."""

import argparse
import json
import shutil
import sys
from pathlib import Path

from benchmarks.click_logs import (
    DATA,
    OUT,
    generated_log,
    level_the_ground,
    line,
    run_ours,
    slice_of,
)
from benchmarks.measure import Measured, measure, running_server

FLOOR = Path(__file__).with_name("peers") / "floor.py"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=45_800_000)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(argv)
    with running_server():
        log, rows = generated_log(args.rows), args.rows
        ours = _our_runs(log, rows, args.repeats)
        _against_the_floor(log, rows, ours["tfrecord"])
        _against_itself(log, rows, ours)
    shutil.rmtree(OUT)


def _our_runs(log: Path, rows: int, repeats: int) -> dict[str, Measured]:
    """Each setting's median run. They take turns, so that a slow spell does not hit only one."""
    settings = {
        "tfrecord": [],
        "1 worker": ["--workers", 1],
    }
    rounds = [
        {name: run_ours(log, *flags) for name, flags in settings.items()} for _ in range(repeats)
    ]
    medians = {}
    for name in settings:
        runs = sorted((each[name] for each in rounds), key=lambda run: run.wall)
        medians[name] = runs[repeats // 2]
        print(f"{name}: {', '.join(f'{run.wall:.1f} s' for run in runs)}")
    return medians


def _against_the_floor(log: Path, rows: int, ours: Measured) -> None:
    line("shardmill", rows, ours, f"{rows / ours.wall:,.0f} rows/s")
    level_the_ground(log)
    size = json.loads(ours.stdout)["bytes"]
    floor = measure([sys.executable, FLOOR, log, OUT, size])
    remark = f"we take {ours.wall / floor.wall:.1f} times it"
    line(f"floor for {size / 1e9:.1f} GB", rows, floor, remark)


def _against_itself(log: Path, rows: int, ours: dict[str, Measured]) -> None:
    usual, single = ours["tfrecord"], ours["1 worker"]
    line("1 worker", rows, single, f"2 are {single.wall / usual.wall:.2f} times as fast")
    tenth, copies = slice_of(log, rows // 10), DATA / "copies"
    shutil.rmtree(copies, ignore_errors=True)
    copies.mkdir()
    for number in range(10):
        # A row more each, since inputs with the same content are read once.
        with shutil.copyfile(tenth, copies / f"day_{number}").open("ab") as copy:
            copy.write(slice_of(log, number + 1).read_bytes())
    line("a tenth of the rows", rows // 10, run_ours(tenth))
    line("that tenth, ten times", rows, run_ours(copies), "the same vocabulary")
    shutil.rmtree(copies)
