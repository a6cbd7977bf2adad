"""List a dataset's publications, with the cause of each."""

import argparse
from typing import Any

from shardmill.core.history import history_at
from shardmill.core.manifest import read_manifest
from shardmill.storage import store

SHOWN = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of a run.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from shardmill.dataset.snapshots import log_of

    location = store.absolute(args.dataset)
    return {"publications": log_of(history_at(location), read_manifest(location))}


def render(result: dict[str, Any]) -> str:
    entries, lines = result["publications"], []
    shown = [each for at, each in enumerate(entries) if at < SHOWN or each["readable"]]
    for each in shown:
        state = f"{each['rows']:,} rows" if each["readable"] else "no longer kept"
        state += ", pinned" if each["pinned"] else ""
        changes = "".join(f"; {change}" for change in each["changes"])
        lines.append(f"{each['publication']:4}  {each['cause']} ({state}){changes}")
    more = len(entries) - len(shown)
    return "\n".join(
        [*lines, *([f"And {more:,} earlier ones, which --json lists."] if more else [])]
    )
