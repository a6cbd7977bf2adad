"""One log's observed events in memory, by key."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.engine.batch import Batch
from shardmill.engine.side_table import key_of
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.token_table import TokenTable
from shardmill.serving.events.reader import EventReader

# The columns that make a key.
By = tuple[str, ...]
# A segment is merged with the next until it is so many times as long. So there are few of them.
GROWTH = 8


class _RowsByKey:
    """For each key, the rows of a table that have it."""

    def __init__(self, batch: Batch, by: By) -> None:
        keys, self._keys = key_of(batch.rows, by, whole_only=True), TokenTable()
        has_key = is_present_in(keys)
        codes = self._keys.add(text_of(keys))[has_key]
        self._rows = batch.rows.input_row_numbers[has_key][np.argsort(codes)]
        self._bounds = np.r_[0, np.cumsum(np.bincount(codes, minlength=len(self._keys)))]

    def find(self, keys: pa.Array) -> Array:
        found = np.unique(self._keys.find(text_of(keys)))
        found = found[found >= 0]
        starts, counts = self._bounds[found], self._bounds[found + 1] - self._bounds[found]
        places = np.arange(counts.sum()) + (starts - np.cumsum(counts) + counts).repeat(counts)
        return np.asarray(self._rows[places])


class _Segment(NamedTuple):
    table: pa.Table
    by_key: dict[By, _RowsByKey]


class EventIndex:
    """Segments never change, so threads may search while one other adds."""

    def __init__(self, reader: EventReader, keys: Collection[By]) -> None:
        self._reader, self._keys = reader, keys
        self._segments: tuple[_Segment, ...] = ()

    def __len__(self) -> int:
        return sum(len(segment.table) for segment in self._segments)

    def add(self, table: pa.Table, batch: Batch | None) -> None:
        """Add events that came after all others. Their `batch` may have been made already."""
        segments = list(self._segments)
        while segments and len(segments[-1].table) < GROWTH * len(table):
            table, batch = pa.concat_tables([segments.pop().table, table]).combine_chunks(), None
        batch = batch or self._reader.batch(table)
        segments.append(_Segment(table, {by: _RowsByKey(batch, by) for by in self._keys}))
        self._segments = tuple(segments)

    def find(self, keys: Mapping[By, pa.Array] | None) -> Batch | None:
        """In their order of arrival, the events that have any of some keys. None stands for all."""
        tables = []
        for table, by_key in self._segments:
            if keys is None:
                tables.append(table)
            elif len(rows := np.concatenate([by_key[by].find(own) for by, own in keys.items()])):
                tables.append(table.take(np.unique(rows)))
        return self._reader.batch(pa.concat_tables(tables)) if tables else None
