"""Counts by token, in the order in which tokens are first seen. Missing is the empty token."""

from typing import ClassVar

import numpy as np
import pyarrow as pa

from shardmill.errors import BadInput
from shardmill.kernels.buffers import (
    Array,
    Text,
    column_of,
    frozen,
    text_of,
    values_of,
)
from shardmill.kernels.fingerprint import scrambled
from shardmill.kernels.token_table import NO_IDS, TokenTable, add_counts, grown
from shardmill.kernels.tokens import find_tokens, token_batches
from shardmill.recipe.op import Collector, Context, Statistic

# Labels are summed as whole millionths, because a sum of floats depends on its order.
LABEL_UNITS = 1_000_000
# Each label is split into multiples of this and a rest, so 8 billion rows overflow neither sum.
CARRY_UNITS = 1 << 30
MAX_LABEL = 1e12


class TokenCounts(Statistic):
    """Each token's count, as a table of `token` and `count`. Missing is the empty token."""

    def collector(self) -> Collector:
        return TokenSums(["count"])


class TokenTargets(Statistic):
    """Each token's rows and sum of labels, fold by fold."""

    needs_labels: ClassVar[bool] = True
    folds: int
    seed: int

    def collector(self) -> Collector:
        return _FoldSums(self)

    def fold_of(self, row_numbers: Array) -> Array:
        """The fold of each row."""
        return (scrambled(row_numbers, self.seed, "folds") % np.uint64(self.folds)).astype(np.int64)


class TokenSums(Collector):
    """A collector of named sums for each token."""

    def __init__(self, names: list[str]) -> None:
        self._tokens = TokenTable()
        self._sums = {name: np.zeros(1024, np.int64) for name in names}

    def add(self, column: pa.Array, context: Context) -> None:
        ids = self._ids(text_of(column))
        add_counts(self._sums["count"], ids, NO_IDS)

    def absorb(self, table: pa.Table) -> Array:
        # The first of several tables: the others are likely to bring as many tokens again.
        self._tokens.reserve(0 if len(self._tokens) else 2 * len(table))
        codes, done = np.empty(len(table), np.uint32), 0
        for text, batch in token_batches(table):
            ids = self._ids(text)
            for name, sums in self._sums.items():
                add_counts(sums, ids, values_of(batch[name]))
            codes[done : done + len(ids)] = ids
            done += len(ids)
        return codes

    def table(self) -> pa.Table:
        sums = [column_of(sums[: len(self._tokens)]) for sums in self._sums.values()]
        return pa.Table.from_arrays([self._tokens.tokens(), *sums], ["token", *self._sums])

    def find(self, tokens: pa.Array) -> Array:
        """Each token's row in the `table`, or -1."""
        return find_tokens(self._tokens, pa.Table.from_arrays([tokens], ["token"]))

    def clear(self) -> bool:
        if self._tokens.is_oversized:
            return False
        for sums in self._sums.values():
            sums[: len(self._tokens)] = 0
        self._tokens.clear()
        return True

    def _ids(self, text: Text) -> Array:
        ids = self._tokens.add(text)
        self._sums = {name: grown(sums, len(self._tokens)) for name, sums in self._sums.items()}
        return ids


class _FoldSums(TokenSums):
    """The collector of `TokenTargets`."""

    def __init__(self, statistic: TokenTargets) -> None:
        super().__init__(
            [f"{kind}_{n}" for kind in ("count", "sum", "carry") for n in range(statistic.folds)]
        )
        self._statistic = statistic

    def add(self, column: pa.Array, context: Context) -> None:
        assert context.labels is not None
        ids = self._ids(text_of(column))
        folds = self._statistic.fold_of(context.row_numbers)
        if (largest := np.abs(context.labels).max(initial=0)) > MAX_LABEL:
            raise BadInput(
                f"target_encode takes labels of up to {MAX_LABEL:g} in size, and one is "
                f"{largest:g}. Give the label in a larger unit."
            )
        units = np.rint(context.labels * LABEL_UNITS).astype(np.int64)
        terms = {"sum": units}
        if largest * LABEL_UNITS > CARRY_UNITS:
            terms["carry"], terms["sum"] = np.divmod(units, CARRY_UNITS)
        for fold in range(self._statistic.folds):
            rows = np.flatnonzero(folds == fold)
            add_counts(self._sums[f"count_{fold}"], ids[rows], NO_IDS)
            for kind, values in terms.items():
                add_counts(self._sums[f"{kind}_{fold}"], ids[rows], frozen(values[rows]))

    def table(self) -> pa.Table:
        # How a sum is split depends on the blocks, until the rest is brought below one carry.
        for fold in range(self._statistic.folds):
            carries, self._sums[f"sum_{fold}"] = np.divmod(self._sums[f"sum_{fold}"], CARRY_UNITS)
            self._sums[f"carry_{fold}"] += carries
        return super().table()
