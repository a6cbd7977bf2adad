"""What a restated day, a new feature and seven publications cost, with 90 days kept."""

import argparse
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from benchmarks.click_logs import DATA, level_the_ground
from benchmarks.events import generated_events
from benchmarks.measure import Measured, measure, running_server, shardmill
from benchmarks.year import RECIPE, bytes_in

DAYS, PUBLICATIONS, RESTATED = 90, 7, 45
NEW_FEATURE = "  - {columns: price, names: log_price, ops: log}\noutput:"
FOLDER = DATA / "corrections"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows-per-day", type=int, default=500_000)
    count = DAYS + PUBLICATIONS - 1
    source = generated_events(parser.parse_args(argv).rows_per_day * count, days=count)
    days = sorted(source.iterdir())
    shutil.rmtree(FOLDER, ignore_errors=True)
    (inputs := FOLDER / "days").mkdir(parents=True)
    recipe = RECIPE.replace("1d", "7d")
    with running_server():
        for day in days[:DAYS]:
            (inputs / day.name).symlink_to(day)
            if day == days[1]:
                _run(recipe, out="warm-up")
        level_the_ground(inputs, FOLDER / "out")
        full, one = _run(recipe), _published_bytes()
        _show("a full run", full, full)
        for day in days[DAYS:]:
            (inputs / day.name).symlink_to(day)
            night = _run(recipe)
        _show("a new day", night, full)
        seven = _published_bytes()
        print(f"{PUBLICATIONS} publications: {seven / 1e9:.2f} GB, {seven / one:.2f} times one")
        _correct(mended := inputs / days[RESTATED - 1].name)
        _show("a restated day", _run(recipe, "--restate", mended), full)
        _show("a new feature", _run(recipe.replace("output:", NEW_FEATURE)), full)
    shutil.rmtree(FOLDER)


def _run(recipe: str, *flags: object, out: str = "out") -> Measured:
    (path := FOLDER / "recipe.yaml").write_text(recipe)
    flags = (*flags, "--append", "--keep", DAYS, "--grow", "--settle-seconds", 0)
    command = shardmill("ctr", FOLDER / "days", "--out", FOLDER / out, "--recipe", path, *flags)
    return measure(command)


def _published_bytes() -> int:
    """Without the cache, which is large after a full run and may be deleted."""
    return bytes_in(FOLDER / "out", with_cache=False)


def _correct(day: Path) -> None:
    """Take every eighth row out of a day, which changes the windows of the week after it."""
    table = pa.csv.read_csv(day)
    day.unlink()
    is_kept = pc.not_equal(pc.bit_wise_and(pa.arange(0, len(table)), 7), 0)
    pa.csv.write_csv(table.filter(is_kept), day)


def _show(name: str, run: Measured, full: Measured) -> None:
    figures = f"{run.wall:6.1f} s {run.cpu:6.1f} CPU s {run.peak_bytes / 1e9:5.2f} GB"
    print(f"{name:16} {figures}  {run.wall / full.wall:.2f} of a full run", flush=True)
