"""One log's observed events in memory, by key."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.engine.aggregators import take_column
from shardmill.engine.batch import Batch
from shardmill.engine.events.keyed_aggregates import Aggregate, Columns
from shardmill.engine.side_table import key_of
from shardmill.kernels.buffers import Array, text_of
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.ranges import expand_ranges
from shardmill.kernels.token_table import TokenTable
from shardmill.serving.events.reader import EventReader

# The columns that make a key.
By = tuple[str, ...]
# A segment is merged with the next until it is so many times as long. So there are few of them.
GROWTH = 8


class Taken(NamedTuple):
    """Some events as an aggregate takes them. A code is a place among the keys asked for."""

    codes: Array
    times: Array
    values: Columns


class _RowsByKey:
    """For each key, the rows of a batch that have it, in order."""

    def __init__(self, batch: Batch, by: By) -> None:
        keys, self._keys = key_of(batch.rows, by, whole_only=True), TokenTable()
        rows = np.flatnonzero(is_present_in(keys))
        codes = self._keys.add(text_of(keys))[rows]
        self._rows = rows[np.argsort(codes, kind="stable")]
        self._counts = np.r_[np.bincount(codes, minlength=len(self._keys)), 0]
        self._starts = self._counts.cumsum() - self._counts

    def find(self, keys: pa.Array) -> tuple[Array, Array]:
        """The rows of some distinct keys, each with its key's place among them."""
        found = self._keys.find(text_of(keys))
        counts = self._counts[found]
        places = expand_ranges(self._starts[found], counts)
        return np.arange(len(found)).repeat(counts), self._rows[places]


class _Segment:
    """Some events that came one after another."""

    def __init__(
        self, table: pa.Table, batch: Batch, keys: Collection[By], plain: Sequence[Aggregate]
    ) -> None:
        assert batch.times is not None
        self.table, self._times = table, batch.times
        # With `explode`, one event is several rows.
        self._events = batch.rows.input_row_numbers
        self._by_key = {by: _RowsByKey(batch, by) for by in keys}
        self._taken = {aggregate.name: aggregate.take(batch) for aggregate in plain}

    def with_keys(self, keys: Mapping[By, pa.Array]) -> pa.Table:
        rows = np.concatenate([self._by_key[by].find(own)[1] for by, own in keys.items()])
        return self.table.take(np.unique(self._events[rows]))

    def taken(self, aggregate: Aggregate, keys: pa.Array, since: int) -> Taken | None:
        values, enters = self._taken[aggregate.name]
        codes, rows = self._by_key[aggregate.by].find(keys)
        is_seen = enters[rows] & (self._times[rows] >= since)
        if not len(rows := rows[is_seen]):
            return None
        columns = {name: take_column(column, rows) for name, column in values.items()}
        return Taken(codes[is_seen], self._times[rows], columns)


class EventIndex:
    """Segments never change, so threads may search while one other adds.

    What the `plain` aggregates take from an event depends on no other, and so is computed once.
    """

    def __init__(
        self, reader: EventReader, keys: Collection[By], plain: Sequence[Aggregate]
    ) -> None:
        self._reader, self._keys, self._plain = reader, keys, plain
        self._segments: tuple[_Segment, ...] = ()

    def __len__(self) -> int:
        return sum(len(segment.table) for segment in self._segments)

    def add(self, table: pa.Table, batch: Batch | None) -> None:
        """Add events that came after all others. Their `batch` may have been made already."""
        segments = list(self._segments)
        while segments and len(segments[-1].table) < GROWTH * len(table):
            table, batch = pa.concat_tables([segments.pop().table, table]).combine_chunks(), None
        batch = batch or self._reader.batch(table)
        self._segments = (*segments, _Segment(table, batch, self._keys, self._plain))

    def taken(self, aggregate: Aggregate, keys: pa.Array, since: int) -> list[Taken]:
        """What a plain aggregate takes from the events of some distinct keys, from a time on."""
        found = (segment.taken(aggregate, keys, since) for segment in self._segments)
        return list(filter(None, found))

    def find(self, keys: Mapping[By, pa.Array] | None) -> Batch | None:
        """In their order of arrival, the events that have any of some keys. None stands for all."""
        tables = [each.table if keys is None else each.with_keys(keys) for each in self._segments]
        return self._reader.batch(pa.concat_tables(tables)) if any(map(len, tables)) else None
