"""Arrow IPC files and streams, which is how Hugging Face datasets and Feather files are kept."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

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
    is_file = source.read(6) == b"ARROW1"
    source.seek(0)
    return pa.ipc.open_file(source) if is_file else pa.ipc.open_stream(source)


def _batches(uri: str) -> Iterator[pa.RecordBatch]:
    reader = _open(uri)
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        return map(reader.get_batch, range(reader.num_record_batches))
    return iter(reader)  # type: ignore[no-any-return]
