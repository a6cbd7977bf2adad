"""What the click-log benchmarks share: generated logs, and whole runs on them."""

import os
import shutil
import tempfile
from itertools import islice
from pathlib import Path

from benchmarks.logs import write_clicks
from benchmarks.measure import Measured, measure, shardmill

# Logs and the peers' environments are kept here between runs.
DATA = Path(os.environ.get("BENCHMARK_DATA") or Path(tempfile.gettempdir(), "shardmill-benchmarks"))
PROGRAMS = Path(__file__).with_name("peers")
OUT = DATA / "out"


def generated_log(rows: int) -> Path:
    path = DATA / f"log-{rows}/train.txt"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_clicks(path.with_suffix(".part"), rows)
        path.with_suffix(".part").rename(path)
    return path


def slice_of(log: Path, rows: int) -> Path:
    path = log.parent / f"first-{rows}/train.txt"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        with log.open("rb") as lines, path.with_suffix(".part").open("wb") as part:
            part.writelines(islice(lines, rows))
        path.with_suffix(".part").rename(path)
    return path


def level_the_ground(log: Path, out: Path = OUT) -> None:
    """Every run starts with an empty folder, nothing left to flush, and its input in the cache."""
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    os.sync()
    buffer = bytearray(4 << 20)
    for path in log.iterdir() if log.is_dir() else [log]:
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def run_ours(log: Path, *options: object, out: Path = OUT) -> Measured:
    level_the_ground(log, out)
    return measure(shardmill("ctr", log, "--out", out, "--json", "--settle-seconds", 0, *options))


def line(name: str, rows: int, run: Measured, remark: str = "") -> None:
    figures = f"{run.wall:7.1f} s {run.cpu:7.1f} CPU s {run.peak_bytes / 1e9:5.2f} GB"
    print(f"{name:28} {rows:>11,} rows {figures}  {remark}", flush=True)
