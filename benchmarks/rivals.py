"""Running a peer, and checking that it did our job."""

import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

import shardmill
from benchmarks.click_logs import DATA, OUT, level_the_ground, run_ours, slice_of
from benchmarks.measure import Measured, measure

START_UP_ROWS = 2000


class Peer(NamedTuple):
    name: str
    module: str
    # For an environment of its own. Without any, it runs in this one.
    requirements: tuple[str, ...]
    most_rows: int
    # Whether it can give our very ids, in row order.
    is_exact: bool = True


SCRIPT = Peer("pandas + TensorFlow script", "script", (), 300_000)
PEERS = [
    SCRIPT,
    Peer("DuckDB", "duckdb", ("duckdb==2.0.1",), 3_000_000),
    Peer("Ray Data", "ray", ("ray[data]==2.61.0",), 300_000, is_exact=False),
    Peer(
        "TensorFlow Transform",
        "tft",
        ("tensorflow-transform==1.21.0", "setuptools<80"),
        30_000,
        is_exact=False,
    ),
]


class Timed(NamedTuple):
    rows: int
    run: Measured
    rows_per_second: float


def time_peer(peer: Peer, log: Path, log_rows: int) -> Timed:
    """On a slice, the peer's start-up is left out of its rate, as a full run would dilute it."""
    rows = min(peer.most_rows, log_rows)
    source = slice_of(log, rows) if rows < log_rows else log
    python = python_with(peer.module, peer.requirements)
    command = [python, Path(__file__).with_name("peers") / f"with_{peer.module}.py"]
    start_up = 0.0
    if rows < log_rows:
        measure([command[0], "-c", f"import runpy; runpy.run_path({str(command[1])!r})"])  # warm
        level_the_ground(tiny := slice_of(log, START_UP_ROWS))
        start_up = measure([*command, tiny, OUT]).wall
    level_the_ground(source)
    run = (_measure_cluster if peer.module == "ray" else measure)([*command, source, OUT])
    run_ours(source, out=DATA / "reference")
    _require_agreement(peer, _ids_in(OUT), _our_ids(DATA / "reference"))
    shutil.rmtree(DATA / "reference")
    return Timed(rows, run, (rows - START_UP_ROWS * bool(start_up)) / (run.wall - start_up))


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
    """Ray does not wait for its processes, so their memory and CPU time are sampled."""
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


def _our_ids(folder: Path) -> np.ndarray:
    batches = shardmill.load(folder).batches(batch_size=1 << 18)
    return np.vstack([np.column_stack(list(batch.values())).astype(np.int32) for batch in batches])


def _ids_in(folder: Path) -> np.ndarray:
    if files := sorted(folder.glob("*.parquet")):
        batches = (batch for file in files for batch in pq.ParquetFile(file).iter_batches())
        return np.vstack([np.column_stack(list(map(_integers, batch))) for batch in batches])
    import tensorflow as tf

    widths = {"label": 1, "dense_feature": 13, "sparse_feature": 26}
    spec = {name: tf.io.FixedLenFeature([width], tf.int64) for name, width in widths.items()}
    records = tf.data.TFRecordDataset(sorted(map(str, folder.glob("*.tfrecord")))).batch(1 << 16)
    parsed = (tf.io.parse_example(batch, spec) for batch in records)
    return np.vstack([np.hstack([batch[name] for name in widths]) for batch in parsed])


def _integers(column: pa.Array) -> np.ndarray:
    return np.nan_to_num(column.to_numpy(zero_copy_only=False), nan=-1).astype(np.int32)


def _require_agreement(peer: Peer, theirs: np.ndarray, ours: np.ndarray) -> None:
    """A peer that numbers tokens in its own way must still tell the same rows apart."""

    def shape_of(ids: np.ndarray) -> list[list[int]]:
        counts = [np.unique(column, return_counts=True)[1] for column in ids.T]
        return [(each if at < 14 else np.sort(each)).tolist() for at, each in enumerate(counts)]

    if not (np.array_equal(theirs, ours) if peer.is_exact else shape_of(theirs) == shape_of(ours)):
        raise SystemExit(f"{peer.name} and shardmill disagree.")
