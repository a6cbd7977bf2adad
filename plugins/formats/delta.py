"""The data files of one version of a Delta table."""

from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from shardmill.core import store
from shardmill.core.errors import BadInput, explaining_damage
from shardmill.core.extras import import_extra
from shardmill.core.inputs import Inputs, listed_file, natural_order
from shardmill.core.store import TableRef
from shardmill.engine.table.nested import leaves
from shardmill.engine.table.values import as_text

# The reader features under which a data file's rows are the table's, but for the checks below.
_KNOWN_FEATURES = {
    *("timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "variantType"),
    *("deletionVectors", "columnMapping"),
}


def delta_files(root: str, version: str | None) -> Inputs:
    """The files of the current version, or of a numbered one, by partition and then by age."""
    deltalake = import_extra("deltalake", "delta")
    if version is not None and not version.isdecimal():
        raise BadInput(f"{root} is a Delta table, whose versions are numbers, not {version!r}.")
    problem, advice = f"{root} cannot be read as a Delta table", "Check its log and `snapshot`"
    with explaining_damage(problem, advice, deltalake.exceptions.DeltaError, OverflowError):
        table = deltalake.DeltaTable(root, version=None if version is None else int(version))
        _require_plain_files(root, table)
        actions = pa.table(table.get_add_actions(flatten=True))
    keys, owner = table.metadata().partition_columns, TableRef(root, table.metadata().id)
    if not len(actions):
        return Inputs([], [f"Version {table.version()} of {root} is empty."])
    # A column that was added later is missing in the files from before.
    absent = dict.fromkeys(leaf.name for leaf in leaves(pa.schema(table.schema().to_arrow())))
    values = [as_text(actions[f"partition.{key}"].combine_chunks()).to_pylist() for key in keys]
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
        files.append(file.model_copy(update={"constants": (*constants.items(),), "table": owner}))
    return Inputs(files, [])


def _require_plain_files(root: str, table: Any) -> None:
    features = set(table.protocol().reader_features or ())
    export = "Export its snapshot to Parquet, and give that"
    if unknown := sorted(features - _KNOWN_FEATURES):
        raise BadInput(f"{root} needs Delta's feature {unknown[0]}, which is not read. {export}.")
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        raise BadInput(f"{root} uses Delta's column mapping, which is not read. {export}.")
    if "deletionVectors" in features and any(batch.num_rows for batch in table.deletion_vectors()):
        raise BadInput(
            f"{root} has deletion vectors, which are not read. Rewrite its files with "
            "REORG TABLE ... APPLY (PURGE), or export its snapshot to Parquet."
        )
