"""The main job, its first run ever, and the other Criteo recipes."""

import argparse
from statistics import median

from benchmarks.click_logs import OUT, generated_log, level_the_ground, line, run_ours, slice_of
from benchmarks.measure import fresh_home, measure, shardmill
from shardmill.plugins.jobs.ctr.built_in import built_in_recipes


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    rows = parser.parse_args(argv).rows
    log = generated_log(rows)
    with fresh_home() as home:
        level_the_ground(log)
        first = measure(shardmill("ctr", log, "--out", OUT), NUMBA_CACHE_DIR=f"{home}/kernels")
        line("first run ever", rows, first, "with the server's start and compilation")

        runs = [run_ours(log) for _ in range(3)]
        for run in runs:
            line("criteo", rows, run, f"{rows / run.wall:,.0f} rows/s")
        for recipe in built_in_recipes():
            if recipe.startswith("criteo-"):
                run_ours(slice_of(log, 100_000), "--recipe", recipe)
                run = run_ours(log, "--recipe", recipe)
                share = median(each.wall for each in runs) / run.wall
                line(recipe, rows, run, f"{share:.2f} of criteo's rows/s")
