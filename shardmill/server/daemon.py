"""The local server's process: Prefect's own application, on a socket that it is handed."""

import json
import os
import socket
import sys
import threading
import time
import traceback

from shardmill.server import control, open_runs
from shardmill.server.busy import RetryWhenBusy
from shardmill.server.guard import Guard
from shardmill.storage import store

IDLE_SECONDS = 3600
SWEEP_SECONDS = 5


def main() -> None:
    listening = socket.socket(fileno=int(sys.argv[1]))
    # Leave the starter's family, so that it has no child to wait for.
    if os.fork():
        return
    address = {"pid": os.getpid(), "port": listening.getsockname()[1], "started": time.time()}
    store.write_bytes(os.path.abspath("address.json"), json.dumps(address).encode())
    serve(listening)


def serve(listening: socket.socket) -> None:
    import gc

    # Starting up makes millions of objects that all stay, so collecting them is wasted time.
    gc.disable()
    import uvicorn
    from prefect.server.api.server import create_app

    guard = Guard(RetryWhenBusy(create_app(final=True)))
    gc.freeze()
    gc.enable()
    config = uvicorn.Config(guard, log_level="warning", lifespan="on", timeout_graceful_shutdown=2)
    server = uvicorn.Server(config)

    def stop_when_idle() -> None:
        limit = float(os.environ.get("SHARDMILL_IDLE_SECONDS", IDLE_SECONDS))
        while not server.started or guard.idle_seconds < limit:
            time.sleep(min(limit, 10))
        server.should_exit = True

    threading.Thread(target=stop_when_idle, daemon=True).start()
    api_url = f"http://{control.HOST}:{listening.getsockname()[1]}/api"
    threading.Thread(target=end_open_runs, args=[api_url], daemon=True).start()
    server.run([listening])


def end_open_runs(api_url: str) -> None:
    """Keep ending the runs that were killed, or that finished while the server was away."""
    from prefect.client.orchestration import SyncPrefectClient

    # No proxy may see the password.
    client = SyncPrefectClient(
        api_url, auth_string=control.password(), httpx_settings={"trust_env": False}
    )
    while True:
        try:
            open_runs.report_endings(client, open_runs.LOCAL)
        except Exception:
            traceback.print_exc()
        time.sleep(SWEEP_SECONDS)


if __name__ == "__main__":
    main()
