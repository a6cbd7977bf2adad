"""`shardmill deploy`: put deployments on the server for a work pool's workers to run."""

import argparse
from typing import Any

from shardmill.deployments.loading import load_deployments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", help="Deployment YAML. Default: the shipped examples.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    deployments = load_deployments(args.file)
    from shardmill.deployments.deploying import deploy

    notes = deploy(deployments)
    return {"deployed": [f"{each.job}/{each.name}" for each in deployments], "notes": notes}


def render(result: dict[str, Any]) -> str:
    return "\n".join([f"Deployed {', '.join(result['deployed'])}", *result["notes"]])
