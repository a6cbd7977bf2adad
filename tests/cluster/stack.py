"""An S3 server, a Dask scheduler and its workers: real processes, on loopback, each in a folder.

`python -m tests.cluster.stack` keeps them up until Ctrl-C, for trying things by hand.
"""

import json
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

HOST = "127.0.0.1"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server((HOST, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class Process:
    def __init__(self, folder, command, environment):
        folder.mkdir(exist_ok=True)
        self.folder, self._command = folder, list(map(str, command))
        self._environment = environment | {"HOME": str(folder), "TMPDIR": str(folder)}
        self.start()

    def start(self):
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, env=self._environment, stdout=log, stderr=log
            )
        self.pid = self._process.pid

    def kill(self):
        self._process.kill()
        self._process.wait()

    def log(self):
        return (self.folder / "log").read_text()


class Stack:
    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        self.workers = []
        self.key, self.secret = secrets.token_hex(8), secrets.token_hex(16)
        self._s3_port, self._scheduler_port, *self._ports = free_ports(9)
        self.endpoint = f"http://{HOST}:{self._s3_port}"
        self.address = f"tcp://{HOST}:{self._scheduler_port}"
        self.storage_environment = {
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        foreign = ("AWS_", "FSSPEC_", "PREFECT_", "SHARDMILL_")
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self._environment = inherited | {"DO_NOT_TRACK": "1", "no_proxy": HOST}
        self._environment["DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED"] = "False"  # see scaling.md

    def start_s3(self):
        if not (weed := shutil.which("weed")):
            raise RuntimeError("SeaweedFS's `weed` is not on the PATH. See docs/contributing.md.")
        keys = [{"accessKey": self.key, "secretKey": self.secret}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer") for kind in ("", ".grpc")
        ]
        flags = dict(zip([*names, "s3.port.grpc"], self._ports, strict=True)) | {
            "ip": HOST,
            "ip.bind": HOST,
            "dir": ".",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 200,
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.port": self._s3_port,
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": self.folder / "s3.json",
        }
        command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
        self.s3 = self._start("s3", command)

    def start_scheduler(self):
        command = ["scheduler", "--port", self._scheduler_port]
        self._start("scheduler", self._dask(*command))

    def add_worker(self):
        """With no nanny, so that a killed one stays dead."""
        command = self._dask("worker", self.address, "--nthreads=1", "--no-nanny")
        name = f"worker-{len(self.workers) + 1}"
        self.workers.append(self._start(name, command, self.storage_environment))

    def wait_for_workers(self, count):
        from distributed import Client

        with Client(self.address, timeout=90, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=90)

    def filesystem(self):
        import s3fs

        options = {"key": self.key, "secret": self.secret, "endpoint_url": self.endpoint}
        return s3fs.S3FileSystem(**options, use_listings_cache=False)

    def make_buckets(self, *names):
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection((HOST, self._s3_port)):
                break
            time.sleep(0.1)
        for name in names:
            self.filesystem().mkdir(name)

    def _dask(self, *args):
        loopback = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
        return [sys.executable, "-m", "dask", *args, *loopback]

    def _start(self, name, command, environment=None):
        environment = self._environment | (environment or {})
        self.processes.append(Process(self.folder / name, command, environment))
        return self.processes[-1]


@contextmanager
def running_stack(workers=2, *, s3=True):
    """With the buckets `raw` and `shards`."""
    with tempfile.TemporaryDirectory(prefix="shardmill-stack-") as folder:
        stack = Stack(Path(folder))
        try:
            if s3:
                stack.start_s3()
            stack.start_scheduler()
            for _ in range(workers):
                stack.add_worker()
            if s3:
                stack.make_buckets("raw", "shards")
            stack.wait_for_workers(workers)
            yield stack
        finally:
            for process in stack.processes:
                process.kill()


def main():
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_stack() as stack:
        for name, value in stack.storage_environment.items():
            print(f"export {name}={value}")
        print(
            f"shardmill ctr demo:1000 --out s3://shards/demo --executor {stack.address}", flush=True
        )
        signal.pause()


if __name__ == "__main__":
    main()
