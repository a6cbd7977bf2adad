"""The SequenceFile batch reader beside Hadoop's Java reader.

    python -m benchmarks.seqfile FOLDER [--cases large small bigdl] [--share 1]

Each reader runs in its own process and reads the file three times; the best time counts, so
neither JIT's warm-up does. Files are made in FOLDER on first use.
"""

import argparse
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.click_logs import DATA
from shardmill.plugins.formats.sequencefile import write_sequence_file
from shardmill.plugins.formats.sequencefile.reader import read_batches
from tests.hadoop import compile_reader

RUNS = 3


def large_values(count: int) -> Iterator[tuple[str, bytes]]:
    random = np.random.default_rng(0)
    for index in range(count):
        yield f"{index}.jpg\n{index % 1000}", random.bytes(100_000)


def small_records(count: int) -> Iterator[tuple[str, bytes]]:
    noise = np.random.default_rng(0).bytes(1 << 16)
    for index in range(count):
        yield str(index % 1000), noise[index % 60_000 : index % 60_000 + 16]


def bigdl_images(count: int) -> Iterator[tuple[str, bytes]]:
    """256 x 256 pixels of smooth shading under a little noise, as a stand-in for photos."""
    random = np.random.default_rng(0)
    for index in range(count):
        down = random.normal(0, 1, (256, 1, 3)).cumsum(0)
        shading = down + random.normal(0, 1, (256, 3)).cumsum(0)
        pixels = (128 + 2 * shading + random.integers(-2, 3, (256, 256, 1))).clip(0, 255)
        value = struct.pack(">ii", 256, 256) + pixels.astype(np.uint8).tobytes()
        yield f"{index}.jpg\n{index % 1000}", value


CASES = {
    "large": (large_values, 20_000, "plain"),
    "small": (small_records, 10_000_000, "plain"),
    "bigdl": (bigdl_images, 4_000, "record"),
}


def time_ours(path: str, threads: int | None) -> None:
    for _ in range(RUNS):
        started = time.perf_counter()
        count = sum(len(batch) for batch in read_batches(path, threads=threads))
        print(count, time.perf_counter() - started)
    status = Path("/proc/self/status").read_text()
    print(int(status.split("VmHWM:")[1].split()[0]) // 1024)


def best(lines: list[str]) -> tuple[int, float]:
    return min((int(line.split()[0]), float(line.split()[1])) for line in lines[:RUNS])


def run(command: list[str]) -> list[str]:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DATA / "seqfile")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--share", type=float, default=1, help="of each case's records to use")
    args = parser.parse_args(argv)
    args.folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as classes:
        java = compile_reader(Path(classes))
        for name in args.cases:
            records, full_count, layout = CASES[name]
            wanted = max(1, round(full_count * args.share))
            path = args.folder.resolve() / f"{name}-{wanted}.seq"
            if not path.exists():
                write_sequence_file(path, records(wanted), layout=layout)
            megabytes = path.stat().st_size / 1e6
            count, hadoop = best(run([*java, "time", *[str(path)] * RUNS]))
            print(f"{name}: {count:,} records, {megabytes:,.0f} MB on disk")
            print(f"  Hadoop: {hadoop:.2f} s, {megabytes / hadoop:,.0f} MB/s")
            for threads in (None, 1) if layout == "record" else (None,):
                code = f"import benchmarks.seqfile as b; b.time_ours({str(path)!r}, {threads})"
                lines = run([sys.executable, "-c", code])
                our_count, ours = best(lines)
                assert our_count == count
                print(
                    f"  shardmill{', one thread' if threads else ''}: {ours:.2f} s, "
                    f"{megabytes / ours:,.0f} MB/s, {hadoop / ours:.1f} times Hadoop, "
                    f"peak {lines[-1]} MB"
                )


if __name__ == "__main__":
    main()
