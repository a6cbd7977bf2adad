import argparse
from typing import Any

from shardmill.core import store
from shardmill.core.crew import Crew, usable_cores
from shardmill.core.manifest import damage, manifest_uri, read_manifest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of a run.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    location = store.absolute(args.dataset)
    manifest, root = read_manifest(location), store.parent(manifest_uri(location))
    found = Crew(usable_cores()).map(lambda file: damage(file, root), manifest.files)
    problems = [
        f"{file.uri(root)} {problem}"
        for file, problem in zip(manifest.files, found, strict=True)
        if problem
    ]
    return {"files": len(manifest.files), "rows": manifest.rows, "problems": problems}


def render(result: dict[str, Any]) -> str:
    if result["problems"]:
        return "\n".join([*result["problems"], "Run the job again to restore them."])
    return f"All {result['files']:,} files match their checksums."
