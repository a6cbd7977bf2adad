"""Drawing items that a key has never met."""

import numpy as np
import pyarrow as pa

from shardmill.engine.aggregators import Aggregator, Events
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.draws import draw_distinct
from shardmill.kernels.fingerprint import scrambled
from shardmill.kernels.token_table import TokenTable
from shardmill.recipe.time_rules import Negatives


class NegativesAggregator(Aggregator):
    """Gives the drawn items of each event that counts. Events have an `item` and a `row`.

    The items lie end to end on a line, each as long as its weight. A draw picks a point on what is
    left of the line without the key's own items and the event's earlier draws, so none is ever
    rejected and drawn again.
    """

    looks_ahead = True

    def __init__(self, rule: Negatives, items: pa.Table, gives: str, spellings: pa.Array) -> None:
        """`items` has each `token` that may be drawn, its `count`, and the column `gives`.

        `spellings` has each token as the events' `listed` columns would have it.
        """
        self._rule, self._results = rule, items[gives].combine_chunks()
        self._index, self._spelt = TokenTable(len(items)), TokenTable()
        self._index.add(text_of(items["token"].combine_chunks()))
        places = self._spelt.add(text_of(spellings))
        self._item_of_spelling = np.unique(places, return_index=True)[1]
        counts = values_of(items["count"].combine_chunks())
        self._weights = counts if rule.draw == "popularity" else np.ones_like(counts)
        self._ends = np.cumsum(self._weights)
        # Each pair of a key and an item that it has met, as one number, in order.
        self._met: Array = np.zeros(0, np.int64)

    def preview(self, events: Events, include_mask: Array) -> None:
        items = self._index.find(text_of(events.values["item"].combine_chunks()))
        keys = events.codes.astype(np.int64)
        met = [self._met, (keys << 32 | items)[items >= 0]]
        for name in (name for name in events.values.column_names if name.startswith("listed")):
            offsets, tokens = buffers.items_of(events.values[name].combine_chunks())
            found, codes = self._spelt.find(text_of(tokens)), keys.repeat(np.diff(offsets))
            met.append(codes[found >= 0] << 32 | self._item_of_spelling[found[found >= 0]])
        self._met = np.unique(np.concatenate(met))

    def update(self, events: Events, include_mask: Array) -> pa.Array:
        keys, items = np.divmod(self._met, 1 << 32)
        first, last = (np.searchsorted(keys, events.codes, side) for side in ("left", "right"))
        unmet = len(self._weights) - (last - first)
        offsets = np.r_[
            0, np.cumsum(np.where(include_mask, np.minimum(unmet, self._rule.count), 0))
        ]
        event = np.arange(len(include_mask)).repeat(np.diff(offsets))
        rows = values_of(events.values["row"].combine_chunks())[event]
        places = (np.arange(len(event)) - offsets[event]).astype(np.uint64)
        seed = self._rule.seed
        chances = scrambled(scrambled(rows, seed, "negative") + places, seed, "item")
        drawn = np.empty(len(event), np.int64)
        running = np.r_[0, np.cumsum(self._weights[items])]
        draw_distinct(self._ends, items, running, first, last, offsets, chances, drawn)
        return buffers.list_column(offsets, self._results.take(column_of(drawn)).cast(pa.string()))
