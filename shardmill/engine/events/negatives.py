"""Drawing items that a key has never met."""

import numpy as np
import pyarrow as pa

from shardmill.engine.events.rules import Negatives
from shardmill.engine.events.trackers import Events, Tracker
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.fingerprint import scrambled
from shardmill.kernels.token_table import TokenTable


class NegativesTracker(Tracker):
    """Gives the drawn items of each event that counts. Events have an `item` and a `row`.

    The items lie end to end on a line, each as long as its weight. A draw picks a point on what is
    left of the line without the key's own items, so none is ever rejected and drawn again.
    """

    looks_ahead = True

    def __init__(self, rule: Negatives, items: pa.Table) -> None:
        """`items` has each `token` that may be drawn, and its `count`."""
        items = items.sort_by("token").combine_chunks()
        self._rule, self._tokens = rule, items["token"].combine_chunks()
        self._index = TokenTable(len(items))
        self._index.add(text_of(self._tokens))
        counts = values_of(items["count"].combine_chunks())
        self._weights = counts if rule.draw == "popularity" else np.ones_like(counts)
        self._ends = np.cumsum(self._weights)
        # Each pair of a key and an item that it has met, as one number, in order.
        self._met: Array = np.zeros(0, np.int64)

    def preview(self, events: Events, counts: Array) -> None:
        items = self._index.find(text_of(events.values["item"].combine_chunks()))
        self._met = np.union1d(self._met, (events.codes << 32 | items)[items >= 0])

    def advance(self, events: Events, counts: Array) -> pa.Array:
        keys, items = np.divmod(self._met, 1 << 32)
        running = np.r_[0, np.cumsum(self._weights[items])]
        first, last = (np.searchsorted(keys, events.codes, side) for side in ("left", "right"))
        line = int(self._weights.sum())
        left = line - (running[last] - running[first])
        draws = np.where(counts & (left > 0), self._rule.count, 0)
        event = np.arange(len(draws)).repeat(draws)
        offsets = np.r_[0, np.cumsum(draws)]
        rows = values_of(events.values["row"].combine_chunks())[event]
        identities = scrambled(rows, self._rule.seed, "negative") + (
            np.arange(len(event)) - offsets[event]
        ).astype(np.uint64)
        points = (
            scrambled(identities, self._rule.seed, "item") % left[event].astype(np.uint64)
        ).astype(np.int64)
        # Where each met item begins on its key's shortened line. A point skips those before it.
        own_before = running[:-1] - running[np.searchsorted(keys, keys)]
        begins = keys * (line + 1) + self._ends[items] - self._weights[items] - own_before
        passed = np.searchsorted(begins, events.codes[event] * (line + 1) + points, side="right")
        drawn = np.searchsorted(
            self._ends, points + running[passed] - running[first[event]], side="right"
        )
        return buffers.list_column(offsets, self._tokens.take(column_of(drawn)).cast(pa.string()))
