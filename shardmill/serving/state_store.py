"""Histories, windows and sessions for a request: from the stored past, and the newer events."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.engine import event_names
from shardmill.engine.aggregators import Events
from shardmill.engine.batch import Batch, present_time
from shardmill.engine.clock import LATEST, time_text
from shardmill.engine.engine import Engine
from shardmill.engine.events import state_files
from shardmill.engine.events.keyed_aggregates import (
    Aggregate,
    HistoryAggregate,
    stored_aggregates,
)
from shardmill.engine.exchange import joined
from shardmill.errors import BadInput
from shardmill.kernels.buffers import Array, column_of, text_of, unchunked, values_of
from shardmill.kernels.grouping import grouped
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.ranges import expand_ranges
from shardmill.kernels.token_table import TokenIndex, TokenTable
from shardmill.recipe.time_rules import Group
from shardmill.serving.events.index import Taken
from shardmill.serving.events.observed import MAIN, ObservedEvents
from shardmill.serving.mapped import Arrays, Indexes


class _StoredState:
    """One aggregate's state, indexed by key. Each key's rows lie together."""

    def __init__(self, engine: Engine, aggregate: Aggregate, indexes: Indexes) -> None:
        files = state_files.key_state_files(engine.fitted.files, aggregate.name)
        kind, self._arrays = ("past", engine.fitted.last_time), {}
        if any(file.rows for file in files):
            self._arrays = indexes.get(files, kind, lambda: _indexed(engine, aggregate))
        if self._arrays:
            self._keys = TokenIndex(self._arrays)
            self._bounds = values_of(self._arrays["bounds"])

    def of(self, keys: pa.Array) -> Events | None:
        """The past of some distinct keys, whose codes are their places among them."""
        if not self._arrays:
            return None
        found = self._keys.find(text_of(keys))
        starts = self._bounds[found]
        counts = np.where(found < 0, 0, self._bounds[found + 1] - starts)
        codes, rows = np.arange(len(keys)).repeat(counts), expand_ranges(starts, counts)
        events = pa.Table.from_struct_array(self._arrays["events"].take(column_of(rows)))
        times = np.array(values_of(events[event_names.TIME].combine_chunks()))
        return Events(codes, times, events.drop_columns(event_names.TIME))


def _indexed(engine: Engine, aggregate: Aggregate) -> Arrays:
    """A past as an index of its keys, the bounds of each key's rows, and those rows."""
    fitted, keys = engine.fitted, TokenTable()
    if not (tables := list(filter(len, state_files.read_key_state(fitted, aggregate.name)))):
        return {}
    table = joined(tables)
    codes = keys.add(text_of(unchunked(table[event_names.KEY]))).astype(np.int32)
    key_state = Events(
        codes, values_of(unchunked(table[event_names.TIME])), state_files.values_in(table)
    )
    if fitted.exact_from is not None and fitted.last_time is not None:
        # What is kept for late rows would only slow each request down.
        aggregator = aggregate.aggregator(engine)
        aggregator.key_state = key_state.take(grouped(key_state.codes, key_state.times).order)
        aggregator.settle(fitted.last_time, aggregate.blank)
        key_state = aggregator.key_state
    columns = [column_of(key_state.times), *map(unchunked, key_state.values.columns)]
    return keys.arrays() | {
        "bounds": column_of(np.r_[0, np.cumsum(np.bincount(key_state.codes, minlength=len(keys)))]),
        "events": pa.StructArray.from_arrays(
            columns, [event_names.TIME, *key_state.values.column_names]
        ),
    }


class _Rows(NamedTuple):
    """The rows that an aggregate annotates. Those of the first batches are `entering` its state."""

    batches: list[Batch]
    entering: list[Batch]
    times: Array


def _rows_for(
    aggregate: Aggregate, main: list[Batch], times: Array, by_log: Mapping[str, Batch]
) -> _Rows:
    """An aggregate's rows. `main` has the main log's events and then the requests, at `times`."""
    if aggregate.log:
        own = [by_log[aggregate.log]] if aggregate.log in by_log else []
        return _Rows([*own, *main], own, np.r_[(*(each.times for each in own), times)])
    is_group = isinstance(aggregate, HistoryAggregate) and isinstance(aggregate.rule, Group)
    return _Rows(main, main if is_group else main[:-1], times)


class StateStore:
    """Annotates requests as the exchanges annotate training rows. Threads may share it."""

    def __init__(self, engine: Engine, indexes: Indexes, observed: ObservedEvents | None) -> None:
        self._engine, self.observed = engine, observed
        # The lengths that `at_least` needs are no feature, and a request is never dropped.
        self._key_states = [
            (each, _StoredState(engine, each, indexes))
            for each in stored_aggregates(engine.fitted.plan)
            if each.name != event_names.length_of(each.name.partition(".")[2])
        ]

    def annotate(self, requests: Batch, events: Batch | None, aggregates: Collection[str]) -> None:
        """Give each request what some aggregates gave a training row with its key and time."""
        wanted = [pair for pair in self._key_states if pair[0].name in aggregates]
        names = [aggregate.name for aggregate, _ in wanted]
        by_log, looked_up = self._observed_for(requests, names)
        earlier = [each for each in (by_log.pop(MAIN, None), events) if each]
        times = self._times(requests, earlier, events)
        for aggregate, stored in wanted:
            rows = _rows_for(aggregate, [*earlier, requests], times, by_log)
            result = self._aggregated(aggregate, stored, rows, looked_up)
            for batch in rows.batches:
                batch.annotations[aggregate.name] = result[: len(batch.rows)]
                result = result[len(batch.rows) :]
                if aggregate.name == event_names.SESSION:
                    batch.name_sessions(batch.annotations[aggregate.name])

    def _observed_for(
        self, requests: Batch, aggregates: Collection[str]
    ) -> tuple[dict[str, Batch], ObservedEvents | None]:
        """The observed events: by log as rows to replay, or else as an index to look keys up in.

        A replay is slower, and needed where what an aggregate takes depends on other events.
        """
        if self.observed and not self.observed.are_plain(aggregates):
            return self.observed.seen_by(requests, aggregates), None
        return {}, self.observed or None

    def _aggregated(
        self,
        aggregate: Aggregate,
        stored: _StoredState,
        rows: _Rows,
        looked_up: ObservedEvents | None,
    ) -> pa.Array:
        """Each row's annotation, after its key's stored state and any events that are looked up."""
        batches, entering, times = rows
        keys = pa.concat_arrays([aggregate.keys(batch).cast(pa.string()) for batch in batches])
        table = TokenTable()
        codes, distinct = table.add(text_of(keys)), table.tokens()
        aggregator = aggregate.aggregator(self._engine)
        aggregator.key_state = stored.of(distinct)
        has_key, before = is_present_in(keys), []
        if looked_up is not None and len(times):
            before = looked_up.taken(aggregate, distinct, int(times.min()))
        new, include_mask = _events_of(aggregate, before, entering, codes, times)
        include_mask[(first := len(new.codes) - len(keys)) :] &= has_key
        result = aggregator.update_unsorted(new, include_mask)
        return result.take(pa.array(first + np.arange(len(keys)), mask=~has_key))

    def _times(self, requests: Batch, events: Sequence[Batch], given: Batch | None) -> Array:
        """The times of the events, then of the requests. One with none is at the present.

        That is after the events that are `given` with it, which come last.
        """
        fitted = self._engine.fitted
        last = fitted.last_time or 0
        earlier = last + 1 + np.arange(sum(len(each.rows) for each in events))
        if events and fitted.recipe.time:
            earlier = np.concatenate([each.times for each in events if each.times is not None])
        now = int(earlier[-len(given.rows) :].max() if given and len(given.rows) else last) + 1
        now = max(now, last + 1, self.observed.present if self.observed is not None else now)
        now = max(now, present_time(fitted)) if fitted.recipe.time else now
        asked = np.full(len(requests.rows), now) if requests.times is None else requests.times
        times = np.r_[earlier, np.where(asked == LATEST, now, asked)].astype(np.int64)
        if len(times) and times.min() < last:
            raise BadInput(
                f"The time {time_text(int(times.min()))} is before the dataset's last event, of "
                f"{time_text(last)}. Its stored past has seen that time already: give only later "
                "events and requests, or leave out a request's time."
            )
        return np.asarray(times)


def _events_of(
    aggregate: Aggregate,
    before: Sequence[Taken],
    entering: Sequence[Batch],
    codes: Array,
    times: Array,
) -> tuple[Events, Array]:
    """Some observed events and then some rows, with a mask of those that later rows see.

    Of the rows, only the first batches enter the state. The others need not have their columns.
    """
    parts = [(each.values, np.ones(len(each.codes), np.bool_)) for each in before]
    parts += map(aggregate.take, entering)
    rest = len(codes) - sum(len(each.rows) for each in entering)
    blank = aggregate.blank(rest)
    missing = {name: unchunked(blank[name]) for name in blank.column_names}
    parts.append((missing, np.zeros(rest, np.bool_)))
    events = Events(
        np.concatenate([*(each.codes for each in before), codes]),
        np.concatenate([*(each.times for each in before), times]),
        pa.table({name: pa.concat_arrays([own[name] for own, _ in parts]) for name in missing}),
    )
    return events, np.concatenate([include_mask for _, include_mask in parts])
