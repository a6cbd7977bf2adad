"""Counting tokens by their codes, and handing the ids of those codes on to the write.

The fit leaves in the block store where each code's token lies in its counts. The merge turns that
into each code's id, so that the write neither loads the vocabulary nor hashes a token.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile
from shardmill.engine.batch import Batch, evaluate_tokens
from shardmill.engine.blocks.store import Part
from shardmill.engine.engine import Engine
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, frozen
from shardmill.kernels.compact import count_codes, picked_strings
from shardmill.kernels.token_table import TokenTable, add_counts, grown
from shardmill.kernels.tokens import token_batches
from shardmill.plan.plan import Step
from shardmill.tables.coded import Dictionary


class Counted(NamedTuple):
    """A step's counts in one task's rows, and where the token of each code is.

    `uncounted` has the tokens that only other rows have, such as those of the test split. For each
    of the step's columns, `places` has each code's row among the counted and then the uncounted.
    It is empty if the rows are the one column's codes.
    """

    table: pa.Table
    uncounted: pa.Array
    places: list[Array]

    def to_part(self, shards: str) -> Part:
        """What the merge needs beside the table. `shards` is their name in the block store."""
        arrays = dict(zip(("offsets", "bytes"), buffers.strings_of(self.uncounted), strict=True))
        return Part(arrays | {str(at): own for at, own in enumerate(self.places)}, shards)


class _ColumnCounts:
    """How often each code of one column occurs, and the order in which they first do."""

    def __init__(self, most: float) -> None:
        self.counts = np.zeros(1024, np.uint32 if most < 2**32 else np.int64)
        self.order = np.zeros(1024, np.uint32)
        self.seen = 0
        self.rows = 0
        # Among the task's rows, the one in which each of `order` is first, if that is asked for.
        self.first_rows: list[Array] = []

    def add(self, codes: Array, size: int, notes_rows: bool) -> None:
        """Count some codes, which are below `size`."""
        self.counts, self.order = grown(self.counts, size), grown(self.order, size + 1)
        firsts = np.empty(len(codes) + 1 if notes_rows else 0, np.uint32)
        before = self.seen
        self.seen = count_codes(codes, self.counts[:size], self.order, before, firsts)
        if notes_rows:
            self.first_rows.append(firsts[: self.seen - before].astype(np.int64) + self.rows)
        self.rows += len(codes)


class CodeCounts:
    """Gathers `TokenCounts` for a step whose columns have codes. Blocks come in order.

    It is to count at `most` so many rows.
    """

    def __init__(self, step: Step, most: float) -> None:
        self._operands = [node.inputs[0] for node in step.nodes]
        self._columns = [_ColumnCounts(most) for _ in step.nodes]

    def prepare(self, batch: Batch) -> Callable[[], None]:
        """Pick a batch's codes. Gives the call that counts them, to make in the block's turn."""
        coded = [batch.rows.coded(each.origin.column or "") for each in self._operands]

        def count() -> None:
            for column, (codes, _, size) in zip(self._columns, coded, strict=True):
                column.add(codes, size, len(self._columns) > 1)

        return count

    def result(self, engine: Engine, dictionaries: Mapping[str, Dictionary]) -> Counted:
        """The counts by token, in the order in which the tokens were first seen."""
        tokens = [
            evaluate_tokens(engine, each, dictionaries[each.origin.column or ""].strings())
            for each in self._operands
        ]
        if len(tokens) > 1 or not self._operands[0].column:
            return self._pooled(tokens)
        [own], [column] = tokens, self._columns
        order = column.order[: column.seen]
        if len(order) == len(own) and (order[1:] > order[:-1]).all():
            return Counted(_table(own, column.counts[: len(own)]), own[:0], [])
        others = np.flatnonzero(grown(column.counts, len(own))[: len(own)] == 0)
        places = np.empty(len(own), np.uint32)
        places[order], places[others] = np.split(np.arange(len(own), dtype=np.uint32), [len(order)])
        table = _table(picked_strings(own, order), column.counts.take(order))
        return Counted(table, picked_strings(own, others), [places])

    def _pooled(self, tokens: Sequence[pa.Array]) -> Counted:
        """Several codes may stand for one token, so each code's token is hashed once."""
        starts = np.cumsum([0, *map(len, tokens)])
        columns = list(zip(self._columns, starts, tokens, strict=False))
        counts = np.concatenate([grown(c.counts, len(t))[: len(t)] for c, _, t in columns])
        order = np.concatenate([c.order[: c.seen] + start for c, start, _ in columns])
        if len(tokens) > 1:  # row by row, and within a row by column
            first_rows = [rows for column in self._columns for rows in column.first_rows]
            order = order[np.argsort(np.concatenate(first_rows), kind="stable")]
        whole, table = pa.concat_arrays(tokens), TokenTable()
        places = np.empty(len(whole), np.uint32)

        def number(codes: Array) -> int:
            own = pa.Table.from_arrays([picked_strings(whole, codes)], ["token"])
            if found := [table.add(text) for text, _ in token_batches(own)]:
                places[codes] = np.concatenate(found)
            return len(table)

        counted = number(order)
        sums = np.zeros(number(np.flatnonzero(counts == 0)), np.int64)
        add_counts(sums, places.astype(np.int64), frozen(counts.astype(np.int64)))
        distinct = table.tokens()
        uncounted = picked_strings(distinct, np.arange(counted, len(distinct)))
        counted_table = _table(picked_strings(distinct, np.arange(counted)), sums[:counted])
        return Counted(counted_table, uncounted, np.split(places, starts[1:-1]))


def _table(tokens: pa.Array, counts: Array) -> pa.Table:
    return pa.Table.from_arrays([tokens, column_of(counts.astype(np.int64))], ["token", "count"])


def places_name(statistics: StoredFile) -> str:
    """The name in the block store of the `Counted.to_part`s that go with a file of statistics."""
    return f"places-{digest(statistics.staged_at)}"


def uncounted_in(counted: Part) -> pa.Array:
    """The uncounted tokens of a `Counted.to_part`."""
    return buffers.string_column(counted.arrays["offsets"], counted.arrays["bytes"])


def ids_part(counted: Part, of_counted: Array, of_uncounted: Array) -> Part:
    """The ids of each column's codes, from those of the counted and the uncounted tokens."""
    ids = np.concatenate([of_counted, of_uncounted]) if len(of_uncounted) else of_counted
    places = {name: each for name, each in counted.arrays.items() if name.isdigit()}
    return Part({name: ids.take(each) for name, each in places.items()} or {"0": ids})
