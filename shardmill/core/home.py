"""The folder for what belongs to no dataset: the local server, demo data and kernels."""

import os
from pathlib import Path

from shardmill.errors import ShardmillError


def home() -> Path:
    try:
        return Path(os.environ.get("SHARDMILL_HOME") or "~/.shardmill").expanduser().absolute()
    except RuntimeError:
        raise ShardmillError("This user has no home. Set SHARDMILL_HOME to a folder.") from None
