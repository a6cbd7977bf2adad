"""Compare two publications of a dataset."""

import argparse
from typing import Any

from shardmill.core.history import history_at
from shardmill.core.manifest import read_manifest
from shardmill.report.outcome import counted
from shardmill.storage import store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of a run.")
    parser.add_argument("old", type=int, metavar="N", help="A publication that is still kept.")
    parser.add_argument("new", type=int, metavar="M", help="The one to compare it with.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from shardmill.dataset.difference import difference
    from shardmill.dataset.snapshots import snapshot_of

    location = store.absolute(args.dataset)
    history, current = history_at(location), read_manifest(location)
    old, new = (snapshot_of(history, current, number) for number in (args.old, args.new))
    return difference(history.root, old, new)


def render(result: dict[str, Any]) -> str:
    rows = [f"{count:,} {how}" for how, count in result["rows"].items() if count]
    lines = [f"Rows: {', '.join(rows) or 'the same'}."]
    features = dict(result["features"])
    features["changed"] = [
        f"{name} in {counted(n, 'row')}" for name, n in features["changed"].items()
    ]
    for title, found in (("Features", features), ("Inputs", result["inputs"])):
        lines += [f"{title} {how}: {', '.join(names)}." for how, names in found.items() if names]
    if result["ids"] is None:
        return "\n".join([*lines, "Ids: not comparable, as the two do not share a fit."])
    for name, own in result["ids"].items():
        if own["new"] or own["reused"]:
            lines.append(f"Ids of {name}: {own['new']:,} new and {own['reused']:,} reused.")
    return "\n".join(lines)
