import os
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.browser import page  # noqa: F401


@pytest.fixture
def background(server, tmp_path):
    """Starts a long-lived command, and ends it with all its children."""

    @contextmanager
    def start(*command, **environment):
        with open(tmp_path / "background.log", "w") as log:
            process = subprocess.Popen(
                list(map(str, command)),
                cwd=tmp_path,
                env=os.environ | environment,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            yield lambda: (tmp_path / "background.log").read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print((tmp_path / "background.log").read_text())

    return start
