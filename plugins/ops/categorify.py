"""Tokens to ids, by a vocabulary."""

from dataclasses import replace
from typing import ClassVar, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import PositiveInt, model_validator

from shardmill.engine.op import Context, GrowingOp, IdSpace, State, TakesText, Transform
from shardmill.engine.statistics.tokens import TokenCounts, index_of
from shardmill.engine.types import Kind
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, Text, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.plugins.ops.normalize import EMPTY

Part = Literal["padding", "missing", "unseen", "tokens"]
_EMPTY_TOKEN = Text(buffers.frozen(np.zeros(2, np.uint64)), buffers.NO_BYTES)


class Categorify(TakesText, GrowingOp):
    """Give each token an id. Tokens that are too rare, or new, get an unseen id.

    `layout` orders the parts of the id range. Without `missing` in it, missing counts as unseen.
    `max_size` bounds the whole range and keeps the commonest tokens. Equal counts go by `ties`.
    """

    gives: ClassVar[Kind] = Kind.ID
    takes_views: ClassVar[bool] = True
    order: Literal["first_seen", "frequency"] = "first_seen"
    ties: Literal["first_seen", "text_descending"] = "first_seen"
    min_count: PositiveInt = 1
    max_size: PositiveInt | None = None
    unseen_buckets: PositiveInt = 1
    layout: tuple[Part, ...] = ("tokens", "missing", "unseen")
    shared: str | None = None

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if len(set(self.layout)) < len(self.layout) or not {"tokens", "unseen"} <= set(self.layout):
            raise ValueError("`layout` must name `tokens` and `unseen`, and no part twice")
        if self.max_size and self.max_size <= self._reserved:
            raise ValueError(f"`max_size` must be above the {self._reserved} reserved ids")
        return self

    @property
    def shared_name(self) -> str | None:
        return self.shared

    def statistic(self) -> TokenCounts:
        return TokenCounts()

    @property
    def room(self) -> int:
        """The most tokens that may get ids."""
        return (self.max_size or 2**62) - self._reserved

    @property
    def first_token_id(self) -> int:
        return self._starts(0)["tokens"]

    def fit(self, gathered: pa.Table | None) -> State:
        return self.fit_with_ids(gathered)[0]

    def fit_with_ids(self, gathered: pa.Table) -> tuple[State, Array]:
        """Also what the transform would give each of the gathered tokens."""
        tokens, counts, is_missing = token_columns(gathered)
        kept = self._choose(tokens, counts, ~is_missing, self.room)
        table = _vocabulary(tokens, counts, kept, self.first_token_id)
        missing, values = int(counts[is_missing].sum()), int(counts.sum())
        state = replace(self.state_of(len(kept), _counted(table), missing, values), table=table)
        ids, starts = np.full(len(tokens), -1), self._starts(len(kept))
        ids[kept] = np.arange(starts["tokens"], starts["tokens"] + len(kept))
        ids[is_missing] = starts.get("missing", -1)
        return state, self._with_unseen(ids, tokens, starts["unseen"])

    def state_of(self, tokens: int, counted: int, missing: int, values: int) -> State:
        """All but the table, whose `tokens` stand for `counted` of the values."""
        starts = self._starts(tokens)
        ids = IdSpace(
            size=self._reserved + tokens,
            padding=starts.get("padding"),
            missing=starts.get("missing"),
            unseen=starts["unseen"],
            unseen_buckets=self.unseen_buckets,
        )
        facts = _tallies(tokens, counted, missing, values)
        return State(facts, None, ids, warning=EMPTY if missing == values else None)

    def commonest_first(self, tokens: pa.Array, counts: Array, rows: Array) -> Array:
        """`rows` are in the order in which their tokens were first seen."""
        if self.ties == "text_descending":
            rows = rows[_descending(buffers.take(tokens, rows))]
        return rows[np.argsort(-counts[rows], kind="stable")]

    def grow(self, state: State, gathered: pa.Table, spare_ids: int) -> State:
        assert state.table is not None
        assert state.ids is not None
        tokens, counts, is_missing = token_columns(gathered)
        rows = index_of(state.table).find(text_of(tokens))
        old_counts = values_of(state.table["count"].combine_chunks()).copy()
        old_counts[rows[rows >= 0]] += counts[rows >= 0]
        kept = self._choose(tokens, counts, ~is_missing & (rows < 0), spare_ids)
        old = state.table.set_column(2, "count", column_of(old_counts))
        table = pa.concat_tables([old, _vocabulary(tokens, counts, kept, state.ids.size)])
        missing = state.facts["missing"] + int(counts[is_missing].sum())
        facts = _tallies(
            len(table), _counted(table), missing, state.facts["values"] + int(counts.sum())
        )
        return State(
            facts, table, state.ids.model_copy(update={"size": state.ids.size + len(kept)})
        )

    def bind(self, state: State) -> Transform:
        assert state.ids is not None
        index, unseen = index_of(state.table, "id"), state.ids.unseen or 0
        if state.ids.missing is not None:
            index.add(_EMPTY_TOKEN, buffers.frozen(np.array([state.ids.missing])))

        def look_up(column: pa.Array, context: Context) -> pa.Array:
            if self.unseen_buckets == 1:
                return column_of(index.find(text_of(column), unseen))
            return column_of(self._with_unseen(index.find(text_of(column)), column, unseen))

        return look_up

    def _with_unseen(self, ids: Array, tokens: pa.Array, unseen: int) -> Array:
        """Give the tokens that have no id yet an unseen one."""
        new = np.flatnonzero(ids < 0)
        ids[new] = unseen
        if self.unseen_buckets > 1:
            hashes = fingerprints(text_of(buffers.take(tokens, new)))
            ids[new] = unseen + hashes % np.uint64(self.unseen_buckets)
        return ids

    @property
    def _reserved(self) -> int:
        return len(self.layout) - 2 + self.unseen_buckets

    def _starts(self, tokens: int) -> dict[str, int]:
        sizes = {"padding": 1, "missing": 1, "unseen": self.unseen_buckets, "tokens": tokens}
        ends = np.cumsum([sizes[part] for part in self.layout]).tolist()
        return dict(zip(self.layout, [0, *ends], strict=False))

    def _choose(self, tokens: pa.Array, counts: Array, eligible: Array, room: int) -> Array:
        """The rows of the tokens that get ids, in the order of those ids."""
        rows = np.flatnonzero(eligible & (counts >= self.min_count))
        if self.order == "first_seen" and len(rows) <= room:
            return rows
        rows = self.commonest_first(tokens, counts, rows)[:room]
        return rows if self.order == "frequency" else np.sort(rows)


def token_columns(gathered: pa.Table) -> tuple[pa.Array, Array, Array]:
    tokens = gathered["token"].combine_chunks()
    is_missing = np.diff(buffers.strings_of(tokens)[0]) == 0
    return tokens, values_of(gathered["count"].combine_chunks()), is_missing


def _descending(tokens: pa.Array) -> Array:
    views = text_of(tokens).views
    if (views[::2] & np.uint64(0xFFFFFFFF)).max(initial=0) > 8:
        import pyarrow.compute as pc

        return values_of(pc.array_sort_indices(tokens, order="descending"))
    # Up to 8 bytes sort as one big-endian word, several times faster than as text.
    words = (views[::2] >> np.uint64(32) | views[1::2] << np.uint64(32)).byteswap()
    return np.argsort(words)[::-1]


def _vocabulary(tokens: pa.Array, counts: Array, kept: Array, first_id: int) -> pa.Table:
    ids = np.arange(first_id, first_id + len(kept))
    columns = [buffers.take(tokens, kept), column_of(ids), column_of(counts[kept])]
    return pa.Table.from_arrays(columns, ["token", "id", "count"])


def _counted(vocabulary: pa.Table) -> int:
    return sum(int(values_of(chunk).sum()) for chunk in vocabulary["count"].chunks)


def _tallies(tokens: int, counted: int, missing: int, values: int) -> dict[str, int]:
    """With the vocabulary's counts, `missing` and `rare` add up to `values`."""
    rare = values - missing - counted
    return {"tokens": tokens, "values": values, "missing": missing, "rare": rare}
