"""Writing a dataset's files again without some keys. A file that has none of them is left alone."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile, TaskResult, verify
from shardmill.core.task_context import TaskContext
from shardmill.dataset.forgetting.erasure import Erasure, Ids, TableRows
from shardmill.dataset.forgetting.key_matcher import NO, KeyMatcher
from shardmill.dataset.forgetting.key_search import KeySearch
from shardmill.dataset.forgetting.uses import KeyColumns
from shardmill.engine.forgotten import FORGOTTEN_FOLDER, WITHHELD, ForgottenKeys
from shardmill.engine.side_table import read_side_table, side_table_name
from shardmill.engine.state import Fitted, StateResult, save_table
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, is_list, items_of, list_column
from shardmill.storage import store
from shardmill.storage.store import FileRef
from shardmill.tables.format import WRITERS, features_of
from shardmill.tables.parquet_files import open_parquet
from shardmill.tables.schema import Schema, arrow_schema
from shardmill.tables.shard_files import shard_files


class Erased(TaskResult):
    """The result of erasing from one shard or table: the rows that went, and any new files."""

    erased: int = 0


class Used(TaskResult):
    """By feature, some ids that a shard has."""

    ids: dict[str, list[int]] = {}


def erase_from_shard(
    task: TaskContext,
    stem: str,
    files: list[StoredFile],
    format_name: str,
    schema: Schema,
    erasure: Erasure,
) -> Erased:
    """Drop a shard's rows of the keys, and take their ids out of the other rows' histories."""

    def batches() -> Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]:
        uris = [file.uri(task.root) for file in files]
        for batch in WRITERS.find(format_name)().read(uris, arrow_schema(schema)):
            yield batch, _without(batch, erasure)

    _require_intact(task, files)
    if all(old is new for old, new in batches()):
        return Erased()
    erased = 0
    with shard_files(task, format_name) as shard:
        for old, new in batches():
            erased += len(old) - len(new)
            if len(new):
                shard.write(stem, shard.encode(features_of(new)), files[0].split)
    return Erased(erased=erased)


def find_used(
    task: TaskContext,
    files: list[StoredFile],
    format_name: str,
    schema: Schema,
    rows: list[Ids],
    wanted: dict[str, Ids],
) -> Used:
    """Find which of some features' ids a shard has outside the keys' rows."""
    _require_intact(task, files)
    used: dict[str, set[int]] = {name: set() for name in wanted}
    uris = [file.uri(task.root) for file in files]
    for whole in WRITERS.find(format_name)().read(uris, arrow_schema(schema)):
        batch = _without(whole, Erasure(rows, []))
        for name, ids in wanted.items():
            if ids.column in batch.schema.names:
                items, is_wanted = _found(batch[ids.column], ids)
                used[name].update(np.unique(items[is_wanted]).tolist())
    return Used(ids={name: sorted(ids) for name, ids in used.items()})


def _found(column: pa.Array, ids: Ids) -> tuple[Array, Array]:
    """A column's values or its lists' items, and a mask of those that are among some ids."""
    items = (items_of(column)[1] if is_list(column) else column).to_numpy()
    found = np.isin(items, ids.ids)
    if ids.places and len(column):
        places = np.arange(len(items)) % (len(items) // len(column))
        found &= (ids.places[0] <= places) & (places < ids.places[1])
    return items, found


def _without(batch: pa.RecordBatch, erasure: Erasure) -> pa.RecordBatch:
    """The batch after an erasure. It is the same object if nothing changes."""
    for ids in erasure.rows:
        if (goes := _found(batch[ids.column], ids)[1]).any():
            batch = batch.filter(~goes.reshape(len(batch), -1).any(axis=1))
    for ids, unseen in erasure.replaced:
        if ids.column not in batch.schema.names:
            continue
        lists = batch[ids.column]
        items, is_key = _found(lists, ids)
        if is_key.any():
            changed = pa.array(np.where(is_key, unseen, items))
            changed = list_column(items_of(lists)[0], changed) if is_list(lists) else changed
            changed = changed.cast(lists.type)
            batch = batch.set_column(batch.schema.get_field_index(ids.column), ids.column, changed)
    return batch


def erase_from_table(task: TaskContext, file: StoredFile, rows: TableRows) -> Erased:
    """Drop some rows from a vocabulary, a side table or a stored past."""
    stored = open_parquet(file.uri(task.root))
    table = stored.read(use_threads=False)
    stays = np.ones(len(table), np.bool_)
    stays[rows.numbers] = False
    compression = stored.metadata.row_group(0).column(0).compression
    save_table(task, file.name, table.filter(stays), _codec(compression))
    return Erased(erased=len(rows.numbers))


def store_chained_side_table(
    task: TaskContext, index: int, file: FileRef, fitted: Fitted, time_format: str
) -> StateResult:
    """Store a side table that is joined on an earlier one's values, but no forgotten key's rows.

    The earlier table has lost the keys' rows, so only what it still leads to is kept.
    """
    join, forgotten = (
        fitted.recipe.join[index],
        ForgottenKeys.load(fitted.root, fitted.files.values()),
    )
    numeric, plain = set(fitted.plan.float_columns), fitted.plan.schema.plain_values
    table = read_side_table(task, join, file, numeric, time_format, plain_values=plain)
    columns = KeyColumns(fitted.plan, forgotten.hashes)
    if spelling := columns.of_join(index):
        table = table.filter(
            KeyMatcher(fitted, columns, forgotten).verdicts(spelling, table[0]) == NO
        )
    save_table(task, side_table_name(index), table)
    return StateResult()


def _codec(compression: str) -> str:
    return "none" if compression == "UNCOMPRESSED" else compression.lower()


def erase_from_rejects(task: TaskContext, file: StoredFile, search: KeySearch) -> Erased:
    """Withhold the text of the rejects that mention a key. Their places in the input stay."""
    _require_intact(task, [file])
    records = [json.loads(line) for line in store.read_bytes(file.uri(task.root)).splitlines()]
    found = [
        each
        for each in records
        if (each["cause"], each["text"]) != (WITHHELD, WITHHELD)
        if search.is_any_spelling or search.found_in(f"{each['cause']} {each['text']}")
    ]
    for record in found:
        record |= {"cause": WITHHELD, "text": WITHHELD}
    if found:
        with task.create(file.name, "rejects") as new:
            for record in records:
                new.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            new.rows = len(records)
    return Erased(erased=len(found))


def save_forgotten(task: TaskContext, forgotten: ForgottenKeys) -> TaskResult:
    """Store the hashes by which later rows of the keys are turned away."""
    save_table(task, f"{FORGOTTEN_FOLDER}{forgotten.cache_identity}.parquet", forgotten.as_table())
    return TaskResult()


def _require_intact(task: TaskContext, files: list[StoredFile]) -> None:
    """A damaged file must not be written again, and so get a checksum that vouches for it."""
    for file in files:
        if problem := verify(file, task.root):
            raise BadInput(
                f"{file.uri(task.root)} {problem}. Nothing was changed. Restore it, or run "
                "`shardmill verify` and then the job that wrote it."
            )
