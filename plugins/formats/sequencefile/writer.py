"""Writing SequenceFiles as Hadoop's own writer lays them out."""

import struct
from collections.abc import Iterable
from typing import Any, BinaryIO

from shardmill.errors import BadInput
from shardmill.plugins.formats.sequencefile.header import Header
from shardmill.plugins.formats.sequencefile.writables import Writable, encode_length, int32

# Hadoop's defaults.
SYNC_INTERVAL_BYTES = 100 << 10
BLOCK_BYTES = 1_000_000


def write_records(
    file: BinaryIO,
    header: Header,
    records: Iterable[tuple[Any, Any]],
    *,
    sync_bytes: int | None = None,
) -> int:
    """Write a whole file and return its record count. A sync follows about every `sync_bytes`."""
    file.write(header.encode())
    is_blocked = header.layout == "block"
    sync_bytes = sync_bytes or (BLOCK_BYTES if is_blocked else SYNC_INTERVAL_BYTES)
    keys: list[bytes] = []
    values: list[bytes] = []
    count = since_sync = 0
    for plain_key, plain_value in records:
        key = _serialise(header.key, plain_key, count)
        value = _serialise(header.value, plain_value, count)
        if since_sync >= sync_bytes:
            file.write(_block(header, keys, values) if is_blocked else header.sync)
            keys, values, since_sync = [], [], 0
        if is_blocked:
            keys.append(key)
            values.append(value)
        else:
            value = header.codec.compress(value) if header.codec else value
            file.write(int32(len(key) + len(value)) + int32(len(key)) + key)
            file.write(value)
        since_sync += 8 + len(key) + len(value)
        count += 1
    if keys:
        file.write(_block(header, keys, values))
    return count


def _serialise(kind: Writable, item: Any, index: int) -> bytes:
    try:
        return kind.encode(item)
    except (TypeError, ValueError, OverflowError, struct.error) as error:
        raise BadInput(
            f"Record {index}: {repr(item)[:80]} cannot be written as {kind.name} ({error}). "
            "Check `key_class` and `value_class`."
        ) from None


def _block(header: Header, keys: list[bytes], values: list[bytes]) -> bytes:
    assert header.codec
    pieces = [header.sync, encode_length(len(keys))]
    for items in (keys, values):
        for content in (b"".join(encode_length(len(item)) for item in items), b"".join(items)):
            compressed = header.codec.compress(content)
            pieces += [encode_length(len(compressed)), compressed]
    return b"".join(pieces)
