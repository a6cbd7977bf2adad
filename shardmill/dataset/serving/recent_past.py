"""Histories, windows and sessions for a request: from the stored past, and any newer events."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.core.manifest import StoredFile
from shardmill.dataset.serving.mapped import Arrays, Indexes
from shardmill.engine.events import names, pasts
from shardmill.engine.events.clock import LATEST, time_text
from shardmill.engine.events.rules import Group
from shardmill.engine.events.trackers import Events
from shardmill.engine.events.tracks import HistoryTrack, Track, look_back_tracks, session_tracks
from shardmill.engine.recipe.batch import Batch, Engine, present_time
from shardmill.engine.recipe.state import Fitted
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.token_table import TokenIndex, TokenTable


class _StoredPast:
    """One track's past, indexed by key. Each key's rows lie together."""

    def __init__(self, fitted: Fitted, track: Track, indexes: Indexes) -> None:
        files = pasts.past_files(fitted.files, track.name)
        self._arrays = indexes.get(files, "past", lambda: _indexed(fitted, files)) if files else {}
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
        codes = np.arange(len(keys)).repeat(counts)
        rows = np.arange(len(codes)) + (starts - np.cumsum(counts) + counts)[codes]
        events = pa.Table.from_struct_array(self._arrays["events"].take(column_of(rows)))
        times = np.array(values_of(events[names.TIME].combine_chunks()))
        return Events(codes, times, events.drop_columns(names.TIME))


def _indexed(fitted: Fitted, files: list[StoredFile]) -> Arrays:
    """A past as an index of its keys, the bounds of each key's rows, and those rows."""
    keys, tables = TokenTable(), [fitted.table(file.name) for file in files]
    table = pa.concat_tables(tables)
    codes = keys.add(text_of(table[names.KEY].combine_chunks()))
    table = table.drop_columns(names.KEY)
    columns = [column.combine_chunks() for column in table.columns]
    return keys.arrays() | {
        "bounds": column_of(np.r_[0, np.cumsum(np.bincount(codes))]),
        "events": pa.StructArray.from_arrays(columns, table.column_names),
    }


class RecentPast:
    """Annotates requests as the exchanges annotate training rows. Threads may share it."""

    def __init__(self, engine: Engine, indexes: Indexes) -> None:
        early, late = look_back_tracks(engine.fitted.plan)
        tracks = [*session_tracks(engine.fitted.recipe), *early, *late]
        self._engine = engine
        # The lengths that `at_least` needs are no feature, and a request is never dropped.
        self._pasts = [
            (t, _StoredPast(engine.fitted, t, indexes))
            for t in tracks
            if t.name != names.length_of(t.name.partition(".")[2])
        ]

    def annotate(self, requests: Batch, events: Batch | None, tracks: Collection[str]) -> None:
        """Give each request what some tracks gave a training row with its key and time."""
        batches = [events, requests] if events else [requests]
        times = self._times(requests, events)
        for track, stored in self._pasts:
            if track.name not in tracks:
                continue
            keys = pa.concat_arrays([track.keys(batch).cast(pa.string()) for batch in batches])
            distinct = TokenTable()
            codes = distinct.add(text_of(keys))
            tracker = track.tracker(self._engine)
            tracker.past = stored.of(distinct.tokens())
            values, counts = self._take(track, requests, events)
            has_key = is_present_in(keys)
            result = tracker.advance(Events(codes, times, values), counts & has_key)
            result = result.take(pa.array(np.arange(len(keys)), mask=~has_key))
            for batch in batches:
                batch.annotations[track.name], result = (
                    result[: len(batch.rows)],
                    result[len(batch.rows) :],
                )
                if track.name == names.SESSION:
                    batch.name_sessions(batch.annotations[track.name])

    def _times(self, requests: Batch, events: Batch | None) -> Array:
        """The times of the events, then of the requests. One with none is at the present."""
        fitted = self._engine.fitted
        last = fitted.last_time or 0
        count = len(events.rows) if events else 0
        earlier = (
            events.times if events and events.times is not None else last + 1 + np.arange(count)
        )
        now = int(earlier.max(initial=last)) + 1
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

    def _take(self, track: Track, requests: Batch, events: Batch | None) -> tuple[pa.Table, Array]:
        """The values of the events and requests, and a mask of those that later rows see."""
        if isinstance(track, HistoryTrack) and isinstance(track.rule, Group):
            parts = [track.take(batch) for batch in (events, requests) if batch]
        else:  # a request is no event, and so need not have their columns
            parts = [track.take(events)] if events else []
            count = len(requests.rows)
            blank = {name: _missing(kind, count) for name, kind in track.types().items()}
            parts.append((blank, np.zeros(count, np.bool_)))
        columns = {
            name: pa.concat_arrays([part[name] for part, _ in parts]) for name in parts[0][0]
        }
        return pa.table(columns), np.concatenate([counts for _, counts in parts])


def _missing(kind: pa.DataType, count: int) -> pa.Array:
    return column_of(np.full(count, np.nan)) if kind == pa.float64() else pa.nulls(count, kind)
