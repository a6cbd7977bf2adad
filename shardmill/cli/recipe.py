"""The `recipe` command, which proposes a recipe for a table or shows a built-in one."""

import argparse
import sys
import tempfile
from typing import Any

from shardmill.cli.text import printable
from shardmill.options.base import TableOptions
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe

READING = (
    "input_format",
    "delimiter",
    "escape",
    "encoding",
    "decimal",
    "thousands",
    "member",
    "snapshot",
    "query",
    "split",
)
SWITCHES = ("header", "quoted")
LISTS = ("input_options", "missing")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    parser.add_argument("action", choices=["init", "show"])
    parser.add_argument("source", metavar="INPUT|NAME", help="A table, or a built-in recipe.")
    parser.add_argument(
        "--label",
        metavar="COLUMN",
        nargs="+",
        action="extend",
        help="One or several. Default: guessed.",
    )
    parser.add_argument(
        "--plain",
        action="store_true",
        help="Propose as `ctr --label` does: no split by time, history, counts or label rates.",
    )
    kinds: dict[str, dict[str, Any]] = {name: {} for name in READING}
    kinds |= {name: {"action": argparse.BooleanOptionalAction} for name in SWITCHES}
    for name, kind in (kinds | {name: {"nargs": "+"} for name in LISTS}).items():
        text = TableOptions.model_fields[name].description
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, **kind)


def run(args: argparse.Namespace) -> dict[str, Any]:
    """The recipe that was asked for."""
    from shardmill.plugins.jobs.ctr.proposal import propose
    from shardmill.plugins.sources.table_files import table_files
    from shardmill.tables.copies import InputCopies
    from shardmill.tables.source import Selection

    if args.action == "show":
        return {"recipe": built_in_recipe(args.source).read_text().rstrip()}
    given = {name: getattr(args, name) for name in (*READING, *SWITCHES, *LISTS)}
    # These options only say how to read: nothing is written to `out`.
    options = TableOptions.parse(given | {"inputs": args.source, "out": "."})
    table = options.table_input()
    selection = Selection(args.member, args.snapshot, args.query, args.split)
    with tempfile.TemporaryDirectory() as folder:
        files = table_files(options.inputs, table, selection, InputCopies(folder)).files
        proposal = propose(files, table, args.label or (), is_rich=not args.plain)
    for doubt in proposal.doubts:
        print(printable(doubt), file=sys.stderr)
    return {"recipe": proposal.text, "decisions": proposal.decisions, "notes": proposal.doubts}


def render(result: dict[str, Any]) -> str:
    """The recipe, as text to print."""
    return str(result["recipe"])
