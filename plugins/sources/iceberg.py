"""The data files of one snapshot of an Iceberg table."""

import re
import zlib
from functools import partial
from typing import Any, BinaryIO

import pyarrow as pa

from shardmill.core.extras import import_extra
from shardmill.core.identity import digest
from shardmill.core.inputs import listed_file, natural_order, snapshot_format
from shardmill.errors import BadInput, explaining_damage, nearest_name
from shardmill.plugins.formats.table_schema import FIELD_ID, packed_schema
from shardmill.storage import store
from shardmill.storage.store import FileRef, TableRef
from shardmill.tables.copies import InputCopies, write_parquet
from shardmill.tables.nested import leaves, values_at
from shardmill.tables.parquet_files import open_parquet
from shardmill.tables.source import Source

METADATA = ".metadata.json"
_NO_CATALOG = re.compile(r"v(\d+)(\.gz)?\.metadata\.json")


class IcebergSource(Source):
    """A snapshot of an Iceberg table, given as its folder or one of its metadata files."""

    takes = ("snapshot",)

    def detects(self, location: str) -> bool:
        if location.endswith(METADATA) and store.name(store.parent(location)) == "metadata":
            return True
        return store.is_folder(location) and snapshot_format(location) == "Iceberg"

    def files(self, location: str) -> list[FileRef]:
        return _snapshot_files(location, self.selection.snapshot, self.context.copies)


def _snapshot_files(location: str, snapshot: str | None, copies: InputCopies) -> list[FileRef]:
    """The files of the current snapshot, or of one with an id, tag or branch.

    `location` is the table's folder or one of its metadata files. Columns are found by their
    field ids. After a delete, a rename or a drop, a data file is read into a copy by pyiceberg.
    """
    tables = import_extra("pyiceberg.table", "iceberg")
    from pyiceberg.exceptions import ResolveError, ValidationError
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    is_named = location.endswith(METADATA)
    root = store.parent(store.parent(location)) if is_named else location
    metadata = location if is_named else _current_metadata(root)
    kinds = ValueError, EOFError, NotImplementedError, zlib.error, ResolveError, ValidationError
    advice = "Restore it, or export its snapshot to Parquet"
    with explaining_damage(f"{root} cannot be read as an Iceberg table", advice, *kinds):
        table = tables.StaticTable.from_metadata(metadata)
        scan = table.scan(snapshot_id=_snapshot_id(root, table, snapshot))
        schema = schema_to_pyarrow(scan.projection())
        owner = TableRef(root, str(table.metadata.table_uuid))
        # A column that was added later is missing in the files from before.
        absent = tuple((leaf.name, None) for leaf in leaves(schema))
        try:
            tasks = sorted(scan.plan_files(), key=lambda task: natural_order(task.file.file_path))
        except FileNotFoundError:
            raise BadInput(
                f"{root} lacks a manifest. Iceberg names its files by their full paths, so the "
                f"table must be whole, and lie where it was written: {table.location()}."
            ) from None
        files = [_file(root, scan, task, copies) for task in tasks]
    copied = {"table": owner}
    in_place = copied | {"constants": absent, "table_schema": packed_schema(schema, FIELD_ID)}
    return [f.model_copy(update=copied if f.origin else in_place) for f in files]


def _current_metadata(root: str) -> str:
    """The metadata file of a table with no catalog, which commits by making `vN.metadata.json`.

    A catalog commits by pointing to a file that is written already. So its newest file may be
    of a commit that has failed, or is still under way.
    """
    folder = store.join(root, "metadata")
    names = [name for name in store.children(folder) if name.endswith(METADATA)]
    versions = {int(match[1]): match[0] for match in map(_NO_CATALOG.fullmatch, names) if match}
    if not names or len(versions) < len(names):
        raise BadInput(
            f"Only its catalog knows which metadata file of {root} is committed. Give that file as "
            f"the input: the table's `metadata_location`, which ends in {METADATA}."
        )
    return store.join(folder, versions[max(versions)])


def _snapshot_id(root: str, table: Any, given: str | None) -> int | None:
    if given is None:
        return None
    known = {name: int(ref.snapshot_id) for name, ref in table.refs().items()}
    known |= {str(each.snapshot_id): each.snapshot_id for each in table.snapshots()}
    if given not in known:
        raise BadInput(f"{root} has no snapshot {given!r}. {nearest_name(given, known)}")
    return known[given]


def _file(root: str, scan: Any, task: Any, copies: InputCopies) -> FileRef:
    file = listed_file(task.file.file_path, task.file.file_size_in_bytes, root)
    if not task.delete_files and _is_read_in_place(file, scan, task):
        return file
    deletes = sorted(each.file_path for each in task.delete_files)
    version = digest([file, deletes, scan.projection().model_dump_json()])
    return copies.make(file.uri, version, ".parquet", partial(_copy, file, scan, task))


def _is_read_in_place(file: FileRef, scan: Any, task: Any) -> bool:
    """Whether a file has field ids, and none of its columns has been renamed or dropped.

    By the copy of any other file, `--append` sees that its published rows have changed.
    """
    from pyiceberg.io.pyarrow import pyarrow_to_schema
    from pyiceberg.schema import index_by_id, index_by_name

    schema, metadata = scan.projection(), scan.table_metadata
    has_defaults = any(each.initial_default is not None for each in index_by_id(schema).values())
    if task.file.file_format.name != "PARQUET" or metadata.name_mapping() or has_defaults:
        return False
    if len(metadata.schemas) == 1:
        return True
    stored = pyarrow_to_schema(
        open_parquet(file.uri).schema_arrow, downcast_ns_timestamp_to_us=True
    )
    return bool(index_by_name(stored).items() <= index_by_name(schema).items())


def _copy(file: FileRef, scan: Any, task: Any, out: BinaryIO) -> None:
    from pyiceberg.io.pyarrow import ArrowScan, schema_to_pyarrow

    if task.file.file_format.name == "PARQUET":
        _require_nanosecond_range(file.uri)
    schema = schema_to_pyarrow(scan.projection(), include_field_ids=False)
    rows = ArrowScan(scan.table_metadata, scan.io, scan.projection(), scan.row_filter)
    write_parquet(out, schema, (batch.cast(schema) for batch in rows.to_record_batches([task])))


def _require_nanosecond_range(uri: str) -> None:
    """Refuse INT96 times that pyiceberg, which reads them as nanoseconds, would wrap around."""
    file = open_parquet(uri)
    if not (columns := [each.path for each in file.schema if each.physical_type == "INT96"]):
        return
    for batch in file.iter_batches(columns=columns):
        for top, *rest in (leaf.path for leaf in leaves(batch.schema)):
            times = values_at(batch[top], rest)
            while pa.types.is_list(times.type):
                times = times.flatten()
            try:
                if pa.types.is_timestamp(times.type):
                    times.cast(pa.timestamp("ns", times.type.tz))
            except pa.ArrowInvalid:
                raise BadInput(
                    f"{uri} has a time outside the years 1677 to 2262 in {top!r}, which pyiceberg "
                    "would misread. Rewrite the table's data files, or export it to Parquet."
                ) from None
