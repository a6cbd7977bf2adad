"""The sections that every job's report has."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from shardmill.core import store
from shardmill.core.manifest import Manifest
from shardmill.plugins.report.model import Notes, Section, Table

SHOWN_REJECTS = 100
SHOWN_CHARACTERS = 300


def with_common_sections(manifest: Manifest, root: str, own: Sequence[Section]) -> list[Section]:
    shards = [
        {
            "shard": file.name,
            **file.model_dump(include={"split", "rows", "bytes", "checksum"}, exclude_none=True),
        }
        for file in manifest.shards
    ]
    inputs = [
        {"input": file.uri, "rows": file.rows, "bytes": file.bytes} for file in manifest.inputs
    ]
    rejects = list(islice(_rejects(manifest, root), SHOWN_REJECTS))
    filled = [section for section in own if not isinstance(section, Notes) or section.lines]
    return [
        Table("Shards", shards),
        Table("Rejected rows", rejects),
        *filled,
        Table("Inputs", inputs),
    ]


def _rejects(manifest: Manifest, root: str) -> Iterator[dict[str, Any]]:
    for file in manifest.files:
        if file.role == "rejects" and file.name.endswith(".jsonl"):
            with store.open_read(file.uri(root)) as lines:
                for line in lines:
                    yield {
                        name: value[:SHOWN_CHARACTERS] if isinstance(value, str) else value
                        for name, value in json.loads(line).items()
                    }
