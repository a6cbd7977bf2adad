"""The main job from other formats, with a split and a shuffle, and on Dask."""

import argparse
import gzip
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from benchmarks.click_logs import DATA, OUT, generated_log, line, run_ours, slice_of
from benchmarks.measure import Measured, running_server
from shardmill.plugins.jobs.ctr.loading import load_recipe

DENSE = [f"I{number}" for number in range(1, 14)]
SPARSE = [f"C{number}" for number in range(1, 27)]
TYPES = dict.fromkeys(["label", *DENSE], pa.int64()) | dict.fromkeys(SPARSE, pa.string())
Setting = tuple[Path, list[object]]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=3_000_000, help="for formats and the shuffle")
    parser.add_argument("--dask-rows", type=int, default=10_000_000, help="0 leaves it out")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(argv)
    whole = generated_log(max(args.rows, args.dask_rows, 10_000_000))
    with running_server():
        for log, options in _inputs(slice_of(whole, 200_000)).values():
            run_ours(log, *options)  # compiles the kernels
        _compare(args.rows, _inputs(slice_of(whole, args.rows)), args.repeats)
        if args.dask_rows:
            log = generated_log(args.dask_rows)
            settings: dict[str, Setting] = {
                "one thread": (log, ["--workers", 1]),
                "one Dask worker": (log, ["--workers", 1, "--executor", "dask"]),
            }
            _compare(args.dask_rows, settings, args.repeats)
    shutil.rmtree(OUT)


def _inputs(log: Path) -> dict[str, Setting]:
    recipe = load_recipe("criteo").model_dump(mode="json", exclude_defaults=True)
    recipe |= {"split": {"fractions": {"train": 0.9, "test": 0.1}}, "shuffle": {"seed": 1}}
    (shuffled := DATA / "shuffled.yaml").write_text(yaml.safe_dump(recipe))
    return {
        "plain text": (log, []),
        "Parquet": (_converted(log, "train.parquet", _to_parquet), []),
        "gzip": (_converted(log, "train.txt.gz", _to_gzip), []),
        "JSON Lines": (_converted(log, "train.jsonl", _to_json_lines), []),
        "a split and a shuffle": (log, ["--recipe", shuffled]),
    }


def _compare(rows: int, settings: dict[str, Setting], repeats: int) -> None:
    """Run the settings in turns, and give each one's median time over the first one's."""
    runs: dict[str, list[Measured]] = {name: [] for name in settings}
    checksums = set()
    for _ in range(repeats):
        for name, (log, options) in settings.items():
            runs[name].append(run_ours(log, *options))
            if "--recipe" not in options:
                files = json.loads((OUT / "manifest.json").read_text())["files"]
                checksums.add(tuple(f["checksum"] for f in files if f["role"] == "shard"))
    if len(checksums) > 1:
        raise SystemExit("The same rows gave different shards.")
    first = median(run.wall for run in next(iter(runs.values())))
    for name, own in runs.items():
        middle = sorted(own)[len(own) // 2]
        line(name, rows, middle, f"{middle.wall / first:.2f} of the first's time")


def _converted(log: Path, name: str, convert: Callable[[Path, Path], None]) -> Path:
    if not (path := log.with_name(name)).exists():
        convert(log, draft := log.with_name("draft"))
        draft.rename(path)
    return path


def table_of(log: Path) -> pa.Table:
    return pyarrow.csv.read_csv(
        log,
        pyarrow.csv.ReadOptions(column_names=list(TYPES)),
        pyarrow.csv.ParseOptions(delimiter="\t"),
        pyarrow.csv.ConvertOptions(column_types=TYPES, strings_can_be_null=True, null_values=[""]),
    )


def _to_parquet(log: Path, path: Path) -> None:
    pq.write_table(table_of(log), path)


def _to_gzip(log: Path, path: Path) -> None:
    with log.open("rb") as text, gzip.open(path, "wb", compresslevel=6) as out:
        shutil.copyfileobj(text, out)


def _to_json_lines(log: Path, path: Path) -> None:
    with path.open("w") as out:
        for batch in table_of(log).to_batches(10_000):
            out.writelines(f"{json.dumps(row)}\n" for row in batch.to_pylist())


if __name__ == "__main__":
    main()
