"""The diphones that `ood-text --pick diphones` covers, beside a random sample of as many lines.

python -m benchmarks diphones [DATASET] [--column inputs] [--language de] [--limits 30 100]

Without a dataset, the text is the paragraphs of the manual. It needs espeak-ng.
"""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.measure import measure, running_server, shardmill
from shardmill.core.manifest import read_manifest

DOCS = Path(__file__).resolve().parents[1] / "docs"


def write_paragraphs(path: Path) -> Path:
    """A text file with a line for each of the manual's paragraphs of prose."""
    blocks = (each for page in sorted(DOCS.glob("*.md")) for each in page.read_text().split("\n\n"))
    prose = (" ".join(each.split()) for each in blocks if each[:1].isupper())
    path.write_text("\n".join(prose).replace("`", ""))
    return path


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", nargs="?")
    parser.add_argument("--column", default="inputs")
    parser.add_argument("--language", default="en-us")
    parser.add_argument("--limits", type=int, nargs="+", default=[30])
    args = parser.parse_args(argv)
    flags = ["--column", args.column, "--language", args.language, "--pick", "diphones"]
    flags += ["--for-styletts2", "--phonemize", "--symbol-map", "styletts2"]
    with running_server(), tempfile.TemporaryDirectory() as folder:
        dataset = args.dataset or write_paragraphs(Path(folder, "manual.txt"))
        for limit in args.limits:
            out = os.path.join(folder, f"{limit}.txt")
            measure(shardmill("ood-text", dataset, "--out", out, "--limit", limit, *flags))
            for name, found in read_manifest(out).details["coverage"].items():
                print(f"{name:7}", ", ".join(f"{count:,} {what}" for what, count in found.items()))


if __name__ == "__main__":
    main()
