import pytest


@pytest.fixture
def inline(server):
    """These tests are about Prefect, so their flows run on its server."""
