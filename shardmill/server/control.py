"""Starting, finding and stopping the local server.

The server holds a lock for as long as it lives, so a stale address is never trusted and no
stranger on its old port is ever sent the password.
"""

import fcntl
import json
import os
import re
import secrets
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import NamedTuple

from shardmill.core.home import home
from shardmill.core.progress import listener
from shardmill.core.telemetry import NO_TELEMETRY
from shardmill.errors import ShardmillError
from shardmill.storage import store
from shardmill.storage.locks import exclusive

HOST = "127.0.0.1"
# Not 4200, which a user's own Prefect server would want.
USUAL_PORT = 4280
START_SECONDS = 300
ANSWER_SECONDS = 30
STOP_SECONDS = 10
_VACUUM = "PREFECT_SERVER_SERVICES_DB_VACUUM_"


class Server(NamedTuple):
    """A running local server."""

    pid: int
    port: int
    started: float

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    @property
    def api_url(self) -> str:
        return f"{self.url}/api"

    @property
    def ui_url(self) -> str:
        """The UI's address. Without its last part, links open Prefect's older UI."""
        return f"{self.url}/v2"

    @property
    def client_environment(self) -> dict[str, str]:
        return {"PREFECT_API_URL": self.api_url, "PREFECT_API_AUTH_STRING": password()}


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


def is_ours(api_url: str | None) -> bool:
    """Whether an API's address is the one that the local server has, or had when it died."""
    with suppress(FileNotFoundError):
        return api_url == _address().api_url
    return False


def ensure_running(port: int | None = None) -> Server:
    """The server, once it answers. One that has died or hangs is replaced, at `port` if free."""
    with _in_turn():
        if server := _find():
            patience = max(ANSWER_SECONDS, server.started + START_SECONDS - time.time())
            if _answers(server, patience):
                return server
            _end(server)
        listener.get().server_starting()
        server = _start(port)
        if not _answers(server, START_SECONDS):
            _end(server)
            raise ShardmillError(database_damage() or _failed_start())
        return server


def database_damage() -> str | None:
    """A message with the cause and the cure, if the server's database is corrupt."""
    database = folder() / "prefect" / "prefect.db"
    try:
        with closing(sqlite3.connect(f"{database.as_uri()}?mode=ro", uri=True)) as connection:
            (finding,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.OperationalError:  # missing or busy
        return None
    except sqlite3.DatabaseError as error:
        finding = str(error)
    if finding == "ok":
        return None
    return (
        f"The local Prefect server's database, {database}, is corrupt "
        f"({finding.splitlines()[-1]}). Run `shardmill server stop`, move the folder "
        f"{database.parent} away, and run again. That loses the history of runs and what was set "
        "in the UI, but no output or finished shard."
    )


def _failed_start() -> str:
    log = folder() / "log"
    lines = log.read_text(errors="replace").splitlines()
    causes = [line for line in lines if re.match(r"[\w.]+(Error|Exception): ", line)]
    cause = f" ({causes[-1]})" if causes else ""
    return f"The local Prefect server did not start{cause}. Its log is {log}."


def stop() -> bool:
    """Whether there was a server to stop."""
    if server := running():
        _end(server)
    return server is not None


@contextmanager
def _in_turn() -> Iterator[None]:
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with exclusive(folder() / "turn.lock"):
        yield


def is_alive() -> bool:
    with open(folder() / "alive.lock", "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _address() -> Server:
    return Server(**json.loads((folder() / "address.json").read_text()))


def _find() -> Server | None:
    while is_alive():
        # The server writes its own address, a moment after it is started.
        with suppress(FileNotFoundError):
            return _address()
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
        if is_alive():
            with suppress(ProcessLookupError):
                os.kill(server.pid, ending)
        while is_alive() and time.monotonic() < deadline:
            time.sleep(0.05)


def _start(port: int | None) -> Server:
    if not password_file().exists():
        store.write_bytes(str(password_file()), f"shardmill:{secrets.token_urlsafe(18)}\n".encode())
    password_file().chmod(0o600)
    store.remove(str(folder() / "address.json"))
    with (
        _listen(port) as listening,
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


def _listen(port: int | None) -> socket.socket:
    port = port or int(os.environ.get("SHARDMILL_PORT", USUAL_PORT))
    try:
        return socket.create_server((HOST, port))
    except OSError:
        return socket.create_server((HOST, 0))


def _environment() -> dict[str, str]:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if "PREFECT_" not in name or name.startswith(_VACUUM)
    }
    return {
        # Prefect deletes finished runs after 90 days, but only if asked. A user may ask otherwise.
        f"{_VACUUM}ENABLED": "events,flow_runs",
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
