"""Write a dataset's fitted recipe as an ONNX model."""

import argparse
import os
from typing import Any

from shardmill.core.manifest import manifest_uri, read_manifest
from shardmill.errors import BadInput
from shardmill.storage import store


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of `shardmill ctr`.")
    parser.add_argument("--to", required=True, metavar="FILE", help="The .onnx file to write.")
    parser.add_argument(
        "--model",
        metavar="FILE",
        help="An ONNX model to put behind the features. Its inputs must have their names.",
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    from shardmill.dataset.export.onnx.model import export
    from shardmill.engine.state import load_fitted

    location, target = store.absolute(args.dataset), store.absolute(args.to)
    model_uri = store.absolute(args.model) if args.model else None
    if not target.lower().endswith(".onnx"):
        raise BadInput(f"`--to` must name a file that ends in .onnx, not {args.to!r}.")
    if model_uri and _real(model_uri) == _real(target):
        raise BadInput(f"{args.to} is the model to read. Give another file for `--to`.")
    manifest = read_manifest(location)
    model = export(load_fitted(store.parent(manifest_uri(location)), manifest), manifest, model_uri)
    content = model.SerializeToString()
    store.write_bytes(target, content)
    return {
        "model": target,
        "bytes": len(content),
        "inputs": [each.name for each in model.graph.input],
        "outputs": [each.name for each in model.graph.output],
    }


def render(result: dict[str, Any]) -> str:
    return (
        f"Wrote {result['model']} ({result['bytes']:,} bytes).\n"
        f"Inputs, as text: {', '.join(result['inputs'])}\n"
        f"Outputs: {', '.join(result['outputs'])}"
    )


def _real(uri: str) -> str:
    return os.path.realpath(uri) if store.is_local(uri) else uri
