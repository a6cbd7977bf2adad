"""`shardmill inspect` for a SequenceFile: its header and first records."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from shardmill.core import store
from shardmill.plugins.formats.sequencefile.header import read_header
from shardmill.plugins.formats.sequencefile.reader import read_batches
from shardmill.plugins.formats.sequencefile.writables import Writable
from shardmill.plugins.jobs.seqfile.images import bgr_size

_SHOWN_CHARACTERS = 80


def describe(uri: str, rows: int) -> dict[str, Any]:
    header = read_header(uri)
    return {
        "file": uri,
        "bytes": store.stat(uri).size,
        "key_class": header.key.java_class,
        "value_class": header.value.java_class,
        "layout": header.layout,
        "codec": header.codec.name if header.codec else None,
        "metadata": dict(header.metadata),
        "sync_marker": header.marker.hex(),
        "first_records": list(islice(_records(uri), rows)),
    }


def _records(uri: str) -> Iterator[dict[str, Any]]:
    for batch in read_batches(uri, threads=1):
        for offset, key, value in zip(batch.offsets, batch.keys, batch.values, strict=True):
            yield {
                "byte": int(offset),
                "key": _shown(batch.header.key, key.as_py()),
                "value": _shown(batch.header.value, value.as_py()),
            }


def _shown(kind: Writable, payload: bytes) -> str:
    (item,) = kind.decode([payload])
    if not isinstance(item, bytes):
        return "null" if item is None else str(item)
    if size := bgr_size(item):
        return f"raw BGR image, {size[0]} x {size[1]}"
    text = item[: 4 * _SHOWN_CHARACTERS + 4].decode(errors="replace")[:_SHOWN_CHARACTERS]
    if "\ufffd" in text or not "".join(text.split()).isprintable():
        return f"{len(item):,} bytes: {item[:16].hex(' ')}{' ...' if len(item) > 16 else ''}"
    return text if len(text.encode()) == len(item) else f"{text}... ({len(item):,} bytes)"
