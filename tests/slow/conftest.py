from pathlib import Path

import pytest

from tests.browser import page  # noqa: F401
from tests.cluster.conftest import stack  # noqa: F401
from tests.cluster.test_buckets import disturbed  # noqa: F401
from tests.deployments.conftest import background  # noqa: F401
from tests.postgres import postgres  # noqa: F401
from tests.redis_server import has_redis, store  # noqa: F401

HERE = Path(__file__).resolve().parent


def pytest_ignore_collect(collection_path, config):
    """These tests take minutes, so they run only when their folder or file is named."""
    named = (Path(argument.partition("::")[0]).resolve() for argument in config.args)
    return None if any(path.is_relative_to(HERE) for path in named) else True


@pytest.fixture
def inline(server):
    """The long runs' flows run on the server, as a user's do."""
