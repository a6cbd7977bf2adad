"""`shardmill ood-text` beside the shuffle-and-join script that it replaces, as whole processes.

    python -m benchmarks.ood_text FOLDER [--rows 1000000] [--limit 100000] [--only script|shardmill]

The dataset, about 11 kB a row, is made in FOLDER on first use. It is read once before each run, so
that both sides find it in the page cache.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.click_logs import DATA
from benchmarks.measure import Measured, measure, running_server, shardmill
from benchmarks.ood_text_data import make
from shardmill.core.manifest import checksum_of

SEED = 7
RUNS = 3


def script(dataset: str, out: str, limit: int) -> None:
    """What the script does, but seeded, and without leaving a cache file in the input."""
    import datasets

    rows = datasets.load_from_disk(dataset).shuffle(seed=SEED, keep_in_memory=True)
    with open(out, "w", encoding="utf-8") as file:
        for row in rows.select(range(limit)):
            text = ""
            for token in row["inputs"]:
                text += token[2:] if token.startswith("##") else " " + token if text else token
            file.write(f"{text}|anything\n")


def timed(name: str, command: list[str], dataset: Path, out: Path) -> Measured:
    for file in dataset.glob("*.arrow"):
        checksum_of(str(file))
    found = measure(command)
    print(
        f"{name}: {found.wall:.1f} s, {found.cpu:.1f} CPU s, "
        f"peak {found.peak_bytes / 1e6:,.0f} MB; "
        f"wrote {out.stat().st_size / 1e6:,.0f} MB, {checksum_of(str(out))}",
        flush=True,
    )
    return found


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=DATA / "ood_text")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--limit", type=int, default=100_000)
    parser.add_argument("--only", choices=["script", "shardmill"])
    args = parser.parse_args(argv)
    dataset = args.folder.resolve() / f"articles-{args.rows}"
    if not dataset.exists():
        make(dataset, args.rows)
    with tempfile.TemporaryDirectory(dir=args.folder) as scratch:
        out, ours = Path(scratch, "script.txt"), []
        if args.only != "shardmill":
            call = f"script({str(dataset)!r}, {str(out)!r}, {args.limit})"
            command = [sys.executable, "-c", f"from benchmarks.ood_text import script; {call}"]
            theirs = timed("script", command, dataset, out)
        if args.only != "script":
            with running_server():
                for run in range(RUNS):
                    our_out = Path(scratch, f"{run}.txt")
                    flags = ["--out", str(our_out), "--limit", str(args.limit), "--seed", str(SEED)]
                    command = shardmill("ood-text", str(dataset), *flags)
                    ours.append(timed("shardmill", command, dataset, our_out).wall)
        if not args.only:
            assert checksum_of(str(out)) == checksum_of(str(our_out)), "the outputs differ"
            print(f"median: {theirs.wall / sorted(ours)[RUNS // 2]:.1f} times the script's speed")


if __name__ == "__main__":
    main()
