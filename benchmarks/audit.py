"""What the audit and the report add to the main job.

Whole runs differ by more than that from one to the next. So this times their own functions inside
real runs. Blocks are sampled on every core at once, so that time is divided by the cores. The
upper bound does not divide it.
"""

import argparse
import json
import shutil
import sys
import time
from collections import Counter
from functools import wraps
from importlib import import_module
from pathlib import Path
from statistics import median

from benchmarks.click_logs import DATA, OUT, generated_log, level_the_ground, run_ours, slice_of
from benchmarks.measure import measure, running_server
from shardmill.core.pool import usable_cores

PARALLEL = "sampling the blocks"
PARTS = {
    PARALLEL: ["shardmill.engine.write.sampler:Sampler.add"],
    "looking up the sample's tokens": ["shardmill.engine.write.sampler:Sampler.finish"],
    "the audit": [
        "shardmill.stages.ctr.publish:audit_new_rows",
        "shardmill.stages.ctr.dataset:whole_audit",
    ],
    "the whole report": [
        "shardmill.stages.ctr.dataset:audit_sections",
        "shardmill.stages.publish:as_page",
    ],
}
TIMES = DATA / "audit-times.json"


def timed_command(argv: list[str]) -> int:
    """Run a command in this process, and leave the seconds of each part in `TIMES`."""
    from shardmill.cli.main import run

    calls: list[tuple[str, float]] = []

    def timed(part, function):
        @wraps(function)
        def call(*args, **options):
            started = time.perf_counter()
            try:
                return function(*args, **options)
            finally:
                calls.append((part, time.perf_counter() - started))

        return call

    for part, places in PARTS.items():
        for place in places:
            module, _, path = place.partition(":")
            *owners, name = path.split(".")
            owner = import_module(module)
            owner = getattr(owner, owners[0]) if owners else owner
            setattr(owner, name, timed(part, getattr(owner, name)))
    code, seconds = run(argv), Counter[str]()
    for part, taken in calls:
        seconds[part] += taken
    TIMES.write_text(json.dumps(seconds))
    return code


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", type=Path, default=OUT)
    args = parser.parse_args(argv)
    log, runs = generated_log(args.rows), []
    job = ["ctr", log, "--out", args.out, "--json", "--settle-seconds", 0, "--format", "parquet"]
    with running_server():
        run_ours(slice_of(log, 500_000), "--format", "parquet", out=args.out)  # compiles kernels
        for _ in range(args.repeats):
            level_the_ground(log, args.out)
            wall = measure([sys.executable, "-m", "benchmarks.audit", *job]).wall
            runs.append((wall, json.loads(TIMES.read_text())))
    shutil.rmtree(args.out)
    for part in PARTS:
        print(f"{part:32} {median(seconds[part] for _, seconds in runs):6.3f} s")
    print(f"{'a whole run':32} {median(wall for wall, _ in runs):6.1f} s")
    for name, cores in (("added", usable_cores()), ("added, at most", 1)):
        shares = []
        for wall, seconds in runs:
            added = sum(seconds.values()) - seconds[PARALLEL] * (1 - 1 / cores)
            shares.append(added / (wall - added))
        print(f"{name:32} {median(shares):8.1%}")


if __name__ == "__main__":
    sys.exit(timed_command(sys.argv[1:]))
