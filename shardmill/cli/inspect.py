"""`shardmill inspect`: show a dataset's or a file's schema, counts and first rows."""

import argparse
from importlib import import_module
from typing import Any

from shardmill.core.manifest import MANIFEST, manifest_uri, read_manifest
from shardmill.errors import BadInput
from shardmill.report.outcome import shard_count
from shardmill.storage import store

SHOWN_SHARDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", help="The output of a run, a table's file, SequenceFiles or an OOD text file."
    )
    parser.add_argument(
        "--rows", type=int, default=3, metavar="N", help="Rows to show. Default: 3."
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    uri, rows = store.absolute(args.path), max(args.rows, 0)
    if not store.exists(uri):
        raise BadInput(f"{uri} does not exist. Check the path.")
    if store.is_folder(uri) and not store.exists(manifest_uri(uri)):
        from shardmill.cli.inspect_seqfile import describe_folder

        if parts := describe_folder(uri, rows):
            return parts
    if store.is_folder(uri) or uri.endswith(MANIFEST):
        return _describe_dataset(uri, rows, every_shard=args.json)
    magic = bytearray(3)
    store.read_into(uri, 0, memoryview(magic))
    if magic == b"SEQ" or uri.lower().endswith(".seq"):
        kind = "seqfile"
    elif uri.lower().endswith(".txt") or store.exists(f"{uri}.{MANIFEST}"):
        kind = "text"
    else:
        kind = "table"
    found: dict[str, Any] = import_module(f"shardmill.cli.inspect_{kind}").describe(uri, rows)
    return found


def _describe_dataset(uri: str, rows: int, every_shard: bool) -> dict[str, Any]:
    manifest = read_manifest(uri)
    details = manifest.details
    # The manifest holds a few rows, which saves loading a reader for them.
    first_rows = details.get("first_rows", [])[:rows]
    if first_rows and len(first_rows) < min(rows, manifest.rows):
        from shardmill.dataset.shards import first_rows_of

        first_rows = first_rows_of(store.parent(manifest_uri(uri)), manifest, rows)
    shards = manifest.shards if every_shard else manifest.shards[:SHOWN_SHARDS]
    return {
        "job": manifest.job,
        "format": details.get("format"),
        "rows": manifest.rows,
        "splits": details.get("splits"),
        "dropped": manifest.dropped,
        "embedding_sizes": details.get("embedding_sizes"),
        "schema": details.get("schema"),
        "shard_count": shard_count(manifest),
        "shards": [file.model_dump(include={"name", "rows", "bytes"}) for file in shards],
        "first_rows": first_rows,
    }
