import ctypes.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from shardmill.cli.importing import without_collecting
from shardmill.core.telemetry import switch_off_telemetry
from shardmill.server import control
from shardmill.storage import writeback
from shardmill.storage.remote import storage_options
from tests.storage_server import StorageServer
from tests.warm import warm_command

SHARED = Path(__file__).resolve().parents[2] / "shared"
STARTUP = Path(__file__).resolve().parent / "startup"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    """Tests have a home of their own. Parallel workers inherit it, and so share one server."""
    # No test can cut the power, so none waits for the disk. Those of syncing watch the calls.
    os.fsync, writeback.start_writeback = os.fstat, lambda paths: None
    if hasattr(config, "workerinput"):
        return
    home = tempfile.mkdtemp(prefix="shardmill-tests-")
    for name in [name for name in os.environ if name.startswith("PREFECT_")]:
        del os.environ[name]
    os.environ.update(
        SHARDMILL_HOME=home,
        SHARDMILL_PORT="0",
        PREFECT_HOME=f"{home}/client",
        HF_DATASETS_CACHE=f"{home}/datasets",
        PYTHONPATH=os.pathsep.join(filter(None, [os.getenv("PYTHONPATH"), str(STARTUP)])),
        AWS_EC2_METADATA_DISABLED="true",
        # Each core has a test already, so libraries' own threads would only spin.
        OMP_NUM_THREADS="1",
        TF_NUM_INTRAOP_THREADS="1",
    )
    switch_off_telemetry()
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    config.add_cleanup(control.stop)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Imports make millions of objects that stay, which Python need not search for garbage."""
    with without_collecting():
        return (yield)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and reference outputs, which is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the reference data in ../shared")
    return SHARED


@pytest.fixture(scope="session")
def espeak():
    if not (ctypes.util.find_library("espeak-ng") and shutil.which("espeak-ng")):
        pytest.skip("needs espeak-ng")


@pytest.fixture(scope="session")
def server():
    yield control.ensure_running()
    if "prefect" in sys.modules:
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        APILogWorker.drain_all()
        EventsWorker.drain_all()


@pytest.fixture
def storage():
    """A web server, which is also what `s3://` leads to outside a flow."""
    with StorageServer() as storage, storage_options({"s3": storage.s3_options}):
        yield storage


@pytest.fixture
def inline(request):
    """Flows run without Prefect's engine, unless the test or its fixtures ask for `server`."""
    from tests.inline import run_flows_inline

    with pytest.MonkeyPatch.context() as patch:
        if "server" not in request.fixturenames:
            run_flows_inline(patch)
        yield


@pytest.fixture
def ctr(inline, tmp_path):
    """Calls the click-log flow, by default into the test's folder `out`."""
    from shardmill.flows.ctr import ctr

    return lambda inputs, out=tmp_path / "out", **options: ctr(
        inputs, out, **{"settle_seconds": 0} | options
    )


@pytest.fixture(scope="session")
def warm():
    """The path of a `shardmill` command that skips the imports."""
    with warm_command() as command:
        yield command


@pytest.fixture
def cli(server, warm, tmp_path):
    """Runs the command in the test's folder. With `cold`, it starts a new Python."""

    def run(*args, cold=False, **options):
        program = [sys.executable, "-m", "shardmill"] if cold else [warm]
        options = {"cwd": tmp_path, "timeout": 300} | options
        return subprocess.run(
            [*program, *map(str, args)], capture_output=True, text=True, **options
        )

    return run


def pytest_make_parametrize_id(val, argname):
    """Keep bytes out of test names: gzip and zip hold the time, and workers must agree on names."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("SHARDMILL_TESTS_MAY_NOT_SKIP"):
        report.outcome = "failed"
        report.longrepr = f"Tests may not skip in CI: {report.longrepr}"
    return report
