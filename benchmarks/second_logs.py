"""Labels and windows from a log of orders, beside DuckDB."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.click_logs import DATA, OUT, PROGRAMS, level_the_ground, line, run_ours
from benchmarks.events import DUCKDB, generated_events, require_same_values
from benchmarks.measure import measure, running_server
from benchmarks.rivals import python_with

RECIPE = """
time: {column: time, format: unix}
logs:
  orders: {path: orders/, time: {column: time, format: unix}}
label: {name: bought, from: orders, on: [user, item], within: 7d}
features:
  - {columns: [user, item], type: int64}
  - columns: cents
    names: spent_30d
    type: float64
    window: {from: orders, by: user, over: 30d, take: sum}
  - {columns: cents, names: sold_1d, window: {from: orders, by: item, over: 1d, take: count}}
output: {format: parquet}
"""
DAY, IMPRESSIONS_AN_ORDER = 86_400, 20


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    rows = parser.parse_args(argv).rows
    log, small = generated_events(rows), generated_events(rows // 10)
    recipe, python = _with_orders(log), python_with("duckdb", DUCKDB)
    with running_server():
        run_ours(small, "--recipe", _with_orders(small), "--final")  # compiles the kernels
        ours = run_ours(log, "--recipe", recipe, "--final")
    line("shardmill", rows, ours)
    level_the_ground(log, theirs := DATA / "duckdb")
    program = PROGRAMS / "labels_with_duckdb.py"
    run = measure([python, program, log, recipe.with_name("orders"), theirs / "all.parquet"])
    require_same_values("duckdb", theirs / "all.parquet")
    line("duckdb", rows, run, f"the same values; we take {ours.wall / run.wall:.2f} of its time")
    shutil.rmtree(theirs)
    shutil.rmtree(OUT)


def _with_orders(log: Path) -> Path:
    """A recipe with its log of orders. They follow impressions, by two days on average."""
    folder = log.with_name(f"{log.name}-orders")
    if not (recipe := folder / "recipe.yaml").exists():
        random, drawn = np.random.default_rng(0), []
        for day in map(pa.csv.read_csv, sorted(log.iterdir())):
            rows = day.take(random.integers(0, len(day), len(day) // IMPRESSIONS_AN_ORDER))
            delays = random.exponential(2 * DAY, len(rows)).astype(np.int64)
            columns = {"user": rows["user"], "item": rows["item"]}
            columns["time"] = rows["time"].to_numpy() + delays
            drawn.append(pa.table(columns | {"cents": random.integers(100, 20_000, len(rows))}))
        (folder / "orders").mkdir(parents=True, exist_ok=True)
        pa.csv.write_csv(pa.concat_tables(drawn).sort_by("time"), folder / "orders/all.csv")
        recipe.write_text(RECIPE)
    return recipe
