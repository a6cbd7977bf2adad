"""Arrow IPC files and streams, which is how Hugging Face datasets and Feather files are kept."""

import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from pyarrow import feather

from shardmill.core import store
from shardmill.plugins.formats.columnar import ColumnarReader, skipping


class ArrowReader(ColumnarReader):
    format = "arrow"

    def names(self, uri: str) -> list[str]:
        return list(_open(uri).schema.names)

    def count(self, uri: str) -> int:
        return sum(map(len, _batches(uri)))

    def batches(self, uri: str, columns: list[str], first_row: int) -> Iterator[pa.RecordBatch]:
        return skipping(first_row, (batch.select(columns) for batch in _batches(uri)))


def _open(uri: str) -> Any:
    source = pa.memory_map(uri) if store.is_local(uri) else store.open_read(uri)
    magic = source.read(6)
    source.seek(0)
    if magic.startswith(b"FEA1"):  # Feather V1 has no batches: a remote file is read whole
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return feather.read_table(source).to_reader()
    return pa.ipc.open_file(source) if magic == b"ARROW1" else pa.ipc.open_stream(source)


def _batches(uri: str) -> Iterator[pa.RecordBatch]:
    reader = _open(uri)
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)  # type: ignore[no-any-return]
