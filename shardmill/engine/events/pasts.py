"""Each key's stored past: for each track, a Parquet file for each range of the keys' hashes."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.engine.events.names import KEY, TIME
from shardmill.engine.events.trackers import Events
from shardmill.engine.recipe.state import table_name
from shardmill.kernels.buffers import column_of, text_of, values_of
from shardmill.kernels.token_table import TokenTable

FOLDER = "fitted/past/"


def past_name(track: str, partition: int, partitions: int) -> str:
    """The file of one partition of a track's past."""
    return f"{_folder_of(track)}{partition + 1}-of-{partitions}.parquet"


def past_files(
    files: Mapping[str, StoredFile], track: str, partition: int = 0, partitions: int = 1
) -> list[StoredFile]:
    """The files of a track's past that may hold a partition's keys, however it was divided."""
    found = []
    for name, file in files.items():
        if match := re.fullmatch(rf"{re.escape(_folder_of(track))}(\d+)-of-(\d+)\.parquet", name):
            number, count = int(match[1]), int(match[2])
            if (number - 1) * partitions < (
                partition + 1
            ) * count and partition * count < number * partitions:
                found.append((number, file))
    return [file for _, file in sorted(found, key=lambda pair: pair[0])]


def as_table(past: Events, keys: pa.Array) -> pa.Table:
    """A past with its keys spelt out. `keys` has the text of each code."""
    columns = [keys.take(column_of(past.codes)), column_of(past.times), *past.values.columns]
    return pa.Table.from_arrays(columns, [KEY, TIME, *past.values.column_names])


def from_table(table: pa.Table, keys: TokenTable) -> Events:
    """A stored past, whose keys get their codes from `keys`."""
    codes = keys.add(text_of(table[KEY].combine_chunks()))
    times = np.array(values_of(table[TIME].combine_chunks()))
    return Events(codes, times, values_in(table))


def values_in(table: pa.Table) -> pa.Table:
    """What a stored past holds of each event, beside its key and time."""
    return table.drop_columns([KEY, TIME])


def _folder_of(track: str) -> str:
    return FOLDER + table_name(track).removeprefix("fitted/").removesuffix(".parquet") + "/"
