"""The folder for what belongs to no dataset: the local server and demo data."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("SHARDMILL_HOME") or "~/.shardmill").expanduser().absolute()
