"""Starting, finding and stopping the local server.

The server holds a lock for as long as it lives, so a stale address is never trusted and no
stranger on its old port is ever sent the password.
"""

import fcntl
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from shardmill.core import store
from shardmill.core.errors import ShardmillError
from shardmill.core.home import home
from shardmill.core.progress import listener
from shardmill.core.telemetry import NO_TELEMETRY

HOST = "127.0.0.1"
# Not 4200, which a user's own Prefect server would want.
USUAL_PORT = 4280
START_SECONDS = 300
ANSWER_SECONDS = 30
STOP_SECONDS = 10


class Server(NamedTuple):
    pid: int
    port: int
    started: float

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def client_environment(self) -> dict[str, str]:
        return {"PREFECT_API_URL": f"{self.url}/api", "PREFECT_API_AUTH_STRING": password()}


def folder() -> Path:
    return home() / "server"


def password_file() -> Path:
    return folder() / "password"


def password() -> str:
    return password_file().read_text().strip()


def running() -> Server | None:
    if not folder().is_dir():
        return None
    with _in_turn():
        return _find()


def ensure_running() -> Server:
    """The server, once it answers. One that has died or hangs is replaced."""
    with _in_turn():
        if server := _find():
            patience = max(ANSWER_SECONDS, server.started + START_SECONDS - time.time())
            if _answers(server, patience):
                return server
            _end(server)
        listener.get().server_starting()
        server = _start()
        if not _answers(server, START_SECONDS):
            _end(server)
            raise ShardmillError(
                f"The local Prefect server did not start. Its log is {folder() / 'log'}."
            )
        return server


def stop() -> bool:
    """Whether there was a server to stop."""
    if server := running():
        _end(server)
    return server is not None


@contextmanager
def _in_turn() -> Iterator[None]:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder() / "turn.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _is_alive() -> bool:
    with open(folder() / "alive.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _find() -> Server | None:
    while _is_alive():
        # The server writes its own address, a moment after it is started.
        with suppress(FileNotFoundError):
            return Server(**json.loads((folder() / "address.json").read_text()))
        time.sleep(0.02)
    return None


def _answers(server: Server, seconds: float) -> bool:
    """The port listens from the first moment, so one request waits out the whole start."""
    connection = HTTPConnection(HOST, server.port, timeout=seconds)
    try:
        connection.request("GET", "/api/health")
        return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False
    finally:
        connection.close()


def _end(server: Server) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        deadline = time.monotonic() + STOP_SECONDS
        if _is_alive():
            with suppress(ProcessLookupError):
                os.kill(server.pid, ending)
        while _is_alive() and time.monotonic() < deadline:
            time.sleep(0.05)


def _start() -> Server:
    if not password_file().exists():
        store.write_bytes(str(password_file()), f"shardmill:{secrets.token_urlsafe(18)}\n".encode())
    password_file().chmod(0o600)
    store.remove(str(folder() / "address.json"))
    with (
        _listen() as listening,
        open(folder() / "alive.lock", "w") as alive,
        open(folder() / "log", "w") as log,
    ):
        fcntl.flock(alive, fcntl.LOCK_EX)
        launcher = [sys.executable, "-m", "shardmill.server.daemon", str(listening.fileno())]
        subprocess.run(
            launcher,
            pass_fds=(listening.fileno(), alive.fileno()),
            cwd=folder(),
            env=_environment(),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=False,
        )
    return _find() or Server(0, 0, 0)


def _listen() -> socket.socket:
    try:
        return socket.create_server((HOST, int(os.environ.get("SHARDMILL_PORT", USUAL_PORT))))
    except OSError:
        return socket.create_server((HOST, 0))


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if "PREFECT_" not in name}
    return {
        **inherited,
        **NO_TELEMETRY,
        "SHARDMILL_HOME": str(home()),
        "PREFECT_HOME": str(folder() / "prefect"),
        "PREFECT_SERVER_API_AUTH_STRING": password(),
        "PREFECT_UI_API_URL": "/api",
        # Recorded one by one, the states of a task cost the server more than a small shard's work.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        # Prefect would copy its pages into site-packages, which may be read-only.
        "PREFECT_UI_STATIC_DIRECTORY": str(folder() / "ui"),
    }
