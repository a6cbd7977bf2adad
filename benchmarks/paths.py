"""The main job from other inputs and in other settings, each beside its plain form."""

import argparse
import gzip
import hashlib
import json
import math
import shutil
from collections.abc import Callable, Iterable
from contextlib import closing
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import xxhash
import yaml

from benchmarks.click_logs import DATA, OUT, generated_log, line, run_ours, slice_of
from benchmarks.measure import Measured, running_server
from shardmill.core.manifest import read_manifest
from shardmill.core.pool import WorkerPool, usable_cores
from shardmill.plugins.jobs.ctr.loading import load_recipe

DENSE = [f"I{number}" for number in range(1, 14)]
SPARSE = [f"C{number}" for number in range(1, 27)]
TYPES = dict.fromkeys(["label", *DENSE], pa.int64()) | dict.fromkeys(SPARSE, pa.string())
SMALL_FILES, ROWS_A_FILE = 5000, 100
PLAIN = "plain text"
# An input, and the flags for it.
Setting = tuple[Path, list[object]]
# By name, the setting that is compared with a log as it is.
SETTINGS: dict[str, Callable[[Path, int], Setting]] = {
    "parquet": lambda log, _: (_converted(log, "train.parquet", _to_parquet), []),
    "gzip": lambda log, _: (_converted(log, "train.txt.gz", _to_gzip), []),
    "100-shards": lambda log, rows: (log, ["--rows-per-shard", math.ceil(rows / 100)]),
    "jsonl": lambda log, _: (_converted(log, "train.jsonl", _to_json_lines), []),
    "shuffle": lambda log, _: (log, ["--recipe", _with_split_and_shuffle()]),
}
NAMES = [*SETTINGS, "5000-files", "dask"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--rows", type=int, default=10_000_000, help="5000-files has its own")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args(argv)
    whole = generated_log(max(args.rows, 10_000_000))
    log = whole if args.rows >= 10_000_000 else slice_of(whole, args.rows)

    def settings(log: Path, rows: int) -> dict[str, Setting]:
        return {name: make(log, rows) for name, make in SETTINGS.items() if name in args.only}

    with running_server():
        small = slice_of(whole, 200_000)
        for path, flags in [(small, []), *settings(small, 200_000).values()]:
            run_ours(path, *flags)  # compiles the kernels
        if chosen := settings(log, args.rows):
            _compare(args.rows, {PLAIN: (log, []), **chosen}, args.repeats)
        if "5000-files" in args.only:
            one = slice_of(whole, rows := SMALL_FILES * ROWS_A_FILE)
            many = _converted(one, "small-files", _to_small_files)
            _compare(rows, {"one file": (one, []), "5,000 files": (many, [])}, args.repeats)
        if "dask" in args.only:
            workers: dict[str, Setting] = {
                "one thread": (log, ["--workers", 1]),
                "one Dask worker": (log, ["--workers", 1, "--executor", "dask"]),
            }
            _compare(args.rows, workers, args.repeats)
    shutil.rmtree(OUT)


def _with_split_and_shuffle() -> Path:
    recipe = load_recipe("criteo").model_dump(mode="json", exclude_defaults=True)
    recipe |= {"split": {"fractions": {"train": 0.9, "test": 0.1}}, "shuffle": {"seed": 1}}
    (path := DATA / "shuffled.yaml").write_text(yaml.safe_dump(recipe))
    return path


def _compare(rows: int, settings: dict[str, Setting], repeats: int) -> None:
    """Run the settings in turns, and give each one's median time over the first one's."""
    runs: dict[str, list[Measured]] = {name: [] for name in settings}
    # The checksum of all records, by the checksums of the shards that held them.
    records: dict[tuple[str, ...], str] = {}
    for _ in range(repeats):
        for name, (log, flags) in settings.items():
            runs[name].append(run_ours(log, *flags))
            shards = read_manifest(str(OUT)).shards
            if (
                "--recipe" not in flags
                and (key := tuple(s.checksum for s in shards)) not in records
            ):
                records[key] = _checksum_of_all(OUT / shard.name for shard in shards)
    if len(set(records.values())) > 1:
        raise SystemExit("The same rows gave different records.")
    first = median(run.wall for run in next(iter(runs.values())))
    for name, own in runs.items():
        middle = sorted(own)[len(own) // 2]
        line(name, rows, middle, f"{middle.wall / first:.2f} of the first's time")


def _checksum_of_all(paths: Iterable[Path]) -> str:
    checksum = xxhash.xxh3_64()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: checksum)
    return checksum.hexdigest()


def _converted(log: Path, name: str, convert: Callable[[Path, Path], None]) -> Path:
    if not (path := log.with_name(name)).exists():
        convert(log, draft := log.with_name(f"{name}.part"))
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
    """At gzip's usual level, in members of 16 MB so that every core helps to make them."""
    with (
        log.open("rb") as text,
        path.open("wb") as out,
        closing(WorkerPool(usable_cores())) as pool,
    ):
        pieces = iter(partial(text.read, 16 << 20), b"")
        out.writelines(pool.map(partial(gzip.compress, compresslevel=6), pieces))


def _to_small_files(log: Path, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with log.open("rb") as lines:
        for number in range(SMALL_FILES):
            (folder / f"part_{number}.txt").write_bytes(b"".join(islice(lines, ROWS_A_FILE)))


def _to_json_lines(log: Path, path: Path) -> None:
    with path.open("w") as out:
        for batch in table_of(log).to_batches(10_000):
            out.writelines(f"{json.dumps(row)}\n" for row in batch.to_pylist())


if __name__ == "__main__":
    main()
