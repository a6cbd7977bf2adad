import argparse
from typing import Any

from pydantic import ValidationError

from shardmill.core import store
from shardmill.core.base import explain
from shardmill.core.errors import BadInput
from shardmill.core.inputs import find_inputs
from shardmill.core.table import TableInput
from shardmill.plugins.jobs.ctr.built_in import built_in_recipe

READING = ("delimiter", "encoding", "decimal", "thousands")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=["init", "show"])
    parser.add_argument("source", metavar="INPUT|NAME", help="A table, or a built-in recipe.")
    parser.add_argument("--label", metavar="COLUMN", help="Default: guessed.")
    for name in READING:
        parser.add_argument(f"--{name}", help=TableInput.model_fields[name].description)
    for name in ("header", "quoted"):
        text = TableInput.model_fields[name].description
        parser.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, help=text)


def run(args: argparse.Namespace) -> dict[str, Any]:
    from shardmill.plugins.formats.datasets import dataset_files
    from shardmill.plugins.jobs.ctr.proposal import propose

    if args.action == "show":
        return {"recipe": built_in_recipe(args.source).read_text().rstrip()}
    given = {name: getattr(args, name) for name in (*READING, "header", "quoted")}
    try:
        options = TableInput(**{name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise BadInput(f"--{explain(error)}") from None
    file = find_inputs([store.absolute(args.source)], dataset_files=dataset_files).files[0]
    return {"recipe": propose(file, options, args.label)}


def render(result: dict[str, Any]) -> str:
    return str(result["recipe"])
