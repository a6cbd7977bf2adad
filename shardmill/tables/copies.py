"""Files for inputs that cannot be read in place: an archive's members, or a query's result."""

import os
import tempfile
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import checksum_of
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.rebatch import rebatch

GROUP_ROWS = 32_768
# The suffix of the file beside a copy that says which version it holds.
_STAMP = ".version"


class InputCopies:
    """A folder of copies, each named by a digest of its origin and kept while that is unchanged."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._in_use: set[str] = set()

    def find(self, origin: str, version: str, suffix: str) -> FileRef | None:
        """The copy of one version of an input, if an earlier run left it whole."""
        uri = self._uri(origin, suffix)
        if not store.exists(uri) or not store.exists(uri + _STAMP):
            return None
        file = store.stat(uri)
        if store.read_bytes(uri + _STAMP) != digest([version, file]).encode():
            return None
        return file.model_copy(update={"origin": origin})

    def make(
        self, origin: str, version: str | None, suffix: str, write: Callable[[BinaryIO], object]
    ) -> FileRef:
        """The copy that `write` makes. With no version, its content decides whether it is new."""
        if version and (found := self.find(origin, version, suffix)):
            return found
        uri, beside = self._uri(origin, suffix), None
        if store.is_local(uri):
            os.makedirs(beside := self._folder, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=beside) as folder:
            with open(draft := os.path.join(folder, "draft"), "wb") as out:
                write(out)
            version = version or checksum_of(draft)
            if found := self.find(origin, version, suffix):
                return found
            (os.replace if beside else store.copy_in)(draft, uri)
        store.sync([uri])
        file = store.stat(uri)
        store.write_bytes(uri + _STAMP, digest([version, file]).encode())
        return file.model_copy(update={"origin": origin})

    def remove_unused(self) -> None:
        """Remove the copies that were not asked for."""
        for name in store.children(self._folder):
            if name.removesuffix(_STAMP) not in self._in_use:
                store.remove(store.join(self._folder, name))

    def _uri(self, origin: str, suffix: str) -> str:
        self._in_use.add(name := digest(origin) + suffix)
        return store.join(self._folder, name)


def write_parquet(out: BinaryIO, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
    """Write batches so that equal rows give equal bytes, however they were batched."""
    import pyarrow.parquet as pq

    with pq.ParquetWriter(out, schema) as writer:
        for group in rebatch(batches, GROUP_ROWS):
            writer.write_batch(pa.concat_batches([group]))


def save_stream(table: Any, path: str) -> None:
    """Write any object with `__arrow_c_stream__` as a Parquet file."""
    with open(path, "wb") as out:
        write_stream(out, table)


def write_stream(out: BinaryIO, table: Any) -> None:
    """Write any object with `__arrow_c_stream__` as Parquet."""
    batches = pa.RecordBatchReader.from_stream(table)
    schema = pa.schema(map(_without_views, batches.schema))
    write_parquet(out, schema, (batch.cast(schema) for batch in batches))


def _without_views(field: pa.Field) -> pa.Field:
    """Polars gives its text as views, which Parquet's writer cannot take in a dictionary."""
    kind = field.type
    if kind == pa.string_view():
        kind = pa.large_string()
    elif pa.types.is_dictionary(kind):
        kind = pa.dictionary(kind.index_type, _without_views(pa.field("", kind.value_type)).type)
    elif pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_without_views(kind.value_field))
    return field.with_type(kind)
