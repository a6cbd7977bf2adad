"""The data files of one version of a Delta table."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, BinaryIO
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.core.inputs import Inputs, listed_file, natural_order, snapshot_format
from shardmill.errors import BadInput, explaining_damage
from shardmill.kernels.buffers import Array
from shardmill.plugins.formats.table_schema import DELTA_ID, DELTA_NAME, packed_schema
from shardmill.storage import store
from shardmill.storage.store import FileRef, TableRef
from shardmill.tables.copies import InputCopies, write_parquet
from shardmill.tables.nested import leaves, values_at
from shardmill.tables.parquet_files import open_parquet
from shardmill.tables.source import Source
from shardmill.tables.values import PLAIN, as_text

# The reader features that are honoured.
_KNOWN_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("deletionVectors", "columnMapping"),
}
# What finds a column in a data file, in each mode of column mapping.
_MAPPING_KEYS = {"none": b"", "name": DELTA_NAME, "id": DELTA_ID}
_EXPORT = "Export its snapshot to Parquet, and give that"


class DeltaSource(Source):
    """A version of a Delta table."""

    takes = ("snapshot",)

    def detects(self, location: str) -> bool:
        return store.is_folder(location) and snapshot_format(location) == "Delta"

    def files(self, location: str) -> list[FileRef]:
        files, notes = _snapshot_files(location, self.selection.snapshot, self.context.copies)
        self.context.notes.extend(notes)
        return files


def _snapshot_files(root: str, version: str | None, copies: InputCopies) -> Inputs:
    """The files of the current version, or of a numbered one, by partition and then by age.

    A file with a deletion vector is read into a copy that lacks the deleted rows.
    """
    deltalake = import_extra("deltalake", "delta")
    if version is not None and not version.isdecimal():
        raise BadInput(f"{root} is a Delta table, whose versions are numbers, not {version!r}.")
    problem, advice = f"{root} cannot be read as a Delta table", "Check its log and `snapshot`"
    with explaining_damage(problem, advice, deltalake.exceptions.DeltaError, OverflowError):
        table = deltalake.DeltaTable(root, version=None if version is None else int(version))
        _require_known_features(root, table)
        vectors = _deletion_vectors(table)
        # deltalake cannot flatten these if only some files have a deletion vector.
        actions = pa.table(table.get_add_actions(flatten=False))
    keys, schema = table.metadata().partition_columns, pa.schema(table.schema().to_arrow())
    of_table = {
        "table": TableRef(root, table.metadata().id),
        "table_schema": packed_schema(schema, _mapping_key(root, table)),
    }
    if not len(actions):
        return Inputs([], [f"Version {table.version()} of {root} is empty."])
    # A column that was added later is missing in the files from before.
    absent = dict.fromkeys(leaf.name for leaf in leaves(schema))
    # A time is spelt as it would be in a column, or in a request.
    notation = PLAIN._replace(plain_times=True)
    partitions = actions["partition"].combine_chunks() if keys else None
    values = [as_text(values_at(partitions, [key]), notation).to_pylist() for key in keys]
    facts = (actions[name].to_pylist() for name in ("modification_time", "path", "size_bytes"))
    entries = sorted(
        zip(*facts, *values, strict=True), key=lambda e: (natural_order("/".join(e[3:])), e[:2])
    )
    files = []
    for _, path, size, *partition in entries:
        uri = unquote(path) if "://" in path else store.join(root, unquote(path))
        constants: dict[str, str | None] = dict(zip(keys, partition, strict=True))
        constants |= {name: None for name in absent if name not in constants}
        file = listed_file(uri, size, root)
        if (keeps := vectors.pop(store.name(uri), None)) is not None:
            state = digest([file, xxhash.xxh3_64_hexdigest(keeps.tobytes())])
            file = copies.make(file.uri, state, ".parquet", partial(_copy, file.uri, keeps))
        files.append(file.model_copy(update={"constants": (*constants.items(),), **of_table}))
    names = Counter(store.name(file.shown) for file in files)
    if vectors or any(names[store.name(file.origin)] > 1 for file in files if file.origin):
        raise BadInput(f"{root} has a deletion vector whose file is not certain. {_EXPORT}.")
    return Inputs(files, [])


def _deletion_vectors(table: Any) -> dict[str, Array]:
    """Which rows each file keeps, by its name. Folders are escaped in more than one way."""
    if "deletionVectors" not in (table.protocol().reader_features or ()):
        return {}
    found = pa.table(table.deletion_vectors())
    return {
        unquote(store.name(path.as_py())): keeps.values.to_numpy(zero_copy_only=False)
        for path, keeps in zip(found["filepath"], found["selection_vector"], strict=True)
    }


def _copy(uri: str, keeps: Array, out: BinaryIO) -> None:
    def kept(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in batches:
            mask = np.ones(len(batch), bool)  # a vector may end with its last deleted row
            known = keeps[start : start + len(batch)]
            mask[: len(known)] = known
            yield batch.filter(mask)
            start += len(batch)

    with explaining_damage(f"{uri} is not a whole Parquet file", "Restore it", pa.ArrowException):
        file = open_parquet(uri)
        write_parquet(out, file.schema_arrow, kept(file.iter_batches()))


def _require_known_features(root: str, table: Any) -> None:
    features = set(table.protocol().reader_features or ())
    if unknown := sorted(features - _KNOWN_FEATURES):
        raise BadInput(f"{root} needs Delta's feature {unknown[0]}, which is not read. {_EXPORT}.")


def _mapping_key(root: str, table: Any) -> bytes:
    mode = table.metadata().configuration.get("delta.columnMapping.mode", "none").lower()
    protocol = table.protocol()
    # Delta's protocol: the property counts only in a table that has the feature.
    if protocol.min_reader_version != 2 and "columnMapping" not in (protocol.reader_features or ()):
        mode = "none"
    if mode not in _MAPPING_KEYS:
        raise BadInput(f"{root} maps its columns by {mode!r}, which is not read. {_EXPORT}.")
    return _MAPPING_KEYS[mode]
