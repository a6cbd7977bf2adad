"""Serve a dataset's features over HTTP, with the events since its last publication."""

import argparse
import logging
import os
import socket
import sys
from contextlib import suppress
from typing import Any

from shardmill.core.extras import import_extra
from shardmill.errors import BadInput
from shardmill.storage import store

TOKEN = "SHARDMILL_TOKEN"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", help="The output of `shardmill ctr`.")
    parser.add_argument("--port", type=int, default=8000, help="Default: 8000. 0 takes a free one.")
    parser.add_argument(
        "--host", default="127.0.0.1", help=f"Any address but loopback needs {TOKEN} to be set."
    )
    parser.add_argument(
        "--event-id", metavar="COLUMN", help="An event that comes again with its id counts once."
    )
    parser.add_argument(
        "--store",
        metavar="URL",
        help="redis://... keeps the events where several machines share them. Default: a file.",
    )
    parser.add_argument(
        "--model",
        metavar="FILE",
        help="An ONNX model for POST /score. Its inputs must have the names of features.",
    )


def run(args: argparse.Namespace) -> dict[str, Any]:
    for module in ("fastapi", "prometheus_client"):
        import_extra(module, "online")
    import uvicorn

    from shardmill.dataset.transform import Observing
    from shardmill.online.app import application, is_loopback
    from shardmill.online.service import Service

    if not (token := os.environ.get(TOKEN)) and not is_loopback(args.host):
        raise BadInput(f"Other machines can reach {args.host}. Set {TOKEN} to a secret first.")
    logger = logging.getLogger("shardmill")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    service = Service(
        store.absolute(args.dataset), Observing(args.store, args.event_id), args.model
    )
    with _listening(args.host, args.port) as listener:
        host = f"[{args.host}]" if ":" in args.host else args.host
        address = f"http://{host}:{listener.getsockname()[1]}"
        number = service.transformer.publication
        print(f"Serving publication {number} at {address}", file=sys.stderr, flush=True)
        config = uvicorn.Config(application(service, token), access_log=False, log_level="warning")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])
    return {"address": address, "publication": service.transformer.publication}


def render(result: dict[str, Any]) -> str:
    return "Stopped."


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise BadInput(f"Cannot listen on {host}, port {port}: {error}. Give another.") from None
    # Or an answer's body waits for the client to acknowledge its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
