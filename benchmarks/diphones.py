"""The diphones that `ood-text --pick diphones` covers, beside a random sample of as many lines.

python -m benchmarks diphones [DATASET] [--column inputs] [--language de] [--limits 30 100]
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import measure, running_server, shardmill
from shardmill.core.manifest import read_manifest

SAMPLE = Path(__file__).resolve().parents[2] / "shared/ood/wikipedia_sample"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?", default=SAMPLE)
    parser.add_argument("--column", default="inputs")
    parser.add_argument("--language", default="de")
    parser.add_argument("--limits", type=int, nargs="+", default=[30, 100])
    args = parser.parse_args(argv)
    flags = ["--column", args.column, "--language", args.language, "--pick", "diphones"]
    flags += ["--for-styletts2", "--phonemize", "--symbol-map", "styletts2"]
    with running_server(), tempfile.TemporaryDirectory() as folder:
        for limit in args.limits:
            out = os.path.join(folder, f"{limit}.txt")
            measure(shardmill("ood-text", args.dataset, "--out", out, "--limit", limit, *flags))
            for name, found in read_manifest(out).details["coverage"].items():
                print(f"{name:7}", ", ".join(f"{count:,} {what}" for what, count in found.items()))


if __name__ == "__main__":
    main()
