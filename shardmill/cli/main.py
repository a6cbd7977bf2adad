"""The `shardmill` command. It imports only the command that is asked for."""

import argparse
import atexit
import json
import os
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

from shardmill.cli.importing import without_collecting
from shardmill.cli.short_help import ShortHelp
from shardmill.cli.text import as_text, printable
from shardmill.errors import BadInput, ShardmillError, Stopped, explained, nearest_name
from shardmill.options import FLOWS

FAILED, MISTAKE, STOPPED = 1, 2, 130
# Each has a module with `add_arguments(parser)`, `run(args)`, and perhaps `render(result)`.
COMMANDS = {
    "demo": ("demo", "run a job on generated data"),
    "recipe": ("recipe", "propose a recipe for a table, or show the built-in ones"),
    **{name: ("job", job.summary) for name, job in FLOWS.items()},
    "inspect": ("inspect", "show a dataset's or file's schema, counts and first rows"),
    "audit": ("audit", "score each feature of a dataset, and find leaks and other faults"),
    "verify": ("verify", "check every checksum of a dataset"),
    "log": ("log", "list a dataset's publications and their causes"),
    "diff": ("diff", "compare two publications of a dataset"),
    "online": ("online", "serve a dataset's features over HTTP, and take in new events"),
    "export": ("export", "write a fitted recipe as an ONNX model"),
    "detokenize": ("detokenize", "token ids back to a table"),
    "serve": ("serve", "serve deployments to the Prefect UI and their schedules"),
    "deploy": ("deploy", "put deployments on the server for a work pool's workers"),
    "run": ("run", "run a deployment's parameters here and now"),
    "server": ("server", "show, start or stop the local Prefect server"),
}
# The headings of the help, by the command that each stands above.
HEADINGS = {
    "demo": "getting started",
    "ctr": "making and changing datasets",
    "inspect": "using a dataset",
    "serve": "schedules and the UI",
}


class Parser(argparse.ArgumentParser):
    """A parser whose mistakes are worded and reported as all others."""

    def error(self, message: str) -> NoReturn:
        raise BadInput(f"{message}. See `{self.prog} --help`.")


def main() -> NoReturn:
    codes: list[int] = []
    # Registered first, it runs last: after threads have ended and Prefect has sent its log.
    atexit.register(_exit_at_once, codes)
    codes.append(run(sys.argv[1:]))
    sys.exit(codes[0])


def _exit_at_once(codes: list[int]) -> None:
    """End the process without taking thousands of modules apart."""
    for code in codes:
        with suppress(OSError):  # Python then fails at the same flush, and says so
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(code)


def run(argv: list[str]) -> int:
    """Run a command, and give its exit code."""
    try:
        with explained():
            return _run(argv)
    except KeyboardInterrupt:
        return _refuse(Stopped("Stopped. The same command resumes the run."), argv)
    except ShardmillError as error:
        return _refuse(error, argv)


def _run(argv: list[str]) -> int:
    name = argv[0] if argv else "--help"
    if name in ("-h", "--help", "help"):
        print(_overview())
        return 0
    if name == "--version":
        print(import_module("importlib.metadata").version("shardmill"))
        return 0
    if name not in COMMANDS:
        raise BadInput(f"Unknown command {name!r}. {nearest_name(name, COMMANDS)}")
    with without_collecting():
        command = import_module(f"shardmill.cli.{COMMANDS[name][0]}")
        parser = parser_of(name)
    args, unknown = parser.parse_known_args(argv[1:])
    if unknown:
        flags = [flag for action in parser._actions for flag in action.option_strings]
        hint = nearest_name(unknown[0], flags) if unknown[0].startswith("-") else ""
        raise BadInput(f"Unknown argument {unknown[0]!r}. {hint}".strip())
    result: dict[str, Any] = command.run(args)
    text = json.dumps(result) if args.json else getattr(command, "render", as_text)(result)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        print(printable(text), flush=True)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FAILED if result.get("problems") else 0


def _overview() -> str:
    """What `shardmill --help` prints."""
    lines = ["usage: shardmill COMMAND [--help] [--json] ..."]
    for name, (_, summary) in COMMANDS.items():
        if name in HEADINGS:
            lines.append(f"\n{HEADINGS[name]}:")
        lines.append(f"  {name:14}{summary}")
    return "\n".join(lines)


def parser_of(name: str) -> Parser:
    module, summary = COMMANDS[name]
    description = summary[0].upper() + summary[1:] + "."
    parser = Parser(
        f"shardmill {name}", description=description, allow_abbrev=False, add_help=False
    )
    parser.set_defaults(command=name)
    import_module(f"shardmill.cli.{module}").add_arguments(parser)
    general = parser.add_argument_group("every command")
    general.add_argument("--json", action="store_true", help="Print the result as JSON.")
    general.add_argument("-h", action=ShortHelp, nargs=0, help="Show the common options.")
    general.add_argument("--help", action="help", help="Describe every option.")
    return parser


def _refuse(error: ShardmillError, argv: list[str]) -> int:
    print(printable(f"shardmill: {error}"), file=sys.stderr)
    if "--json" in argv:
        print(json.dumps({"error": str(error), "notes": getattr(error, "__notes__", [])}))
    if isinstance(error, Stopped):
        return STOPPED
    return MISTAKE if isinstance(error, BadInput) else FAILED
