"""Writing a dataset's files again without some keys. A file that has none of them is left alone."""

import json
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.core import store
from shardmill.core.errors import BadInput
from shardmill.core.manifest import StoredFile, TaskResult, verify
from shardmill.core.task_context import TaskContext
from shardmill.engine.daily.forgotten import FORGOTTEN_FOLDER, WITHHELD, Forgotten
from shardmill.engine.forgetting.erasure import Erasure, holding
from shardmill.engine.forgetting.keys import Mentions
from shardmill.engine.forgetting.uses import TextUse
from shardmill.engine.format import WRITERS, features_of
from shardmill.engine.parquet_files import open_parquet
from shardmill.engine.recipe.state import save_table
from shardmill.engine.schema import Schema, arrow_schema
from shardmill.engine.shard_files import shard_files


class Erased(TaskResult):
    """The result of erasing from one shard or table: the rows that went, and any new files."""

    erased: int = 0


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


def _without(batch: pa.RecordBatch, erasure: Erasure) -> pa.RecordBatch:
    """The batch after an erasure. It is the same object if nothing changes."""
    goes = np.isin(batch[erasure.feature].to_numpy(), erasure.ids)
    batch = batch.filter(~goes) if goes.any() else batch
    for name, (ids, unseen) in erasure.replaced.items():
        if name not in batch.schema.names:
            continue
        lists = batch[name]
        items = lists.values.to_numpy()
        if (is_key := np.isin(items, ids)).any():
            values = pa.array(np.where(is_key, unseen, items), lists.type.value_type)
            own = lists.buffers()[: lists.type.num_buffers]
            changed = pa.Array.from_buffers(
                lists.type, len(lists), own, offset=lists.offset, children=[values]
            )
            batch = batch.set_column(batch.schema.get_field_index(name), name, changed)
    return batch


def erase_from_table(
    task: TaskContext, file: StoredFile, uses: Sequence[TextUse], forgotten: Forgotten
) -> Erased:
    """Drop the rows of the keys from a vocabulary, a side table or a stored past."""
    stored = open_parquet(file.uri(task.root))
    table = stored.read(use_threads=False)
    if lacking := [use.field for use in uses if use.field not in table.column_names]:
        raise BadInput(f"{file.name} has no column {lacking[0]!r} to find the keys in.")
    goes = np.any([holding(table, use, forgotten) for use in uses], axis=0)
    if goes.any():
        compression = stored.metadata.row_group(0).column(0).compression
        save_table(task, file.name, table.filter(pc.invert(goes)), _codec(compression))
    return Erased(erased=int(goes.sum()))


def _codec(compression: str) -> str:
    return "none" if compression == "UNCOMPRESSED" else compression.lower()


def erase_from_rejects(task: TaskContext, file: StoredFile, mentions: Mentions) -> Erased:
    """Withhold the text of the rejects that mention a key. Their places in the input stay."""
    _require_intact(task, [file])
    records = [json.loads(line) for line in store.read_bytes(file.uri(task.root)).splitlines()]
    found = [each for each in records if mentions.found_in(f"{each['cause']} {each['text']}")]
    for record in found:
        record |= {"cause": WITHHELD, "text": WITHHELD}
    if found:
        with task.create(file.name, "rejects") as new:
            for record in records:
                new.write(json.dumps(record, ensure_ascii=False).encode() + b"\n")
            new.rows = len(records)
    return Erased(erased=len(found))


def save_forgotten(task: TaskContext, forgotten: Forgotten) -> TaskResult:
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
