import os

import pytest


@pytest.fixture
def criteo(shared):
    return shared / "data/criteo_10k.tsv"


@pytest.fixture
def named_in():
    """Gives an environment variable that says where a trainer is, or else skips."""
    return lambda name: (
        os.environ.get(name) or pytest.skip(f"needs {name}: see docs/contributing.md")
    )
