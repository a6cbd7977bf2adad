"""`shardmill serve`: offer deployments to the UI, and run their schedules."""

import argparse
import json
from contextlib import suppress
from typing import Any

from shardmill.cli.text import printable
from shardmill.deployments.loading import load_deployments
from shardmill.server.control import password_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="Deployment YAML. Default: the shipped examples.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    deployments = load_deployments(args.file)
    names = [f"{each.job}/{each.name}" for each in deployments]
    from shardmill.deployments.serving import serve

    def announce(ui_url: str | None, is_ours: bool, notes: list[str]) -> None:
        lines = [f"Serving {', '.join(names)}", f"UI: {ui_url}"]
        if is_ours:
            lines.append(f"Its password is the line in {password_file()}")
        result = {"serving": names, "ui": ui_url, "notes": notes}
        text = json.dumps(result) if args.json else "\n".join(lines + notes)
        print(printable(text), flush=True)

    with suppress(KeyboardInterrupt):
        serve(deployments, announce)
    return {"stopped": names}
