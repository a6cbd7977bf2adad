"""The reader of ORC."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from shardmill.core.table import TableInput
from shardmill.errors import BadInput
from shardmill.plugins.formats.columnar import BatchReader, skipping
from shardmill.storage import store
from shardmill.storage.store import FileRef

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

    def sizes(self, uri: str) -> Iterator[tuple[int, int]]:
        with _opened(uri) as file:
            # Without times, so that one out of range refuses only a recipe that uses its column.
            others = [each.name for each in file.schema if "timestamp" not in str(each.type)]
            times = len(file.schema) - len(others)
            for number in range(file.nstripes):
                stripe = file.read_stripe(number, _chosen(others))
                yield len(stripe), stripe.nbytes + 8 * times * len(stripe)

    def batches_from(self, uri: str, columns: list[str], row: int) -> Iterator[pa.RecordBatch]:
        with _opened(uri) as file:
            stripes = (file.read_stripe(at, _chosen(columns)) for at in range(file.nstripes))
            yield from skipping(row, stripes)


def _chosen(columns: list[str]) -> list[str] | None:
    """Columns to ask for. The library takes a dot in a name for a path into a struct."""
    return None if any("." in name for name in columns) else columns or None


@contextmanager
def _opened(uri: str) -> Iterator[Any]:
    from pyarrow import orc

    with store.open_read(uri) as source:
        try:
            yield orc.ORCFile(source)
        except pa.ArrowInvalid as error:
            if "out of range for nanosecond" not in str(error):
                raise
            raise BadInput(
                f"{uri} has a time outside the years 1677 to 2262, which cannot be read from ORC. "
                "Leave its column out of the recipe, or export the table to Parquet."
            ) from None
