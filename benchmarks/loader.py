"""A shuffled epoch of Criteo rows: the loader beside tf.data, datasets, Streaming and LitData."""

import argparse
import json
import math
import shutil
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import shardmill
from benchmarks import loader_readers
from benchmarks.click_logs import DATA, generated_log, run_ours
from benchmarks.loader_readers import BATCH_ROWS, WIDTH, as_matrix
from benchmarks.measure import measure, running_server
from benchmarks.rivals import python_with
from shardmill.core.manifest import read_manifest
from shardmill.dataset.loading import fetching

FORMATS = ("tfrecord", "parquet", "npy")
PEERS = ("datasets", "streaming", "litdata")
REQUIREMENTS = ("mosaicml-streaming==0.13.0", "litdata==0.2.78")
SHARDS, STRETCHES = 16, 100
# A reader that is slower than this is stopped, and its wait for the first batch is not counted.
SECONDS = 6


class Reader(NamedTuple):
    name: str
    variant: str
    data: str
    rounds: int = 1


READERS = [
    *(Reader("shardmill", "loader", name, 3) for name in FORMATS),
    Reader("shardmill", "tf_dataset", "tfrecord"),
    Reader("tf_data", "one reader", "tfrecord"),
    Reader("tf_data", "parallel reads", "tfrecord"),
    Reader("datasets", "indexed", "datasets"),
    Reader("datasets", "iterable", "datasets"),
    *(Reader(name, f"{count} workers", name) for name in PEERS[1:] for count in (0, 2)),
]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5_000_000)
    parser.add_argument("--prepare", action="store_true", help="Only write the data.")
    parser.add_argument("--memory", action="store_true", help="Measure memory at growing sizes.")
    parser.add_argument("--ranks", type=int, help="Measure what each of so many ranks reads.")
    args = parser.parse_args(argv)
    if args.ranks:
        _bytes_by_rank(_our_formats(args.rows), args.ranks)
        return
    folder = prepared(args.rows)
    if args.memory:
        _memory_by_size(folder, args.rows)
    elif not args.prepare:
        _speeds(folder, args.rows)


def _our_formats(rows: int) -> Path:
    folder = DATA / f"loader-{rows}"
    if missing := [name for name in FORMATS if not (folder / name / "manifest.json").exists()]:
        with running_server():
            for name in missing:
                flags = "--format", name, "--rows-per-shard", math.ceil(rows / SHARDS)
                run_ours(generated_log(rows), *flags, out=folder / name)
    return folder


def prepared(rows: int) -> Path:
    """A folder with the same rows in every reader's format, which is kept between runs."""
    folder = _our_formats(rows)
    if not (folder / "rows.npy").exists():
        batches = shardmill.load(folder / "npy").loader(batch_size=1 << 16)
        np.save(folder / "rows.npy", np.vstack(list(map(as_matrix, batches))))
    for peer in PEERS:
        if not (folder / peer).exists():
            shutil.rmtree(part := folder / f"{peer}.part", ignore_errors=True)
            measure([*_program(peer), "prepare", peer, folder / "rows.npy", part])
            part.rename(folder / peer)
    return folder


def _program(name: str) -> list[object]:
    python = python_with("loaders", REQUIREMENTS) if name in PEERS[1:] else sys.executable
    # With -P, since this folder has modules that are named like others.
    return [python, "-P", loader_readers.__file__]


def _speeds(folder: Path, rows: int) -> None:
    digests = _digests(np.load(folder / "rows.npy", mmap_mode="r"))
    by_digest = np.argsort(digests)
    digests, ours = digests[by_digest], 0.0
    print(f"{'':34} {'rows/s':>10} {'we are':>7} {'first':>7} {'peak':>8} shards  stretches")
    for reader in READERS:
        _bring_into_cache(folder / reader.data)
        runs = [_run(reader, folder / reader.data) for _ in range(reader.rounds)]
        run = sorted(runs, key=lambda run: run.rate)[len(runs) // 2]
        sampled = _digests(run.samples.reshape(-1, WIDTH))
        at = digests.searchsorted(sampled) % rows
        if run.epoch_rows not in (None, rows) or not np.array_equal(digests[at], sampled):
            raise SystemExit(f"{reader} gave other rows.")
        positions = by_digest[at].reshape(-1, BATCH_ROWS)
        shards, stretches = (mixing(positions, rows, parts) for parts in (SHARDS, STRETCHES))
        ours = ours or run.rate
        print(
            f"{f'{reader.name}, {reader.variant}, {reader.data}':34} {run.rate:10,.0f} "
            f"{ours / run.rate:6.1f}x {run.first:5.2f} s {run.peak_bytes / 1e9:5.2f} GB "
            f"{shards:6.1f} {stretches:10.1f}",
            flush=True,
        )
    perfect = np.random.default_rng(0).integers(rows, size=(64, BATCH_ROWS))
    shards, stretches = (mixing(perfect, rows, parts) for parts in (SHARDS, STRETCHES))
    print(f"Rows drawn at random: {shards:.1f} shards, {stretches:.1f} stretches")


def _bytes_by_rank(folder: Path, ranks: int) -> None:
    """The share of a split's bytes that are in the blocks which each rank fetches in an epoch."""
    for name in FORMATS:
        dataset, shares = shardmill.load(folder / name), []
        total = sum(file.bytes for file in read_manifest(str(folder / name)).shards)
        for rank in range(ranks):
            with mock.patch.object(fetching, "_read", wraps=fetching._read) as read:
                for _ in dataset.loader(None, BATCH_ROWS, True, rank=rank, world_size=ranks):
                    pass
            shares.append(sum(call.args[2] for call in read.call_args_list) / total)
        print(
            f"{name:8} a rank reads {np.mean(shares):.1%} of the bytes, at most {max(shares):.1%}"
        )


def mixing(positions: np.ndarray, rows: int, parts: int) -> float:
    """How many of a dataset's equal parts a batch draws from: e to the entropy of their shares."""
    shares = (np.unique(batch * parts // rows, return_counts=True)[1] for batch in positions)
    return float(np.mean([np.exp(-(p := n / n.sum()) @ np.log(p)) for n in shares]))


def _memory_by_size(folder: Path, rows: int) -> None:
    """Larger datasets are made of links to the same shards."""
    for name in FORMATS:
        manifest = json.loads((folder / name / "manifest.json").read_text())
        shards = [file for file in manifest["files"] if file["role"] == "shard"]
        for copies, has_blocks in [(1, True), (40, True), (880, True), (40, False)]:
            with tempfile.TemporaryDirectory(dir=folder) as large:
                files = []
                for copy, file in product(range(copies), shards):
                    blocks = file["blocks"] if has_blocks else None
                    files.append(file | {"name": f"{copy}-{file['name']}", "blocks": blocks})
                    Path(large, files[-1]["name"]).hardlink_to(folder / name / file["name"])
                larger = manifest | {"files": files, "rows": rows * copies}
                Path(large, "manifest.json").write_text(json.dumps(larger))
                run = _run(Reader("shardmill", "resumed", name), Path(large))
            print(
                f"{name:8} {rows * copies:13,} rows {run.rate:10,.0f} rows/s, resumed in "
                f"{run.first:.2f} s, {run.peak_bytes / 1e9:.2f} GB",
                "" if has_blocks else "without a block index",
                flush=True,
            )


class Run(NamedTuple):
    rate: float
    first: float
    peak_bytes: int
    # None if it was stopped.
    epoch_rows: int | None
    samples: np.ndarray


def _run(reader: Reader, data: Path) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        samples = Path(scratch, "samples.npy")
        done = measure([*_program(reader.name), *reader[:2], data, samples, SECONDS])
        timed = json.loads(done.stdout.splitlines()[-1])
        rows, first, is_whole = timed["rows"], timed["first"], timed["is_whole"]
        rate = rows / (timed["seconds"] - (0 if is_whole else first))
        return Run(rate, first, done.peak_bytes, rows if is_whole else None, np.load(samples))


def _digests(rows: np.ndarray) -> np.ndarray:
    factors = np.random.default_rng(0).integers(1 << 62, size=WIDTH)
    return np.concatenate([part @ factors for part in np.array_split(rows, 100)])


def _bring_into_cache(folder: Path) -> None:
    for path in filter(Path.is_file, folder.iterdir()):
        with path.open("rb", buffering=0) as file:
            while file.read(4 << 20):
                pass
