"""Histories and windows beside DuckDB, at two sizes, and on a log in random order."""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.click_logs import DATA, OUT, PROGRAMS, level_the_ground, line, run_ours
from benchmarks.logs import write_events
from benchmarks.measure import measure, running_server
from benchmarks.rivals import python_with
from shardmill.core.manifest import read_manifest
from shardmill.tables.rebatch import rebatch

RECIPE = """
label: click
time: {column: time, format: unix}
features:
  - {columns: user, ops: categorify}
  - {columns: item, ops: {categorify: {shared: item}}}
  - columns: item
    names: history
    history: {by: user, last: 20}
    ops: {categorify: {shared: item}}
  - {columns: click, names: rows_7d, window: {by: user, over: 7d, take: count}}
  - {columns: click, names: rate_1d, window: {by: item, over: 1d, take: mean}}
output: {format: parquet, id_type: int32}
"""
DUCKDB = ("duckdb==2.0.1",)
BATCH_ROWS = 1 << 17


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    rows = parser.parse_args(argv).rows
    log, tenth = generated_events(rows), generated_events(rows // 10)
    (recipe := DATA / "events.yaml").write_text(RECIPE)
    flags, python = ("--recipe", recipe), python_with("duckdb", DUCKDB)
    with running_server():
        run_ours(tenth, *flags)  # compiles the kernels
        small = run_ours(tenth, *flags)
        line("shardmill", rows // 10, small)
        line("shardmill, random order", rows, run_ours(_in_random_order(log), *flags))
        ours = run_ours(log, *flags)
        line("shardmill", rows, ours, f"{ours.wall / small.wall:.1f} times as long as a tenth")
    level_the_ground(log, theirs := DATA / "duckdb")
    run = measure([python, PROGRAMS / "events_with_duckdb.py", log, theirs / "all.parquet"])
    require_same_values("duckdb", theirs / "all.parquet")
    line("duckdb", rows, run, f"the same values; we are {run.wall / ours.wall:.1f} times as fast")
    shutil.rmtree(theirs)
    shutil.rmtree(OUT)


def generated_events(rows: int, days: int = 30) -> Path:
    """A folder with one CSV file for each day."""
    folder = DATA / (f"events-{rows}" if days == 30 else f"events-{rows}-in-{days}")
    if not folder.exists():
        write_events(draft := folder.with_suffix(".part"), rows, days)
        draft.rename(folder)
    return folder


def _in_random_order(log: Path) -> Path:
    """The same rows in as many files, dealt out at random."""
    folder, days = log.with_name(f"{log.name}-random"), sorted(log.iterdir())
    if not folder.exists():
        table = pa.concat_tables(map(pa.csv.read_csv, days)).combine_chunks()
        order = np.random.default_rng(0).permutation(len(table))
        (draft := folder.with_suffix(".part")).mkdir(exist_ok=True)
        for day, rows in zip(days, np.array_split(order, len(days)), strict=True):
            pa.csv.write_csv(table.take(rows), draft / day.name)
        draft.rename(folder)
    return folder


def require_same_values(peer: str, path: Path) -> None:
    shards = read_manifest(str(OUT)).shards
    ours = (batch for file in shards for batch in pq.ParquetFile(OUT / file.name).iter_batches())
    theirs = pq.ParquetFile(path).iter_batches()
    for own, other in zip(rebatch(ours, BATCH_ROWS), rebatch(theirs, BATCH_ROWS), strict=True):
        for name in own.column_names:
            mine, its = own[name], other[name]
            if name == "history":  # DuckDB writes an empty one as null
                is_same = mine.flatten().equals(its.flatten())
                is_same &= np.array_equal(mine.value_lengths(), its.value_lengths().fill_null(0))
            else:
                is_same = np.array_equal(mine, its)
            if not is_same:
                raise SystemExit(f"{peer} and shardmill disagree on {name}.")
