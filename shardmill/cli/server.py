"""`shardmill server`: show, start or stop the local Prefect server."""

import argparse
from typing import Any

from shardmill.core.telemetry import NO_TELEMETRY
from shardmill.server import control


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "action",
        choices=["status", "start", "stop", "env"],
        help="`env` starts it and prints the shell settings that point `prefect` at it.",
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    if args.action == "env":
        return {"environment": control.ensure_running().client_environment | NO_TELEMETRY}
    if args.action == "stop":
        return {"running": False, "stopped": control.stop()}
    server = control.ensure_running() if args.action == "start" else control.running()
    if not server:
        return {"running": False}
    files = {"password_file": str(control.password_file()), "log": str(control.folder() / "log")}
    return {"running": True, "url": server.url, "pid": server.pid, **files}


def render(result: dict[str, Any]) -> str:
    if "environment" in result:
        return "\n".join(f"export {name}={value}" for name, value in result["environment"].items())
    if result.get("stopped"):
        return "Stopped the local server."
    if not result["running"]:
        return "The local server is not running."
    return (
        f"The local server runs at {result['url']} (process {result['pid']}).\n"
        f"The UI's password is the line in {result['password_file']}"
    )
