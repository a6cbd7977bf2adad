"""The main job beside the fastest Polars program that we know."""

import argparse
import shutil
from statistics import median

import numpy as np
import pyarrow.parquet as pq

import shardmill
from benchmarks.click_logs import (
    DATA,
    OUT,
    PROGRAMS,
    generated_log,
    level_the_ground,
    line,
    run_ours,
    slice_of,
)
from benchmarks.measure import measure, running_server
from benchmarks.rivals import python_with

PROGRAM = PROGRAMS / "with_polars.py"
REQUIREMENTS = ("polars==2.2.0", "numpy")
THEIRS = DATA / "polars"
BATCH_ROWS = 1 << 18


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10_000_000, 45_800_000])
    sizes = parser.parse_args(argv).rows
    python = python_with("polars", REQUIREMENTS)
    with running_server():
        # Compiles the kernels, with enough tokens for codes of either width.
        run_ours(slice_of(generated_log(min(sizes)), 500_000), "--format", "parquet")
        for rows in sizes:
            log = generated_log(rows)
            # Polars runs between our runs, so that a slow spell is likely to hit both.
            ours = [run_ours(log, "--format", "parquet")]
            level_the_ground(log, THEIRS)
            theirs = measure([python, PROGRAM, log, THEIRS])
            ours += [run_ours(log, "--format", "parquet") for _ in range(2)]
            _require_same_ids(rows)
            line("Polars", rows, theirs, "gives the same ids")
            for run in ours:
                line("shardmill", rows, run)
            print(
                f"{theirs.wall / median(run.wall for run in ours):.1f} times as fast, by the median"
            )
    for folder in (OUT, THEIRS):
        shutil.rmtree(folder)


def _require_same_ids(rows: int) -> None:
    ours = shardmill.load(OUT).batches(batch_size=BATCH_ROWS)
    theirs = pq.ParquetFile(THEIRS / "train.parquet").iter_batches(BATCH_ROWS)
    for own, other in zip(ours, theirs, strict=True):
        ids = np.column_stack([column.to_numpy() for column in other.columns])
        if not np.array_equal(np.column_stack(list(own.values())), ids):
            raise SystemExit("Polars and shardmill disagree.")
        rows -= len(ids)
    if rows:
        raise SystemExit(f"Both lack {rows:,} rows.")
