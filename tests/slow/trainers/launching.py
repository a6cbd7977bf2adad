"""Starting a distributed training run on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def python(*arguments, **options):
    """A Python process. At the end it is killed, with any ranks and workers that it started."""
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, env=environment, **options) as launcher:
        try:
            yield launcher
        finally:
            if launcher.poll() is None:
                for process in [launcher, *psutil.Process(launcher.pid).children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        process.kill()


def torchrun(ranks, *arguments, **options):
    """The launcher of a script on several ranks."""
    address = "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    launcher = "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *address
    return python(*launcher, *arguments, **options)
