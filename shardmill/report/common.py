"""The sections that every job's report has."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from shardmill.core.manifest import Manifest, StoredFile
from shardmill.report.model import Section, Table
from shardmill.report.outcome import unit_of_shards
from shardmill.storage import store

SHOWN_REJECTS = 100
SHOWN_CHARACTERS = 300


def with_common_sections(manifest: Manifest, root: str, own: Sequence[Section]) -> list[Section]:
    """A job's own sections, and then the rejected rows, the inputs and the shards."""
    shards = [
        {
            "shard": file.name,
            **({"split": file.split} if file.split else {}),
            f"{unit_of_shards(manifest)}s": file.rows,
            "bytes": file.bytes,
            "checksum": file.checksum,
        }
        for file in manifest.shards
    ]
    inputs = [
        {"input": file.uri, "rows": file.rows, "bytes": file.bytes} for file in manifest.inputs
    ]
    files = [f for f in manifest.files if f.role == "rejects" and f.name.endswith(".jsonl")]
    rejects = list(islice(_rejects(files, root), SHOWN_REJECTS))
    return [
        *own,
        Table("Rejected rows", rejects, total=sum(file.rows or 0 for file in files)),
        Table("Inputs", inputs),
        Table("Shards", shards),
    ]


def _rejects(files: Sequence[StoredFile], root: str) -> Iterator[dict[str, Any]]:
    for file in files:
        with store.open_read(file.uri(root)) as lines:
            for line in lines:
                row = json.loads(line)
                # The file's path is long and repeats, so a narrow screen should show it last.
                names = sorted(row, key=lambda name: name == "file")
                yield {name: _shortened(row[name]) for name in names}


def _shortened(value: object) -> object:
    is_long = isinstance(value, str) and len(value) > SHOWN_CHARACTERS
    return f"{str(value)[:SHOWN_CHARACTERS]}…" if is_long else value
