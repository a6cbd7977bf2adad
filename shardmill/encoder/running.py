"""The stages of a recipe's run, made inline on one table in a folder in memory."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import InputFile
from shardmill.core.pool import WorkerPool, usable_cores
from shardmill.core.table import Block, Scan, TableInput
from shardmill.core.task_context import TaskContext
from shardmill.core.workspace import Workspace
from shardmill.dataset.daily.reach import LogName
from shardmill.engine.profile import Profile
from shardmill.engine.sample import Sample, sampling_step
from shardmill.engine.write.writing import ALL_ROWS, RowPlaces, TransformPass, TransformTask
from shardmill.errors import BadInput, explained
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.matrices import packed
from shardmill.plugins.formats.columnar import BLOCK_ROWS
from shardmill.stages.ctr.append import Arrivals
from shardmill.stages.ctr.dataset import JOB
from shardmill.stages.ctr.pipeline import FittedInput, SplitInput
from shardmill.stages.ctr.publish import checked_journal
from shardmill.stages.ctr.second_logs import list_logs, split_logs
from shardmill.stages.ctr.setup import RunSetup
from shardmill.stages.ctr.writing_days import Written
from shardmill.stages.run import Run
from shardmill.stages.runner import InlineRunner
from shardmill.stages.split import Tables
from shardmill.storage import in_memory, store
from shardmill.storage.store import FileRef
from shardmill.tables import scanning, sharding
from shardmill.tables.format import Features
from shardmill.tables.rejects import SKIPPING_ADVICE
from shardmill.tables.schema import Schema, schema_of
from shardmill.tables.shard_files import ShardContents

# What messages call the table.
TABLE_NAME = "The table"
READING = TableInput(format="arrow")


class EncodedRows(NamedTuple):
    """The rows that shards would hold, in the order of the input."""

    table: pa.Table
    schema: Schema
    # For each row, the input row that it was made from, and its split if the recipe has any.
    input_rows: Array
    splits: pa.Array | None
    profile: Profile
    sample: Sample


@contextmanager
def run_in_memory(rows: int) -> Iterator[Run]:
    """A run whose files are gone when the block ends."""
    workers = usable_cores() if rows > BLOCK_ROWS else 1
    with in_memory.folder() as root, closing(WorkerPool(workers)) as pool, explained():
        try:
            yield Run(JOB, Workspace(root), InlineRunner(pool))
        except BadInput as error:
            message = str(error).replace(SKIPPING_ADVICE, "Mend or drop that row.")
            raise BadInput(message.replace("--label", "`label`")) from None


def as_input(run: Run, table: pa.Table) -> FileRef:
    """A table as a run's input file."""
    uri = store.join(run.workspace.root, "input")
    in_memory.put(uri, table)
    return store.stat(uri).model_copy(update={"origin": TABLE_NAME})


def split(run: Run, setup: RunSetup, file: FileRef) -> SplitInput:
    """The table as one shard. Its rows need no counting."""
    rows, step = len(in_memory.get(file.uri)), min(BLOCK_ROWS, setup.rows_per_block)
    if not rows:
        raise BadInput(f"{TABLE_NAME} has no rows.")
    layout = scanning.describe(file, READING, setup.wanted)
    ranges = ((start, min(start + step, rows)) for start in range(0, rows, step))
    blocks = tuple(Block(start, end, start, end - start, 0) for start, end in ranges)
    shards = sharding.cut_into_shards(
        "table", file, layout, Scan(checksum="", blocks=blocks), rows, 0
    )
    inputs = [InputFile(uri=file.shown, rows=rows)]
    arrivals: dict[LogName, Arrivals] = {
        None: Arrivals(Tables(shards, inputs, ["table"], {}, [], {"table": {}}))
    }
    arrivals.update(split_logs(run, list_logs(run, setup), setup, ["table"]).items())
    return SplitInput(setup, arrivals)


class _Part(NamedTuple):
    """One block's rows of one split."""

    rows: pa.RecordBatch
    schema: Schema
    places: RowPlaces


def encode(run: Run, fitted: FittedInput, *, draws_sample: bool = False) -> EncodedRows:
    """Encode the rows, and refuse what a run would refuse to publish."""
    task = TaskContext(run.workspace.root, "encode", run.runner.pool)
    agenda = fitted.agenda
    [shard] = fitted.across.of_days(agenda.changed)
    step = sampling_step(fitted.state.plan, shard.rows) if draws_sample else 0
    job = TransformTask([shard], fitted.state, agenda.mode, sampling_step=step)
    transform_pass = TransformPass(task)
    named_parts = list(transform_pass.blocks(job, shard, _part_of))
    profile, sample = transform_pass.profiles[ALL_ROWS], transform_pass.sampler.result()
    number = agenda.journal.number
    written = Written({number: [transform_pass.totals(ShardContents())]})
    checked_journal(
        run, agenda, fitted.across, fitted.state, written, {number: {ALL_ROWS: profile}}, {}
    )
    names, parts = zip(*named_parts, strict=True)
    table = pa.Table.from_batches([part.rows for part in parts])
    input_rows = np.concatenate([part.places.input_rows for part in parts])
    if not any(names):
        return EncodedRows(table, parts[0].schema, input_rows, None, profile, sample)
    order = np.argsort(np.concatenate([part.places.numbers for part in parts]), kind="stable")
    splits = _split_names(fitted, names).take(
        column_of(np.arange(len(parts)).repeat([len(part.rows) for part in parts])[order])
    )
    ordered = table.take(column_of(order))
    return EncodedRows(ordered, parts[0].schema, input_rows[order], splits, profile, sample)


def _part_of(features: Features, places: RowPlaces) -> _Part:
    rows = pa.RecordBatch.from_arrays(list(map(packed, features.values())), list(features))
    return _Part(rows, schema_of(features), places)


def _split_names(fitted: FittedInput, names: Sequence[str]) -> pa.Array:
    """The split of each part. Under `latest`, a part is named after its period."""
    rule, last_hour = fitted.state.recipe.split, fitted.agenda.mode.last_hour
    if rule and rule.latest and last_hour is not None:
        names = [rule.split_of_shard(f"{name}_01", last_hour) for name in names]
    return pa.array(names)
