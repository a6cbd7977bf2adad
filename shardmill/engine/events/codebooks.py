"""Codebooks, by which keys and the items of histories travel as integer codes.

A column's fitted vocabulary is a list of tokens that every task can load, so it serves as one. A
token that is not in it travels as text. So a codebook changes the cost, and never a result.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.core.pool import WorkerPool
from shardmill.engine.events.keyed_aggregates import Aggregate, HistoryAggregate, KeyBy
from shardmill.engine.exchange import narrowed
from shardmill.engine.state import Fitted
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.token_table import TokenTable
from shardmill.plan.plan import Node
from shardmill.recipe.row_rules import single
from shardmill.recipe.vocabulary import VocabularyOp
from shardmill.tables.parquet_files import read_table
from shardmill.tables.rows import Rows
from shardmill.tables.types import Kind

# The most stored bytes of vocabularies that serve as codebooks, and what memory each takes.
VOCABULARY_BYTES, GROWTH = 64 << 20, 4
UNKNOWN = -1


class CodedText(NamedTuple):
    """A column of text as its codes in a codebook."""

    codes: Array
    # The text where the code is `UNKNOWN`. If there is none, its type is null, which takes no room.
    others: pa.Array

    @classmethod
    def of(cls, table: pa.Table) -> "CodedText":
        """From a table whose first two columns are those that `columns` gives."""
        return cls(values_of(buffers.unchunked(table[0])), buffers.unchunked(table[1]))

    def columns(self) -> dict[str, pa.Array]:
        return {"code": column_of(self.codes), "text": self.others}

    def unknown(self) -> tuple[Array, pa.Array] | None:
        """The rows that have no code, and their text, if there are any."""
        if self.others.type == pa.null() or not len(rows := np.flatnonzero(self.codes == UNKNOWN)):
            return None
        is_whole = len(rows) == len(self.codes)
        return rows, self.others if is_whole else buffers.take(self.others, rows)


class Codebook:
    """Distinct tokens in the order of their hashes, so that a partition has a range of codes."""

    def __init__(self, tokens: pa.Array, partitions: int) -> None:
        hashes = fingerprints(text_of(tokens))
        order = np.argsort(hashes)
        order = order[is_present_in(tokens)[order]]
        self._index = TokenTable(len(order))
        codes = self._index.add(text_of(buffers.take(tokens, order)))
        self.tokens = self._index.tokens()
        self._partitions = partitions
        self._numbers = narrowed(np.zeros(len(self.tokens)), partitions)
        self._numbers[codes] = _partitions_of(hashes[order], partitions)

    def __len__(self) -> int:
        return len(self.tokens)

    def codes_in(self, partition: int) -> range:
        """The codes of one partition's tokens."""
        bounds = narrowed(np.array([partition, partition + 1]), self._partitions)
        return range(*np.searchsorted(self._numbers, bounds))

    def coded(self, text: pa.Array) -> CodedText:
        if not len(self):
            return CodedText(np.full(len(text), UNKNOWN, np.int32), text.cast(pa.string()))
        return _with_others(self._find(text), lambda: text)

    def coded_column(self, rows: Rows, name: str) -> CodedText:
        """A column of a block. If that has codes of its own, each distinct token is found once."""
        own = rows.coded(name) if rows.has_codes(name) else None
        if own is None or (tokens := own.dictionary.tokens) is None:
            return self.coded(single(rows, name, rows.text(name)))
        codes = own.dictionary.cached(self, lambda: self._find(tokens))
        return _with_others(codes.take(own.codes), lambda: rows.text(name))

    def spelt(self, coded: CodedText) -> pa.Array:
        """The text that was `coded`."""
        if not (unknown := coded.unknown()):
            return self.tokens.take(column_of(coded.codes)).cast(pa.string())
        rows, text = unknown
        known = self.tokens.take(pa.array(coded.codes, mask=coded.codes == UNKNOWN))
        places = np.arange(len(known))
        places[rows] = len(known) + np.arange(len(rows))
        return pa.concat_arrays([known.cast(pa.string()), text]).take(column_of(places))

    def partitions_of(self, keys: CodedText) -> Array:
        """Each key's partition. An empty key gets the number after the last."""
        known = self._numbers if len(self) else narrowed(np.zeros(1), self._partitions)
        numbers = known.take(keys.codes)
        if unknown := keys.unknown():
            rows, text = unknown
            viewed = text_of(text)
            found = _partitions_of(fingerprints(viewed), self._partitions)
            numbers[rows] = np.where(viewed.views[::2] == 0, self._partitions, found)
        return numbers

    def _find(self, text: pa.Array) -> Array:
        return self._index.find(text_of(text), UNKNOWN).astype(np.int32)


def _with_others(codes: Array, text: Callable[[], pa.Array]) -> CodedText:
    if codes.min(initial=0) != UNKNOWN:
        return CodedText(codes, pa.nulls(len(codes)))
    views, heap = text_of(text())
    others = buffers.text_column(views * (codes == UNKNOWN).repeat(2), heap)
    return CodedText(codes, others.cast(pa.string()))


def _partitions_of(hashes: Array, partitions: int) -> Array:
    """Partitions are ranges of hashes, so those of two runs overlap little."""
    return np.asarray((hashes >> np.uint64(32)) * np.uint64(partitions) >> np.uint64(32))


class Codebooks:
    """The codebook of each column that has a vocabulary in `vocabularies`."""

    def __init__(
        self, root: str, vocabularies: Mapping[str, StoredFile], partitions: int, pool: WorkerPool
    ) -> None:
        def load(file: StoredFile) -> Codebook:
            return Codebook(buffers.unchunked(read_table(file.uri(root))["token"]), partitions)

        files = {file.name: file for file in vocabularies.values()}
        loaded = dict(zip(files, pool.map(load, files.values()), strict=True))
        self._loaded: dict[tuple[str, ...], Codebook] = {
            (column,): loaded[file.name] for column, file in vocabularies.items()
        }
        self._empty = Codebook(pa.nulls(0, pa.large_string()), partitions)

    def of(self, *columns: str) -> Codebook:
        """The codebook of a column, or of a key's columns. It is empty where there is none."""
        return self._loaded.get(columns, self._empty)

    def item_column(self, aggregate: KeyBy) -> str | None:
        """The column of a history's items, if those travel as codes."""
        column = _item_column(aggregate)
        return column if column and len(self.of(column)) else None


def vocabularies_for(
    fitted: Fitted, aggregates: Sequence[Aggregate], rows: int, room: int | None
) -> dict[str, StoredFile]:
    """By column, the vocabularies that fit in `room` and are worth loading for so many rows."""
    files = {
        column: fitted.files[table]
        for name, step in fitted.plan.steps.items()
        if name in fitted.steps and (table := fitted.steps[name].table)
        for column in map(_looked_up_column, step.nodes)
        if column
    }
    # Only the stored aggregates go by their columns' plain text.
    wanted = [_item_column(each) for each in aggregates]
    wanted += [each.by[0] for each in aggregates if each.is_stored and len(each.by) == 1]
    limit = VOCABULARY_BYTES if room is None else min(VOCABULARY_BYTES, room // (4 * GROWTH))
    chosen: dict[str, StoredFile] = {}
    for column in filter(None, wanted):
        if (file := files.get(column)) and 0 < (file.rows or 0) <= rows:
            sizes = {each.name: each.bytes for each in (*chosen.values(), file)}
            chosen |= {column: file} if sum(sizes.values()) <= limit else {}
    return chosen


def _item_column(aggregate: KeyBy) -> str | None:
    return _looked_up_column(aggregate.node) if isinstance(aggregate, HistoryAggregate) else None


def _looked_up_column(node: Node) -> str | None:
    """The column of single tokens that a node looks up in a vocabulary as they stand."""
    if not isinstance(node.op, VocabularyOp):
        return None
    source = node.inputs[0]
    return source.column if source.type.kind is Kind.TEXT and not source.type.shape else None
