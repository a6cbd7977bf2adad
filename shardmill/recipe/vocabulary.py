"""The contract of ops that give tokens ids from a vocabulary.

An op says which tokens may get ids, which of them come first, and how its ids are laid out. From
that the engine fits it, whole or in partitions, grows it and applies it.
"""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, NamedTuple, TypeGuard

import numpy as np
import pyarrow as pa

from shardmill.expressions.expr import Expr
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.compact import picked_strings
from shardmill.kernels.tokens import find_tokens, hashed_where_absent, index_of
from shardmill.recipe.op import BaseOp, GrowingOp, IdSpace, State, TakesText, is_built_in
from shardmill.recipe.statistics.tokens import TokenCounts
from shardmill.tables.types import Kind

VOCABULARY = pa.schema({"token": pa.large_string(), "id": pa.int64(), "count": pa.int64()})
# The column that a growing vocabulary gains: the publication in which each token got its id.
SINCE = "publication"
# A fact of a grown vocabulary: how many of the last run's tokens got no id for lack of room.
WITHOUT_ID = "tokens_without_id"
# How the warning begins that a vocabulary has a number as 17 and as 17.0.
TWO_SPELLINGS = "has both"
_LARGE_COUNT = 2**16 - 1


class IdSupply(NamedTuple):
    """The ids that new tokens may take: first the spare ones, then idle ones, then extra ones."""

    spare: int
    # How many ids the slot may gain.
    extra: int = 0
    # How many more it could gain, if the run were allowed to grow it.
    withheld: int = 0
    # A mask of the ids that are in use. With it, the others count as idle.
    in_use: Array | None = None
    # An id among the spare ones that is not to be given out.
    padding: int | None = None
    # The publication that is being made, and the one that stands for all earlier tokens.
    publication: int = 0
    first_publication: int = 0


class VocabularyOp(TakesText, GrowingOp):
    """A fitted op whose state is a table of tokens and their ids, consecutive after the fit."""

    gives: ClassVar[Kind] = Kind.ID
    takes_views: ClassVar[bool] = True

    @abstractmethod
    def id_space(self, tokens: int) -> IdSpace:
        """The range of ids for a vocabulary of so many tokens. It must have an unseen id."""

    @property
    def first_token_id(self) -> int:
        """Where the tokens' ids start."""
        return 0

    @property
    def room(self) -> int | None:
        """The most tokens that may get ids, if there is a limit. The best by `rank` are kept."""
        return None

    @property
    def ids_follow_rank(self) -> bool:
        """Whether the kept tokens get their ids by `rank`, rather than as first seen."""
        return False

    def admits(self, counts: Array) -> Array:
        """Whether each token may get an id, by its own count."""
        return counts > 0

    def rank(self, tokens: pa.Array, counts: Array, rows: Array) -> Array:
        """Sort rows, which come as first seen, best first. No third token may sway two's order."""
        # NumPy sorts 16-bit numbers by radix, and few counts are larger.
        own = counts[rows]
        order = np.argsort(~np.minimum(own, _LARGE_COUNT).astype(np.uint16), kind="stable")
        large = order[: np.count_nonzero(own >= _LARGE_COUNT)]
        large[:] = large[np.argsort(-own[large], kind="stable")]
        return rows[order]

    def statistic(self) -> TokenCounts:
        return TokenCounts()

    def fit(self, gathered: pa.Table | None) -> State:
        return self.fit_with_ids(gathered)[0]

    def fit_with_ids(self, gathered: pa.Table) -> tuple[State, Array]:
        """Fit, and also give the id that each of the gathered tokens is encoded as."""
        tokens, counts, is_missing = token_columns(gathered)
        kept = self._choose(tokens, counts, ~is_missing, self.room)
        own_ids = np.arange(len(kept)) + self.first_token_id
        table = _vocabulary(tokens, counts, kept, own_ids)
        missing, values = int(counts[is_missing].sum()), int(counts.sum())
        state = self.state_of(len(kept), int(counts[kept].sum()), missing, values)
        state = replace(state, table=table, warning=state.warning or _two_spellings(table))
        ids = np.full(len(tokens), -1)
        ids[kept] = own_ids
        return state, self.with_other_ids(ids, tokens, state)

    def with_other_ids(self, ids: Array, tokens: pa.Array, state: State) -> Array:
        """Give the tokens whose id is -1 the missing id or an unseen one, in place."""
        space = state.ids or self.id_space(state.facts["tokens"])
        if space.missing is not None:
            ids[np.diff(buffers.strings_of(tokens)[0]) == 0] = space.missing
        return hashed_where_absent(ids, tokens, space.unseen or 0, space.unseen_buckets)

    def state_of(self, tokens: int, counted: int, missing: int, values: int) -> State:
        """The state without its table, whose `tokens` stand for `counted` of the values."""
        rare = values - missing - counted
        facts = {"tokens": tokens, "values": values, "missing": missing, "rare": rare}
        warning = "has no values" if missing == values else None
        return State(facts, None, self.id_space(tokens), warning)

    def grow(self, state: State, gathered: pa.Table, spare_ids: int) -> State:
        return self.take_in(state, gathered, IdSupply(spare_ids))

    def take_in(self, state: State, gathered: pa.Table, supply: IdSupply) -> State:
        """Give new tokens ids from a supply. A token whose idle id is taken leaves the table."""
        assert state.table is not None
        assert state.ids is not None
        tokens, counts, is_missing = token_columns(gathered)
        rows = find_tokens(index_of(state.table), gathered)
        old_counts = values_of(state.table["count"].combine_chunks()).copy()
        old_counts[rows[rows >= 0]] += counts[rows >= 0]
        old = state.table.set_column(2, "count", column_of(old_counts))
        if SINCE not in old.column_names:
            old = old.append_column(SINCE, _same(supply.first_publication, len(old)))

        old_ids, idle = values_of(old["id"].combine_chunks()), np.zeros(0, np.int64)
        if supply.in_use is not None:
            is_idle = ~supply.in_use[old_ids]
            is_idle[rows[rows >= 0]] = False
            idle = np.flatnonzero(is_idle)
        room = supply.spare + len(idle) + supply.extra
        is_new = ~is_missing & (rows < 0)
        kept = self._choose(tokens, counts, is_new, room)
        left_out = int(np.count_nonzero(is_new & self.admits(counts))) - len(kept)
        # The rarest tokens are the least likely to come back.
        idle = idle[np.argsort(old_counts[idle], kind="stable")][: max(len(kept) - supply.spare, 0)]
        fresh = np.arange(len(kept) - len(idle)) + state.ids.size
        if supply.padding is not None and supply.padding >= state.ids.size:
            fresh += fresh >= supply.padding

        new = _vocabulary(tokens, counts, kept, np.r_[fresh, np.sort(old_ids[idle])])
        new = new.append_column(SINCE, _same(supply.publication, len(new)))
        if len(idle):
            old = old.take(column_of(np.delete(np.arange(len(old)), idle)))
        table = pa.concat_tables([old, new])
        missing = state.facts["missing"] + int(counts[is_missing].sum())
        values = state.facts["values"] + int(counts.sum())
        facts = self.state_of(len(table), _counted(table), missing, values).facts
        if without_id := min(left_out, supply.withheld):
            facts = {**facts, WITHOUT_ID: without_id}
        size = int(fresh[-1]) + 1 if len(fresh) else state.ids.size
        return State(
            facts, table, state.ids.model_copy(update={"size": size}), _two_spellings(table)
        )

    def lower(self, x: Expr, state: State) -> Expr:
        assert state.ids is not None
        return x.lookup(
            lambda: state.column("token"),
            lambda: state.column("id"),
            missing=state.ids.missing,
            absent=state.ids.unseen or 0,
            absent_buckets=state.ids.unseen_buckets,
        )

    def _choose(self, tokens: pa.Array, counts: Array, is_new: Array, room: int | None) -> Array:
        """The rows of the tokens that get ids, in the order of those ids."""
        rows = np.flatnonzero(is_new & self.admits(counts))
        if not self.ids_follow_rank and (room is None or len(rows) <= room):
            return rows
        rows = self.rank(tokens, counts, rows)[:room]
        return rows if self.ids_follow_rank else np.sort(rows)


def token_columns(gathered: pa.Table) -> tuple[pa.Array, Array, Array]:
    """The tokens of a table of counts, their counts, and which of them stands for missing."""
    tokens = buffers.unchunked(gathered["token"])
    is_missing = np.diff(buffers.strings_of(tokens)[0]) == 0
    return tokens, values_of(buffers.unchunked(gathered["count"])), is_missing


def _two_spellings(vocabulary: pa.Table) -> str | None:
    """A warning if one whole number is there both with a fraction and without."""
    tokens = vocabulary["token"]
    if not any((buffers.strings_of(chunk)[1] == ord(".")).any() for chunk in tokens.chunks):
        return None
    import pyarrow.compute as pc

    as_floats = tokens.filter(pc.match_substring_regex(tokens, r"^-?\d+\.0$"))
    twice = tokens.filter(
        pc.is_in(tokens, pc.utf8_slice_codeunits(as_floats, 0, -2).combine_chunks())
    )
    if not len(twice):
        return None
    both = f"{twice[0].as_py()} and {twice[0].as_py()}.0"
    return f"{TWO_SPELLINGS} {both}, as two tokens"


def _vocabulary(tokens: pa.Array, counts: Array, kept: Array, ids: Array) -> pa.Table:
    columns = [picked_strings(tokens, kept), column_of(ids), column_of(counts[kept])]
    return pa.Table.from_arrays(columns, ["token", "id", "count"])


def _same(number: int, rows: int) -> pa.Array:
    return column_of(np.full(rows, number, np.int32))


def _counted(vocabulary: pa.Table) -> int:
    return sum(int(values_of(chunk).sum()) for chunk in vocabulary["count"].chunks)


def gives_table_ids(op: BaseOp | None) -> TypeGuard[VocabularyOp]:
    """Whether an op is sure to give the ids in its table. With its own code, it may give others."""
    return isinstance(op, VocabularyOp) and is_built_in(op)
