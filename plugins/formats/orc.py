"""The reader of ORC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from shardmill.core import store
from shardmill.core.store import FileRef
from shardmill.core.table import TableInput
from shardmill.plugins.formats.columnar import BatchReader, skipping

MAGIC = b"ORC"


class OrcReader(BatchReader):
    """The reader of ORC, which holds one stripe in memory and skips the columns not needed."""

    @classmethod
    def detects(cls, file: FileRef, head: bytes, options: TableInput) -> bool:
        # Text may begin with these letters too, as a column named ORCID does.
        return head.startswith(MAGIC) and bool(re.search(rb"[\x00\x02-\x08]", head))

    def schema(self, uri: str) -> pa.Schema:
        with _opened(uri) as file:
            return file.schema

    def batches(self, uri: str) -> Iterator[pa.RecordBatch]:
        with _opened(uri) as file:
            yield from map(file.read_stripe, range(file.nstripes))

    def batches_from(self, uri: str, columns: list[str], row: int) -> Iterator[pa.RecordBatch]:
        with _opened(uri) as file:
            # The library takes a dot in a name for a path into a struct.
            chosen = None if any("." in name for name in columns) else columns or None
            stripes = (file.read_stripe(number, chosen) for number in range(file.nstripes))
            yield from skipping(row, stripes)


@contextmanager
def _opened(uri: str) -> Iterator[Any]:
    from pyarrow import orc

    with store.open_read(uri) as source:
        yield orc.ORCFile(source)
