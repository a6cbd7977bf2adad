import json
import os
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from shardmill.core.telemetry import NO_TELEMETRY
from shardmill.server import control
from tests.api import client, run_id_in, wait_for

LOST = "The Prefect server stopped answering, so its record of this run is partial."


def status_of(server, **options):
    return httpx.post(f"{server.url}/api/flows/filter", trust_env=False, **options).status_code


def test_the_server_wants_its_password_and_its_own_origin(server):
    auth = tuple(control.password().split(":"))

    assert status_of(server) == status_of(server, auth=("shardmill", "guess")) == 401
    assert status_of(server, auth=auth) == 200
    assert status_of(server, auth=auth, headers={"Origin": server.url}) == 200
    for stranger in (
        {"Origin": "http://localhost:1"},
        {"Origin": "null"},
        {"Host": "site.example"},
    ):
        assert status_of(server, auth=auth, headers=stranger) == 403
    assert stat.S_IMODE(control.password_file().stat().st_mode) == 0o600


def test_the_server_stays_on_loopback_and_sends_no_telemetry(server):
    process = psutil.Process(server.pid)

    ends = [end for each in process.net_connections() for end in (each.laddr, each.raddr) if end]

    assert {end.ip for end in ends} == {"127.0.0.1"}
    assert process.environ()["PREFECT_SERVER_ANALYTICS_ENABLED"] == "false"


def test_a_configured_api_is_used_as_it_is(cli, server, tmp_path):
    configured = {
        **os.environ,
        **server.client_environment,
        "SHARDMILL_HOME": str(tmp_path / "home"),
    }

    done = cli("demo", "--rows", 50, env=configured)

    assert done.stderr.startswith(f"Run: {server.url}/runs/flow-run/")
    assert (tmp_path / "shardmill-demo/ctr/train_01.tfrecord").exists()
    assert not (tmp_path / "home/server").exists()


@pytest.fixture
def own_home(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SHARDMILL_HOME", str(tmp_path))
    yield
    control.stop()


def kill_during_a_run(server, folder, ending=signal.SIGKILL):
    """The server is signalled as the first of 18 shards is fitted."""
    script = f"""
import functools, os, sys
from shardmill.cli.main import run
from shardmill.engine.fit import fitting

@functools.wraps(fitting.gather)
def gather(task, shards, *args, original=fitting.gather):
    if shards[0].name == "train_01":
        os.kill({server.pid}, {int(ending)})
    return original(task, shards, *args)

fitting.gather = gather
sys.exit(run("ctr demo:180 --out out --rows-per-shard 10 --json".split()))
"""
    # Prefect alone would try its queued events for a quarter of an hour.
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=150)


def test_a_corrupt_database_is_named_with_its_cure(own_home, cli, tmp_path):
    database = tmp_path / "server/prefect/prefect.db"
    database.parent.mkdir(parents=True)
    database.write_bytes(b"not a database" * 1000)

    done = cli("server", "start")

    (line,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert f"{database}, is corrupt (file is not a database)" in line
    assert f"move the folder {database.parent} away" in line


@pytest.mark.long
def test_a_servers_life(own_home, cli, monkeypatch, tmp_path):
    """One test, since each start takes seconds."""
    assert cli("server", "status").stdout == "The local server is not running.\n"
    with socket.create_server(("127.0.0.1", 0)) as taken, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("SHARDMILL_PORT", str(taken.getsockname()[1]))
        first, second = pool.map(lambda _: control.ensure_running(), range(2))
        assert first == second
        assert first.port != taken.getsockname()[1]
    assert f"{first.url} (process {first.pid})" in cli("server", "status").stdout

    killed = kill_during_a_run(first, tmp_path)
    assert killed.returncode == 0
    assert killed.stderr.splitlines()[1:] == [LOST]
    assert json.loads(killed.stdout)["notes"] == [LOST]
    assert cli("verify", "out").returncode == 0
    monkeypatch.setenv("SHARDMILL_IDLE_SECONDS", "1")
    replacement = control.ensure_running()
    assert replacement.pid != first.pid

    wait_for(lambda: control.running() is None)
    assert cli("server", "stop").stdout == "The local server is not running.\n"

    monkeypatch.delenv("SHARDMILL_IDLE_SECONDS")
    with client() as api:
        run_id = run_id_in(json.loads(killed.stdout)["run_url"])
        wait_for(lambda: api.read_flow_run(run_id).state.is_completed())
        assert api.read_flow_run(run_id).state.message.startswith("180 rows in 18 shards")
    assert cli("server", "stop").stdout == "Stopped the local server.\n"
    assert control.running() is None


@pytest.mark.parametrize("module", ["flows.ctr", "tasks.runner", "deployments.serving"])
def test_telemetry_is_off_before_prefect_is_imported(module):
    script = f"""
import os, sys

def stop_at_prefect(event, args):
    if event == "import" and args[0].startswith("prefect"):
        os._exit(os.environ.get("DO_NOT_TRACK") != "1")

sys.addaudithook(stop_at_prefect)
import shardmill.{module}
sys.exit("Prefect was never imported")
"""
    environment = {name: value for name, value in os.environ.items() if name not in NO_TELEMETRY}

    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
