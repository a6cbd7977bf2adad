"""Check every file of a dataset against its checksum."""

import argparse
from typing import Any

from shardmill.core.manifest import MANIFEST, manifest_uri, read_manifest, verify
from shardmill.core.pool import WorkerPool, usable_cores
from shardmill.core.workspace import Workspace
from shardmill.errors import ShardmillError
from shardmill.storage import store

ADVICE = "Run the job again: it restores each shard whose input still exists."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of a run.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    location = store.absolute(args.dataset)
    manifest, uri = read_manifest(location), manifest_uri(location)
    root = store.parent(uri)
    found = WorkerPool(usable_cores()).map(lambda file: verify(file, root), manifest.files)
    damaged = {file: why for file, why in zip(manifest.files, found, strict=True) if why}
    result = {"files": len(manifest.files), "rows": manifest.rows, "problems": []}
    if not damaged:
        return result
    advice = ADVICE
    try:
        Workspace(root, store.name(uri).removesuffix(MANIFEST)).suspect(damaged)
    except (OSError, ShardmillError):  # the folder is read-only for this user
        advice = f"Move those files away. {ADVICE}"
    problems = [f"{file.uri(root)} {why}" for file, why in damaged.items()]
    return result | {"problems": problems, "advice": advice}


def render(result: dict[str, Any]) -> str:
    if result["problems"]:
        return "\n".join([*result["problems"], result["advice"]])
    return f"All {result['files']:,} files match their checksums."
