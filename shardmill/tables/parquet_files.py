"""Opening and creating Parquet files, in which fitted state is stored."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.core.output_file import OutputFile
from shardmill.storage import in_memory, store


def open_parquet(uri: str, buffer_size: int = 1 << 20) -> pq.ParquetFile:
    """A local or remote Parquet file, open for reading."""
    source = pa.OSFile(uri) if store.is_local(uri) else store.open_read(uri)
    # Microseconds, as Spark reads INT96: nanoseconds wrap around outside the years 1677 to 2262.
    return pq.ParquetFile(
        source, buffer_size=buffer_size, pre_buffer=False, coerce_int96_timestamp_unit="us"
    )


def read_table(uri: str) -> pa.Table:
    """A whole table of fitted state."""
    return in_memory.get(uri) if in_memory.holds(uri) else open_parquet(uri).read(use_threads=False)


def parquet_writer(
    file: OutputFile,
    schema: pa.Schema,
    compression: str | dict[str, str] = "snappy",
    repetitive: Sequence[str] = (),
) -> Any:
    """Arrow's Parquet writer, set up for speed. The `repetitive` columns get a dictionary."""
    # Ids are dense already: dictionaries and statistics would double the time for nothing.
    return pq.ParquetWriter(
        file,
        schema,
        compression=compression,
        use_dictionary=list(repetitive) or False,
        write_statistics=False,
        write_batch_size=16_384,
        max_rows_per_page=1 << 18,
    )
