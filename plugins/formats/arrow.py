"""Arrow IPC files and streams, which is how Hugging Face datasets and Feather files are kept."""

import warnings
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from shardmill.core.table import Block, Layout, Scan, TableInput
from shardmill.plugins.formats.columnar import BatchReader
from shardmill.storage import in_memory, store
from shardmill.storage.store import FileRef


class ArrowReader(BatchReader):
    """The reader of Arrow IPC files and streams, and of Feather."""

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        return head.startswith((b"ARROW1", b"FEA1", b"\xff\xff\xff\xff"))

    def schema(self, uri: str) -> pa.Schema:
        return _open(uri).schema

    def batches(self, uri: str) -> Iterable[pa.RecordBatch]:
        reader = _open(uri)
        if isinstance(reader, pa.ipc.RecordBatchFileReader):
            return map(reader.get_batch, range(reader.num_record_batches))
        return reader  # type: ignore[no-any-return]

    def scan_start(self, file: FileRef, layout: Layout, rows: int) -> Scan:
        if not in_memory.holds(file.uri):
            return super().scan_start(file, layout, rows)
        rows = min(rows, len(in_memory.get(file.uri)))
        return Scan(checksum="", blocks=(Block(0, rows, 0, rows, 0),) if rows else ())


def _open(uri: str) -> Any:
    if in_memory.holds(uri):
        return in_memory.get(uri).to_reader()
    source = pa.memory_map(uri) if store.is_local(uri) else store.open_read(uri)
    magic = source.read(6)
    source.seek(0)
    if magic.startswith(b"FEA1"):  # Feather V1 has no batches: a remote file is read whole
        from pyarrow import feather

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return feather.read_table(source).to_reader()
    return pa.ipc.open_file(source) if magic == b"ARROW1" else pa.ipc.open_stream(source)
