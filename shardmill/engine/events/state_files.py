"""Each key's stored state: a Parquet file for each aggregate and range of the keys' hashes."""

import re
from collections.abc import Mapping

import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import Events
from shardmill.engine.event_names import KEY, TIME
from shardmill.engine.state import save_table, table_name
from shardmill.kernels.buffers import column_of

FOLDER = "fitted/past/"


def key_state_name(aggregate: str, partition: int, partitions: int) -> str:
    """The file of one partition of an aggregate's state."""
    return f"{_folder_of(aggregate)}{partition + 1}-of-{partitions}.parquet"


def key_state_files(
    files: Mapping[str, StoredFile], aggregate: str, partition: int = 0, partitions: int = 1
) -> list[StoredFile]:
    """The files of an aggregate's state that may hold a partition's keys."""
    found = []
    for name, file in files.items():
        if match := re.fullmatch(
            rf"{re.escape(_folder_of(aggregate))}(\d+)-of-(\d+)\.parquet", name
        ):
            number, count = int(match[1]), int(match[2])
            if (number - 1) * partitions < (
                partition + 1
            ) * count and partition * count < number * partitions:
                found.append((number, file))
    return [file for _, file in sorted(found, key=lambda pair: pair[0])]


def save(task: TaskContext, name: str, key_state: Events, keys: pa.Array) -> None:
    """Store state with its keys spelt out. `keys` has the text of each code."""
    values = key_state.values
    columns = [keys.take(column_of(key_state.codes)), column_of(key_state.times), *values.columns]
    table = pa.Table.from_arrays(columns, [KEY, TIME, *values.column_names]).combine_chunks()
    # Compressing times and tokens would take thrice as long as all else, to save a quarter.
    compression = {
        field.name: "snappy" if pa.types.is_primitive(field.type) else "none"
        for field in values.schema
    }
    save_table(task, name, table, compression | {KEY: "none", TIME: "none"}, repetitive=[KEY])


def values_in(table: pa.Table) -> pa.Table:
    """What stored state holds of each event, beside its key and time."""
    return table.drop_columns([KEY, TIME])


def _folder_of(aggregate: str) -> str:
    return FOLDER + table_name(aggregate).removeprefix("fitted/").removesuffix(".parquet") + "/"
