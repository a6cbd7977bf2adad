"""`shardmill demo`: run a job on generated data."""

import argparse
from typing import Any

from shardmill.cli.launch import launch
from shardmill.cli.launch import render as render
from shardmill.options import JOBS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job", nargs="?", default="ctr", choices=JOBS, help="Default: ctr.")
    parser.add_argument("--rows", type=int, metavar="N", help="How many rows to generate.")
    parser.add_argument("--out", help="Where to write. Default: in shardmill-demo/.")


def run(args: argparse.Namespace) -> dict[str, Any]:
    options = JOBS[args.job].options()
    parameters = {
        options.positional: "demo:10000",
        **options.demo_parameters,
        "out": args.out or f"shardmill-demo/{args.job}{'.txt' if options.out_is_file else ''}",
    }
    if args.rows is not None:
        parameters[options.positional] = f"demo:{args.rows}"
    return launch(args.job, parameters)
