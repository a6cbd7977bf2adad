"""The process that has done the imports, and forks for each command until its input is closed."""

import gc
import marshal
import os
import select
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module
from unittest import mock

from shardmill.cli.main import COMMANDS, main
from shardmill.options import FLOWS

# What a job would import only once it runs.
LATE_IMPORTS = [
    *("prefect.flow_engine", "prefect.task_engine", "prefect.utilities.visualization"),
    *("jinja2", "numba", "pyarrow.compute", "pyarrow.parquet"),
]
# What a job's command sets before it imports Prefect.
JOB_SETTINGS = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
    "PREFECT_LOGGING_INTERNAL_LEVEL": "CRITICAL",
    "OPENBLAS_NUM_THREADS": "1",
}
# These log to the terminal, which the settings above would silence.
NOT_FORKED = {"serve", "deploy"}
# The variables that are read on import, so that a fork would not heed a change.
READ_ON_IMPORT = ("PREFECT_", "NUMBA_", "PYTHON", "FSSPEC_", "LC_", "LANG")


def import_all():
    gc.disable()
    with mock.patch.dict(os.environ, JOB_SETTINGS | dict(os.environ)):
        for job in FLOWS.values():
            job.flow()
        for name in [*LATE_IMPORTS, *(f"shardmill.cli.{name}" for name, _ in COMMANDS.values())]:
            import_module(name)
    gc.freeze()
    gc.enable()


def next_command(listening):
    """A client's connection. This returns only in a fork."""
    while sys.stdin not in select.select([listening, sys.stdin], [], [])[0]:
        connection, _ = listening.accept()
        if not os.fork():
            listening.close()
            return connection
        connection.close()
        with suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)


def read_on_import(environment):
    """The variables that a fork must share with this process. It does heed a new search path."""
    settings = (JOB_SETTINGS | dict(environment) | {"PYTHONPATH": ""}).items()
    return {name: value for name, value in settings if name.startswith(READ_ON_IMPORT)}


def become_the_command(connection):
    """Take on the client's streams, arguments, variables and folder, in a watched fork."""
    streams = socket.recv_fds(connection, 1, 3)[1]
    with connection.makefile("rb") as request:
        arguments, environment, folder = marshal.load(request)
    if NOT_FORKED & {*arguments[:1]} or read_on_import(environment) != read_on_import(os.environ):
        connection.sendall(b"0\n")  # the client then runs the real command
        os._exit(0)
    if fork := os.fork():
        watch(fork, connection)
    connection.close()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(folder)
    search_path = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    sys.path[:0] = map(os.path.abspath, search_path)
    sys.argv[:] = ["shardmill", *arguments]


def watch(fork, connection):
    """Tell the client of the fork and its exit code. If the client is killed, so is the fork."""

    def follow_the_client():
        with suppress(OSError):
            connection.recv(1)
        os.kill(fork, signal.SIGKILL)

    threading.Thread(target=follow_the_client, daemon=True).start()
    with suppress(OSError):
        connection.sendall(b"%d\n" % fork)
    code = os.waitstatus_to_exitcode(os.waitpid(fork, 0)[1])
    with suppress(OSError):
        connection.sendall(b"%d\n" % code)
    os._exit(0)


if __name__ == "__main__":
    import_all()
    listening = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
    print("ready", flush=True)
    become_the_command(next_command(listening))
    main()
