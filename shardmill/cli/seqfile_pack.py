"""Pack a folder of images for each class into SequenceFiles that Hadoop and BigDL read."""

from argparse import ArgumentParser, Namespace
from typing import Any

from shardmill.core import store
from shardmill.core.errors import BadInput

# BigDL's own default.
RECORDS_PER_FILE = 12_800


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", help="Has a folder of images for each class.")
    parser.add_argument("--out", help="The folder to write. Default: FOLDER-seq, beside FOLDER.")
    for flag, choices, about in [
        ("--values", ["bgr", "file"], "BigDL's raw pixels, or each file's own bytes."),
        ("--layout", ["record", "block", "plain"], "What is compressed as one stream."),
        ("--codec", ["zlib", "gzip", "bzip2", "snappy", "lz4", "zstd"], "The compression."),
        ("--on-bad-row", ["stop", "skip"], "What a damaged image does."),
    ]:
        parser.add_argument(
            flag, choices=choices, default=choices[0], help=f"{about} Default: {choices[0]}."
        )
    parser.add_argument(
        "--rows-per-shard",
        type=int,
        default=RECORDS_PER_FILE,
        help="Images in each file. Default: %(default)s.",
    )
    parser.add_argument("--seed", type=int, default=0, help="Sets the images' order. Default: 0.")


def run(args: Namespace) -> dict[str, Any]:
    from shardmill.plugins.jobs.seqfile.pack import Packing, pack_tree

    folder = store.absolute(args.folder)
    out = store.absolute(args.out or f"{folder}-seq")
    if f"{out}/".startswith(f"{folder}/"):
        raise BadInput(f"{out} would become a class of {folder}. Choose an output outside it.")
    if args.rows_per_shard < 1:
        raise BadInput("--rows-per-shard must be at least 1.")
    packing = Packing(
        values=args.values,
        layout=args.layout,
        codec=args.codec,
        skip_bad=args.on_bad_row == "skip",
        rows_per_shard=args.rows_per_shard,
        seed=args.seed,
    )
    manifest, notes = pack_tree(folder, out, packing)
    return {
        "out": out,
        "rows": manifest.rows,
        "dropped": manifest.dropped,
        "classes": len(manifest.details["labels"]),
        "files": [file.name for file in manifest.shards],
        "notes": notes + manifest.details["skipped"][:20],
    }
