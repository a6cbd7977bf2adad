"""Running a peer, and checking that it did our job."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from benchmarks.click_logs import DATA, OUT, level_the_ground, run_ours, slice_of
from benchmarks.measure import Measured, measure

WHOLE = 1 << 60
REFERENCE = DATA / "reference"


class Peer(NamedTuple):
    name: str
    module: str
    # For an environment of its own. Without any, it runs in this one.
    requirements: tuple[str, ...]
    most_rows: int
    # Our very ids in row order or in any, or only the same counts of ids.
    agreement: Literal["in order", "any order", "counts"] = "in order"
    format: str = "parquet"


PEERS = [
    Peer("ClickHouse", "clickhouse", ("chdb==4.6.0",), WHOLE, "any order"),
    # It needs 0.8 GB for each million rows.
    Peer("DuckDB", "duckdb", ("duckdb==2.0.1",), 10_000_000),
    Peer("Spark", "spark", (), 1_000_000, "any order"),
    Peer("pandas + TensorFlow script", "script", (), 300_000, format="tfrecord"),
    Peer("Ray Data", "ray", ("ray[data]==2.61.0",), 300_000, "counts"),
    Peer(
        "TensorFlow Transform",
        "tft",
        ("tensorflow-transform==1.21.0", "setuptools<80"),
        30_000,
        "counts",
        format="tfrecord",
    ),
]


def race(peer: Peer, log: Path, log_rows: int) -> tuple[int, Measured, Measured]:
    """The rows that a peer takes, its run on them, and ours. The results must agree."""
    rows = min(peer.most_rows, log_rows)
    source = slice_of(log, rows) if rows < log_rows else log
    python = python_with(peer.module, peer.requirements)
    program = Path(__file__).with_name("peers") / f"with_{peer.module}.py"
    # Neither side is timed while it compiles or reads its libraries from disk.
    measure([python, "-c", f"import runpy; runpy.run_path({str(program)!r})"])
    run_ours(slice_of(log, 200_000), "--format", peer.format)
    level_the_ground(source)
    has_others = peer.module in ("ray", "spark")
    theirs = (_measure_cluster if has_others else measure)([python, program, source, OUT])
    ours = run_ours(source, "--format", peer.format, out=REFERENCE)
    _require_agreement(peer, _ids_in(OUT), _our_ids(REFERENCE))
    shutil.rmtree(REFERENCE)
    return rows, theirs, ours


def python_with(name: str, requirements: tuple[str, ...]) -> Path:
    """The Python of an environment that has these requirements, made on first use."""
    if not requirements:
        return Path(sys.executable)
    python = DATA / f"env-{name}/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True)
    return python


def _measure_cluster(command: list[object]) -> Measured:
    """Ray and Spark do not wait for their processes, so their memory and CPU time are sampled."""
    peak, cpu = 0, {}
    with ThreadPoolExecutor() as pool:
        running = pool.submit(measure, command)
        while not wait([running], 1).done:
            memory = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    memory += process.memory_full_info().pss
                    cpu[process.pid] = sum(process.cpu_times()[:2])
            peak = max(peak, memory)
    time.sleep(2)
    return running.result()._replace(cpu=sum(cpu.values()), peak_bytes=peak)


def _our_ids(folder: Path) -> Iterator[np.ndarray]:
    batches = shardmill.load(folder).batches(batch_size=1 << 18)
    return (np.column_stack(list(batch.values())).astype(np.int32) for batch in batches)


def _ids_in(folder: Path) -> Iterator[np.ndarray]:
    if files := sorted([*folder.glob("*.parquet"), *folder.glob("train/*.parquet")]):
        batches = (batch for file in files for batch in pq.ParquetFile(file).iter_batches())
        return (np.column_stack(list(map(_integers, batch))) for batch in batches)
    import tensorflow as tf

    widths = {"label": 1, "dense_feature": 13, "sparse_feature": 26}
    spec = {name: tf.io.FixedLenFeature([width], tf.int64) for name, width in widths.items()}
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord")))).batch(1 << 16)
    parsed = (tf.io.parse_example(batch, spec) for batch in records)
    return (np.hstack([batch[name] for name in widths]) for batch in parsed)


def _integers(column: pa.Array) -> np.ndarray:
    return np.nan_to_num(column.to_numpy(zero_copy_only=False), nan=-1).astype(np.int32)


def _require_agreement(
    peer: Peer, theirs: Iterator[np.ndarray], ours: Iterator[np.ndarray]
) -> None:
    summary = {"in order": _in_order, "any order": _in_any_order, "counts": _counts}[peer.agreement]
    if summary(theirs) != summary(ours):
        raise SystemExit(f"{peer.name} and shardmill disagree.")


def _row_hashes(batches: Iterator[np.ndarray]) -> np.ndarray:
    weights = np.random.default_rng(0).integers(1 << 62, size=40)
    return np.concatenate([ids @ weights for ids in batches])


def _in_order(batches: Iterator[np.ndarray]) -> bytes:
    return _row_hashes(batches).tobytes()


def _in_any_order(batches: Iterator[np.ndarray]) -> bytes:
    return np.sort(_row_hashes(batches)).tobytes()


def _counts(batches: Iterator[np.ndarray]) -> list[list[int]]:
    """A peer that numbers tokens in its own way must still tell the same rows apart."""
    counts = [np.unique(column, return_counts=True)[1] for column in np.vstack([*batches]).T]
    return [(each if at < 14 else np.sort(each)).tolist() for at, each in enumerate(counts)]
