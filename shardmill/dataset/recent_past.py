"""Histories, windows and sessions for a request: from the stored past, and any newer events."""

import numpy as np
import pyarrow as pa

from shardmill.core.errors import BadInput
from shardmill.engine.events import names, pasts
from shardmill.engine.events.clock import LATEST, time_text
from shardmill.engine.events.rules import Group
from shardmill.engine.events.trackers import Events
from shardmill.engine.events.tracks import HistoryTrack, Track, look_back_tracks, session_tracks
from shardmill.engine.recipe.batch import Batch, Engine
from shardmill.kernels.buffers import Array, column_of, text_of
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.token_table import TokenTable


class _StoredPast:
    """One track's past, indexed by key. Each key's rows lie together."""

    def __init__(self, engine: Engine, track: Track) -> None:
        fitted = engine.fitted
        tables = [fitted.table(file.name) for file in pasts.past_files(fitted.files, track.name)]
        self._keys = TokenTable()
        self._past = (
            pasts.from_table(pa.concat_tables(tables).combine_chunks(), self._keys)
            if tables
            else None
        )
        # A key that is not there is found at -1, and gets the empty range at the end.
        counts = np.bincount(self._past.codes) if self._past else np.zeros(0, np.int64)
        self._counts, self._starts = np.r_[counts, 0], np.r_[0, np.cumsum(counts)]

    def of(self, keys: pa.Array) -> Events | None:
        """The past of some distinct keys, whose codes are their places among them."""
        if self._past is None:
            return None
        found = self._keys.find(text_of(keys))
        counts = self._counts[found]
        codes = np.arange(len(keys)).repeat(counts)
        rows = np.arange(len(codes)) + (self._starts[found] - np.cumsum(counts) + counts)[codes]
        return self._past.take(rows)._replace(codes=codes)


class RecentPast:
    """Annotates requests as the exchanges annotate training rows. Threads may share it."""

    def __init__(self, engine: Engine) -> None:
        early, late = look_back_tracks(engine.fitted.plan)
        tracks = [*session_tracks(engine.fitted.recipe), *early, *late]
        self._engine = engine
        # The lengths that `at_least` needs are no feature, and a request is never dropped.
        self._pasts = [
            (t, _StoredPast(engine, t))
            for t in tracks
            if t.name != names.length_of(t.name.partition(".")[2])
        ]

    def annotate(self, requests: Batch, events: Batch | None) -> None:
        """Give each request what a training row with its key and time would have had."""
        batches = [events, requests] if events else [requests]
        times = self._times(requests, events)
        for track, stored in self._pasts:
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
        """The times of the events, then of the requests. One with none comes after all events."""
        last = self._engine.fitted.last_time or 0
        count = len(events.rows) if events else 0
        earlier = (
            events.times if events and events.times is not None else last + 1 + np.arange(count)
        )
        now = int(earlier.max(initial=last)) + 1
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
