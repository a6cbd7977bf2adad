"""The `recipe` command, which proposes a recipe for a table or shows the built-in ones."""

import argparse
import sys
import tempfile
from typing import Any

from shardmill.cli.text import printable
from shardmill.errors import BadInput
from shardmill.options.base import TableOptions
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe, built_in_recipes, purpose_of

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
    parser.add_argument(
        "action",
        choices=["init", "list", "show"],
        help="Propose a recipe for a table, list the built-in ones, or print one of those.",
    )
    parser.add_argument(
        "source", metavar="INPUT|NAME", nargs="?", help="The table, or the built-in recipe."
    )
    parser.add_argument(
        "--label",
        metavar="COLUMN",
        nargs="+",
        action="extend",
        help="The column to predict, or several. Default: guessed.",
    )
    parser.add_argument(
        "--plain",
        action="store_true",
        help="Propose as `ctr --label` does: no split by time, history, counts or label rates.",
    )
    reading = parser.add_argument_group("reading the table")
    kinds: dict[str, dict[str, Any]] = {name: {} for name in READING}
    kinds |= {name: {"action": argparse.BooleanOptionalAction} for name in SWITCHES}
    for name, kind in (kinds | {name: {"nargs": "+"} for name in LISTS}).items():
        text = TableOptions.model_fields[name].description
        reading.add_argument(f"--{name.replace('_', '-')}", help=text, **kind)


def run(args: argparse.Namespace) -> dict[str, Any]:
    """The recipe that was asked for."""
    if args.action == "list":
        return {"recipes": {name: purpose_of(name) for name in sorted(built_in_recipes())}}
    if not args.source:
        wanted = "a built-in recipe's name" if args.action == "show" else "a table"
        raise BadInput(f"`recipe {args.action}` needs {wanted}. See `shardmill recipe --help`.")
    if args.action == "show":
        return {"recipe": built_in_recipe(args.source).read_text().rstrip()}
    from shardmill.plugins.jobs.ctr.proposal import propose
    from shardmill.plugins.sources.table_files import table_files
    from shardmill.tables.copies import InputCopies
    from shardmill.tables.source import Selection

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
    """The recipe, or the list of them, as text to print."""
    if "recipes" in result:
        return "\n".join(f"{name:21}{purpose}" for name, purpose in result["recipes"].items())
    return str(result["recipe"])
