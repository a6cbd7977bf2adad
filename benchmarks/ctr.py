"""The main job's CPU time beside that of other recipes on the same rows, all to Parquet."""

import argparse
import shutil
from statistics import median

import yaml

from benchmarks.click_logs import DATA, OUT, generated_log, line, run_ours, slice_of
from benchmarks.measure import Measured, running_server
from shardmill.plugins.jobs.ctr.loading import load_recipe

WITH_A_SPLIT = "criteo with a split"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--recipes", nargs="+", default=[WITH_A_SPLIT, "criteo-nvtabular"])
    args = parser.parse_args(argv)
    log = generated_log(args.rows)
    recipe = load_recipe("criteo").model_dump(mode="json", exclude_defaults=True)
    recipe["split"] = {"fractions": {"train": 0.9, "test": 0.1}}
    (split := DATA / "split.yaml").write_text(yaml.safe_dump(recipe))
    options = {
        name: ("--recipe", split if name == WITH_A_SPLIT else name, "--format", "parquet")
        for name in ("criteo", *args.recipes)
    }
    runs: dict[str, list[Measured]] = {name: [] for name in options}
    with running_server():
        for own in options.values():
            run_ours(slice_of(log, 500_000), *own)  # compiles the kernels
        for _ in range(args.repeats):
            for name, own in options.items():
                runs[name].append(run_ours(log, *own))
    plain = median(run.cpu for run in runs["criteo"])
    for name, measured in runs.items():
        middle = sorted(measured, key=lambda run: run.cpu)[len(measured) // 2]
        line(name, args.rows, middle, f"{middle.cpu / plain:.2f} of criteo's CPU time")
    shutil.rmtree(OUT)
