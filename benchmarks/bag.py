"""Drawing one bag, against NumPy's `default_rng().random(n) < f`; then the flow on a LETOR file."""

import argparse
import os
import tempfile
import timeit

import numpy as np

from benchmarks.measure import measure, running_server, shardmill
from shardmill import BaggingProvider
from shardmill.plugins.jobs.bag.demo import write_ranking

FRACTION = 0.7


def compare_draws(rows: int, repeats: int) -> None:
    BaggingProvider(100)  # loads the kernels
    contenders = {
        "BaggingProvider(n, f)": lambda: BaggingProvider(rows, FRACTION),
        "default_rng().random(n) < f": lambda: np.random.default_rng().random(rows) < FRACTION,
        "BaggingProvider(n, f).train": lambda: BaggingProvider(rows, FRACTION).train,
        "flatnonzero(default_rng().random(n) < f)": lambda: np.flatnonzero(
            np.random.default_rng().random(rows) < FRACTION
        ),
    }
    for name, draw in contenders.items():
        seconds = min(timeit.repeat(draw, number=1, repeat=repeats))
        print(f"{name:42} {rows:,} rows: {seconds:.3f} s")


def time_flow(rows: int) -> None:
    with running_server(), tempfile.TemporaryDirectory() as folder:
        bag = ["bag", write_ranking(folder, rows), "--bags", "3", "--settle-seconds", "0"]
        measure(
            shardmill("bag", "demo:1000", "--write-files", "--out", os.path.join(folder, "warm"))
        )
        for name, flags in {"membership": [], "files": ["--write-files"]}.items():
            run = measure(shardmill(*bag, *flags, "--out", os.path.join(folder, name)))
            peak = run.peak_bytes / 2**20
            print(f"3 bags as {name}, {rows:,} rows: {run.wall:.1f} s, peak {peak:,.0f} MiB")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--flow-rows", type=int, default=5_000_000, help="0 leaves the flow out")
    options = parser.parse_args(argv)
    compare_draws(options.rows, options.repeats)
    if options.flow_rows:
        time_flow(options.flow_rows)


if __name__ == "__main__":
    main()
