"""A dataset as a notebook shows it."""

from shardmill.core.manifest import Manifest
from shardmill.report.page import for_notebook
from shardmill.storage import store


def report_for_notebook(root: str, manifest: Manifest) -> str | None:
    """The dataset's report. None if it is gone, so that the notebook falls back to text."""
    file = next((each for each in manifest.files if each.role == "report"), None)
    if not file or not store.exists(file.uri(root)):
        return None
    page = store.read_bytes(file.uri(root)).decode(errors="replace")
    return for_notebook(page, store.public(root))
