"""Beyond one machine: a vocabulary far larger than `--memory`, and Dask workers side by side."""

import argparse
import json
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from itertools import count
from pathlib import Path
from uuid import UUID

import numpy as np

from benchmarks.measure import Measured, measure, running_server, shardmill
from shardmill import load
from shardmill.core.manifest import checksum_of
from shardmill.core.sizes import size_text
from tests.cluster.stack import running_stack

HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
CHUNK_ROWS = 1 << 18
# As in Criteo's terabyte log, a few columns hold nearly all the tokens.
CARDINALITIES = [2e8] * 5 + [2e6] * 3 + [2e4] * 9 + [100] * 9
ONE_COLUMN = """
version: 1
input: {columns: [label, token], header: false, delimiter: tab}
label: label
features: [{columns: token, ops: [categorify]}]
output: {format: npy}
"""


def digits(values: np.ndarray, base: int, width: int) -> np.ndarray:
    """A field of each row, with the tab that ends it."""
    field = np.full((len(values), width + 1), ord("\t"), np.uint8)
    for place in reversed(range(width)):
        values, digit = np.divmod(values, np.uint32(base))
        field[:, place] = HEX[digit]
    return field


def tokens(numbers: np.ndarray) -> np.ndarray:
    """Distinct numbers give distinct tokens, since the factor is odd."""
    return digits(numbers.astype(np.uint32) * np.uint32(2654435761), 16, 8)


def distinct_rows(numbers: np.ndarray) -> list[np.ndarray]:
    return [digits(numbers.astype(np.uint32), 2, 1), tokens(numbers)]


def click_rows(numbers: np.ndarray) -> list[np.ndarray]:
    random = np.random.default_rng(numbers[0])

    def skewed(most: float) -> np.ndarray:
        return (most ** random.random(len(numbers))).astype(np.uint32)

    counts = [digits(skewed(999), 10, 3) for _ in range(13)]
    return [digits(skewed(99), 2, 1), *counts, *(tokens(skewed(most)) for most in CARDINALITIES)]


def generated(folder: Path, rows: int, files: int, fields: Callable) -> Path:
    if not folder.exists():
        partial = folder.with_suffix(".partial")
        partial.mkdir(parents=True, exist_ok=True)
        for day in range(files):
            start, stop = rows * day // files, rows * (day + 1) // files
            with open(partial / f"day_{day}", "wb") as file:
                for at in range(start, stop, CHUNK_ROWS):
                    lines = np.hstack(fields(np.arange(at, min(at + CHUNK_ROWS, stop))))
                    lines[:, -1] = ord("\n")
                    file.write(lines)
        partial.rename(folder)
    return folder


def run_ctr(source: object, out: Path, *flags: object) -> Measured:
    shutil.rmtree(out, ignore_errors=True)
    return measure(shardmill("ctr", source, "--out", out, "--settle-seconds", 0, "--json", *flags))


def report(name: str, run: Measured) -> None:
    result = json.loads(run.stdout)
    print(f"{name}: {run.wall:.1f} s, {result['rows'] / run.wall:,.0f} rows/s")
    print(f"  in the flow {result['seconds']:.1f} s, its process's CPU {run.cpu:.1f} s")
    stages = stage_seconds(UUID(result["run_url"].rpartition("/")[2]))
    print("  task seconds:", ", ".join(f"{stage} {spent:.1f}" for stage, spent in stages.items()))


def stage_seconds(flow_run: UUID) -> Counter[str]:
    from prefect.client.schemas.filters import FlowRunFilter

    from tests.api import client

    seconds, only = Counter[str](), FlowRunFilter(id={"any_": [flow_run]})
    with client() as api:
        for offset in count(0, 200):
            if not (page := api.read_task_runs(flow_run_filter=only, limit=200, offset=offset)):
                break
            for task in page:
                seconds[task.name.split()[0]] += task.total_run_time.total_seconds()
    return seconds


def bounded(folder: Path, source: Path, options: argparse.Namespace) -> None:
    (recipe := folder / "recipe.yaml").write_text(ONE_COLUMN)
    flags = ["--recipe", recipe, *(["--memory", options.memory] if options.memory else [])]
    run_ctr(generated(folder / "warm", 1000, 1, distinct_rows), folder / "out", *flags)
    run = run_ctr(source, folder / "out", *flags)
    report(f"{options.tokens:,} distinct tokens, --memory {options.memory}", run)
    print(f"  peak {size_text(run.peak_bytes)} ({run.peak_bytes:,} bytes)")
    seen = 0
    for batch in load(folder / "out").batches(None, 1 << 20):
        ids = batch["token"].ravel()
        assert np.array_equal(ids, np.arange(seen, seen + len(ids))), "ids are not as first seen"
        seen += len(ids)
    assert seen == options.tokens


def scaling(folder: Path, source: Path, options: argparse.Namespace) -> None:
    flags = ["--memory", options.memory] if options.memory else []
    for workers in options.workers:
        with running_stack(workers, s3=False) if workers else nullcontext() as stack:
            executor = ["--executor", stack.address if stack else "threads"]
            # Every worker gets a task of each stage, and so has its imports and kernels loaded.
            run_ctr("demo:400", folder / "out", "--rows-per-shard", 100, *executor)
            os.sync()  # or an earlier run's output would be flushed during this one
            for file in source.iterdir():
                checksum_of(str(file))  # into the page cache, for every contender alike
            run = run_ctr(source, folder / "out", *executor, *flags)
        report(f"{workers} Dask workers" if workers else "threads", run)
        work = (file for file in (folder / "out/.shardmill").rglob("*") if file.is_file())
        print(f"  shards {size_text(json.loads(run.stdout)['bytes'])},", end=" ")
        print(f"work files {size_text(sum(file.stat().st_size for file in work))}")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["memory", "scaling"], help="default: both")
    parser.add_argument("--tokens", type=int, default=100_000_000, help="memory: in one column")
    parser.add_argument("--memory", help="passed on; leave it out to see the unbounded peak")
    parser.add_argument("--rows", type=int, default=24_000_000, help="scaling: in eight files")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2], help="0 is threads")
    parser.add_argument("--data", type=Path, help="keep the generated input in this folder")
    parser.add_argument("--generate-only", action="store_true")
    options = parser.parse_args(argv)
    if not options.part:
        main(["memory", "--memory", "2GB", *(argv or ())])
        main(["scaling", *(argv or ())])
        return
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = (options.data or folder).absolute()
        if options.part == "memory":
            source = generated(data / f"tokens-{options.tokens}", options.tokens, 1, distinct_rows)
        else:
            source = generated(data / f"clicks-{options.rows}", options.rows, 8, click_rows)
        if not options.generate_only:
            with running_server():
                (bounded if options.part == "memory" else scaling)(folder, source, options)


if __name__ == "__main__":
    main()
