"""A year of nightly appends under a rolling window: day 365 beside day 60."""

import argparse
import json
import shutil
from pathlib import Path
from statistics import median

from benchmarks.click_logs import DATA
from benchmarks.logs import write_events
from benchmarks.measure import Measured, measure, running_server, shardmill

RECIPE = """
label: click
time: {column: time, format: unix}
features:
  - {columns: [user, category], ops: categorify}
  - {columns: item, ops: {categorify: {shared: item}}}
  - {columns: price, ops: {bucketize: {quantiles: 32}}}
  - columns: item
    names: history
    history: {by: user, last: 20, within: 7d}
    ops: {categorify: {shared: item}}
  - {columns: click, names: rate_1d, window: {by: item, over: 1d, take: mean}}
output: {format: parquet, id_type: int32}
"""
OPTIONS = {"append": True, "keep": "30", "grow": True, "reuse_ids": True, "settle_seconds": 0}
FLAGS = "--append", "--keep", 30, "--grow", "--reuse-ids", "--settle-seconds", 0, "--json"
REPEATS = 5
FOLDER = DATA / "year"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows-per-day", type=int, default=100_000)
    parser.add_argument("--days", type=int, nargs=2, default=[60, 365])
    parser.add_argument("--only", choices=["append", "measure"], help="Run one of the two halves.")
    args = parser.parse_args(argv)
    with running_server():
        if args.only != "measure":
            _append_all(args.rows_per_day, args.days)
        if args.only != "append":
            _compare(args.days)


def _append_all(rows_per_day: int, compared: list[int]) -> None:
    """One run a day, with every input left in place. Keeps the eve of each compared day."""
    from shardmill.flows.ctr import ctr

    shutil.rmtree(FOLDER, ignore_errors=True)
    days = compared[-1]
    write_events(FOLDER / "year", rows_per_day * days, days)
    (FOLDER / "recipe.yaml").write_text(RECIPE)
    for day in range(1, days + 1):
        if day in compared:
            shutil.copytree(FOLDER / "out", FOLDER / f"eve-{day}")
        _deliver(day)
        ctr(FOLDER / "days", FOLDER / "out", recipe=FOLDER / "recipe.yaml", **OPTIONS)


def _deliver(last: int) -> None:
    """Make the folder of inputs hold the days up to one."""
    (FOLDER / "days").mkdir(exist_ok=True)
    for path in (FOLDER / "year").iterdir():
        day = int(path.stem.removeprefix("day_"))
        delivered = FOLDER / f"days/day_{day:03}.csv"
        if day > last:
            delivered.unlink(missing_ok=True)
        elif not delivered.exists():
            delivered.symlink_to(path)


def _compare(days: list[int]) -> None:
    """Run each compared day as a whole process, in turns."""
    runs: dict[int, list[Measured]] = {day: [] for day in days}
    disk = {}
    for _ in range(REPEATS):
        for day in days:
            shutil.rmtree(out := FOLDER / "out")
            shutil.copytree(FOLDER / f"eve-{day}", out)
            _deliver(day)
            recipe = "--recipe", FOLDER / "recipe.yaml"
            runs[day].append(
                measure(shardmill("ctr", FOLDER / "days", "--out", out, *recipe, *FLAGS))
            )
            disk[day] = bytes_in(out)
    figures = {
        "seconds": [median(run.wall for run in runs[day]) for day in days],
        "peak MB": [median(run.peak_bytes for run in runs[day]) / 1e6 for day in days],
        "disk MB": [disk[day] / 1e6 for day in days],
        "tokens": [json.loads(runs[day][0].stdout)["days"][-1]["vocabulary"] for day in days],
    }
    print(f"{'day':8} {days[0]:12} {days[1]:12}  ratio")
    for name, (early, late) in figures.items():
        print(f"{name:8} {early:12,.2f} {late:12,.2f} {late / early:6.2f}")
    record = json.loads(runs[days[-1]][0].stdout)["days"]
    print(f"Highest unseen share in {len(record)} days: {max(day['unseen'] for day in record):.4%}")


def bytes_in(folder: Path, *, with_cache: bool = True) -> int:
    """Hidden files too, and each linked file once."""
    paths = (path for path in folder.rglob("*") if with_cache or ".shardmill" not in path.parts)
    files = (path.stat() for path in paths if path.is_file())
    return sum({file.st_ino: file.st_size for file in files}.values())
