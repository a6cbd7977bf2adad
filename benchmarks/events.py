"""Histories and windows beside DuckDB and Polars, at two sizes, and on a log in random order."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.click_logs import DATA, GENERATOR, OUT, level_the_ground, line, run_ours
from benchmarks.measure import measure, running_server
from benchmarks.rivals import python_with
from shardmill.core.manifest import read_manifest
from shardmill.tables.rebatch import rebatch

TOOLS = GENERATOR.parent
RECIPE = "--recipe", TOOLS.parent / "events/click-features.yaml"
PEERS = {"duckdb": ("duckdb==2.0.1",), "polars": ("polars==2.2.0", "numpy")}
BATCH_ROWS = 1 << 17


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=20_000_000)
    rows = parser.parse_args(argv).rows
    log, tenth = generated_events(rows), generated_events(rows // 10)
    with running_server():
        run_ours(tenth, *RECIPE)  # compiles the kernels
        small = run_ours(tenth, *RECIPE)
        line("shardmill", rows // 10, small)
        line("shardmill, random order", rows, run_ours(_in_random_order(log), *RECIPE))
        ours = run_ours(log, *RECIPE)
        line("shardmill", rows, ours, f"{ours.wall / small.wall:.1f} times as long as a tenth")
        for name, requirements in PEERS.items():
            python, theirs = python_with(name, requirements), DATA / name
            level_the_ground(log, theirs)
            run = measure([python, TOOLS / "event_peers.py", name, log, theirs / "all.parquet"])
            require_same_values(name, theirs / "all.parquet")
            line(
                name, rows, run, f"the same values; we are {run.wall / ours.wall:.1f} times as fast"
            )
            shutil.rmtree(theirs)
    shutil.rmtree(OUT)


def generated_events(rows: int, days: int = 30) -> Path:
    """A folder with one CSV file for each day."""
    folder = DATA / (f"events-{rows}" if days == 30 else f"events-{rows}-in-{days}")
    if not folder.exists():
        draft = folder.with_suffix(".part")
        command = [sys.executable, TOOLS / "make_events.py", draft, str(rows), str(days)]
        subprocess.run(command, check=True)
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
