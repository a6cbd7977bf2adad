"""`shardmill inspect` for a SequenceFile: its header and first records."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.header import read_header
from shardmill.plugins.formats.sequencefile.listing import list_files
from shardmill.plugins.formats.sequencefile.reader import read_batches
from shardmill.plugins.formats.sequencefile.typed import is_structured, typed_column
from shardmill.plugins.formats.sequencefile.writables import Writable
from shardmill.plugins.jobs.seqfile.images import bgr_size
from shardmill.storage import store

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


def describe_folder(folder: str, rows: int) -> dict[str, Any] | None:
    """A folder as Spark leaves it, by its first file with records. None for any other folder."""
    try:
        files = list_files([folder]).files
        read_header(files[0].uri)
    except BadInput:
        return None
    first = next((file for file in files if next(_records(file.uri), None)), files[0])
    partitions = list({name: None for file in files for name, _ in file.constants})
    return {
        "folder": folder,
        "files": len(files),
        "total_bytes": sum(file.size for file in files),
        "partitions": partitions or None,
        **describe(first.uri, rows),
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
    if is_structured(kind) and isinstance(item, bytes):
        column, bad = typed_column(kind, pa.array([payload]))
        item = payload if bad else str(column[0].as_py()).encode()
    if not isinstance(item, bytes):
        return "null" if item is None else str(item)
    if size := bgr_size(item):
        return f"raw BGR image, {size[0]} x {size[1]}"
    text = item[: 4 * _SHOWN_CHARACTERS + 4].decode(errors="replace")[:_SHOWN_CHARACTERS]
    if "\ufffd" in text or not "".join(text.split()).isprintable():
        return f"{len(item):,} bytes: {item[:16].hex(' ')}{' ...' if len(item) > 16 else ''}"
    return text if len(text.encode()) == len(item) else f"{text}... ({len(item):,} bytes)"
