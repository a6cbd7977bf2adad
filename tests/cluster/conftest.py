import os
import shutil
from pathlib import Path

import pytest

from tests.cluster.stack import running_stack

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(collection_path, config):
    """These tests start servers, so they run only when their folder or file is named."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(HERE) for path in named) else True


@pytest.fixture(scope="session")
def stack(server):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS on the PATH: see docs/contributing.md")
    with running_stack() as stack, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in stack.storage_environment.items():
            patch.setenv(name, value)
        yield stack


@pytest.fixture
def inline(server):
    """A cluster's flows need Prefect's own engine."""
