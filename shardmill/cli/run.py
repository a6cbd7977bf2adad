"""`shardmill run`: run a deployment's parameters here and now."""

import argparse
from typing import Any

from shardmill.cli.launch import launch
from shardmill.cli.launch import render as render
from shardmill.core.yaml_file import parse_value
from shardmill.deployments.loading import find_deployment
from shardmill.errors import BadInput
from shardmill.options import FLOWS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("deployment", help="Its name, such as ctr-demo.")
    parser.add_argument("-f", "--file", help="Deployment YAML. Default: the shipped examples.")
    parser.add_argument(
        "-p",
        "--param",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="Replace a parameter. Write a list as [a, b].",
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    deployment = find_deployment(args.deployment, args.file)
    parameters = dict(deployment.parameters)
    for given in args.param:
        key, equals, text = given.partition("=")
        if not equals:
            raise BadInput(f"-p {given}: write KEY=VALUE.")
        is_yaml = text[:1] in "[\"'" or text == "null"
        parameters[key.replace("-", "_")] = parse_value(text) if is_yaml else text
    FLOWS[deployment.job].options().parse(parameters)
    return launch(deployment.job, parameters)
