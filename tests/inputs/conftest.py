import pytest

from tests.postgres import postgres  # noqa: F401


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
