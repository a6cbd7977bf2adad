"""Hive's partition folders, such as `day=2024-01-01`, which give each file in them a column."""

import re
from urllib.parse import unquote

from shardmill.errors import readable

_FOLDER = re.compile(r"([^=]+)=(.*)")
_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(path: str) -> dict[str, str]:
    """The column that each `key=value` folder of a file's path gives. A null is empty text."""
    folders = filter(None, map(_FOLDER.fullmatch, readable(path).split("/")[:-1]))
    return {unquote(each[1]): "" if each[2] == _NULL else unquote(each[2]) for each in folders}
