"""Codebooks, by which keys and the items of histories travel as integer codes.

A column's fitted vocabulary is a list of tokens that every task can load, so it serves as one. A
token that is not in it travels as text. So a codebook changes the cost, and never a result.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.manifest import StoredFile
from shardmill.core.pool import WorkerPool
from shardmill.engine.events.keyed_aggregates import Aggregate, HistoryAggregate, KeyBy
from shardmill.engine.exchange import narrowed
from shardmill.engine.state import Fitted
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, text_of, unchunked, values_of
from shardmill.kernels.compact import look_up_codes
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.token_table import TokenTable
from shardmill.plan.plan import Node
from shardmill.recipe.row_rules import single
from shardmill.recipe.vocabulary import gives_table_ids
from shardmill.tables.coded import Dictionary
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
        return cls(values_of(unchunked(table[0])), unchunked(table[1]))

    def columns(self) -> dict[str, pa.Array]:
        return {"code": column_of(self.codes), "text": self.others}

    def unknown(self) -> tuple[Array, pa.Array] | None:
        """The rows that have no code, and their text, if there are any."""
        if self.others.type == pa.null() or not len(rows := np.flatnonzero(self.codes == UNKNOWN)):
            return None
        is_whole = len(rows) == len(self.codes)
        return rows, self.others if is_whole else buffers.take(self.others, rows)


class Vocabulary(NamedTuple):
    """A vocabulary's tokens, none of which is empty, and their ids, which all differ."""

    tokens: pa.Array
    ids: Array

    @classmethod
    def of(cls, table: pa.Table) -> "Vocabulary":
        tokens = buffers.text_column(*text_of(unchunked(table["token"])))
        ids = values_of(unchunked(table["id"]))
        # In an imported one, tokens may share an id, which then spells none of them.
        rows = np.flatnonzero(is_present_in(tokens) & (np.bincount(ids)[ids] == 1))
        return cls(buffers.take(tokens, rows), ids[rows])


NO_VOCABULARY = Vocabulary(buffers.text_column(np.zeros(0, np.uint64)), np.zeros(0, np.int64))


class Codebook:
    """A code for each token of a vocabulary. Threads may share it."""

    def __init__(self, vocabulary: Vocabulary, codes: Array) -> None:
        self._vocabulary, self._codes = vocabulary, codes
        rows = np.zeros(codes.max(initial=-1) + 1, np.int64)
        rows[codes] = np.arange(len(codes))
        # The token of each code that is in use.
        self.tokens = buffers.take(vocabulary.tokens, rows)
        # With a last entry for all the ids beyond.
        self._code_of_id = np.full(vocabulary.ids.max(initial=0) + 2, UNKNOWN, np.int32)
        self._code_of_id[vocabulary.ids] = codes

    def __len__(self) -> int:
        return len(self._codes)

    def coded(self, text: pa.Array) -> CodedText:
        if not len(self):
            return CodedText(np.full(len(text), UNKNOWN, np.int32), text.cast(pa.string()))
        return _with_others(self._find(text), lambda: text)

    def coded_column(self, rows: Rows, name: str) -> CodedText:
        """A column of a block. If that has codes of its own, each distinct token is found once."""
        if rows.has_codes(name):
            own, dictionary, _ = rows.coded(name)
            if (table := dictionary.cached(self, partial(self._find_all, dictionary))) is not None:
                look_up_codes(table, own, codes := buffers.allocate(len(own), np.int32))
                return _with_others(codes, lambda: rows.text(name))
        return self.coded(single(rows, name, rows.text(name)))

    def learn(self, dictionary: Dictionary, ids: Array) -> None:
        """Take the codes of a dictionary's tokens from their ids, so that none is hashed."""
        dictionary.cached(self, lambda: self._code_of_id.take(ids, mode="clip"))

    def spelt(self, coded: CodedText) -> pa.Array:
        """The text that was `coded`."""
        known = buffers.take(self.tokens, coded.codes).cast(pa.string())
        if not (unknown := coded.unknown()):
            return known
        places = np.arange(len(known))
        places[unknown[0]] = len(known) + np.arange(len(unknown[0]))
        return pa.concat_arrays([known, unknown[1]]).take(column_of(places))

    @cached_property
    def _index(self) -> TokenTable:
        index = TokenTable(len(self))
        index.add(text_of(self._vocabulary.tokens), buffers.frozen(self._codes.view()))
        return index

    def _find(self, text: pa.Array) -> Array:
        return self._index.find(text_of(text), UNKNOWN).astype(np.int32)

    def _find_all(self, dictionary: Dictionary) -> Array | None:
        return None if dictionary.tokens is None else self._find(dictionary.tokens)


def _with_others(codes: Array, text: Callable[[], pa.Array]) -> CodedText:
    if codes.min(initial=0) != UNKNOWN:
        return CodedText(codes, pa.nulls(len(codes)))
    views, heap = text_of(text())
    others = buffers.text_column(views * (codes == UNKNOWN).repeat(2), heap)
    return CodedText(codes, others.cast(pa.string()))


class KeyCodebook(Codebook):
    """Codes in the order of the tokens' hashes, so that each partition has a range of them."""

    def __init__(self, vocabulary: Vocabulary, partitions: int) -> None:
        hashes = fingerprints(text_of(vocabulary.tokens))
        order, codes = np.argsort(hashes, kind="stable"), np.empty(len(hashes), np.int64)
        codes[order] = np.arange(len(order))
        super().__init__(vocabulary, codes)
        self._partitions = partitions
        # Each code's partition, and last, where `UNKNOWN` finds it, the number after them all.
        numbers = np.r_[_partitions_of(hashes[order], partitions), np.uint64(partitions)]
        self._numbers = narrowed(numbers, partitions)

    def codes_in(self, partition: int) -> range:
        """The codes of one partition's tokens."""
        bounds = narrowed(np.array([partition, partition + 1]), self._partitions)
        return range(*np.searchsorted(self._numbers, bounds))

    def partitions_of(self, keys: CodedText) -> Array:
        """Each key's partition. An empty key gets the number after the last."""
        look_up_codes(self._numbers, keys.codes, numbers := np.empty(len(keys.codes), np.int32))
        if unknown := keys.unknown():
            text = text_of(unknown[1])
            found = _partitions_of(fingerprints(text), self._partitions)
            numbers[unknown[0]] = np.where(text.views[::2] == 0, self._partitions, found)
        return numbers


def _partitions_of(hashes: Array, partitions: int) -> Array:
    """Partitions are ranges of hashes, so those of two runs overlap little."""
    return np.asarray((hashes >> np.uint64(32)) * np.uint64(partitions) >> np.uint64(32))


@dataclass
class CodebookSpec:
    """Which vocabularies serve as codebooks, as the plan's nodes that look columns up in them."""

    partitions: int
    # By the column of a key, and by the name of a history.
    keys: dict[str, Node] = field(default_factory=dict)
    items: dict[str, Node] = field(default_factory=dict)
    # By step.
    files: dict[str, StoredFile] = field(default_factory=dict)
    _loaded: "Codebooks | None" = None

    def __reduce__(self) -> tuple[Any, ...]:
        return CodebookSpec, self.cache_identity

    @property
    def cache_identity(self) -> tuple[object, ...]:
        return self.partitions, self.keys, self.items, self.files

    def load(self, root: str, pool: WorkerPool) -> "Codebooks":
        """The codebooks, which all the stages that run in this process share."""
        self._loaded = self._loaded or Codebooks(root, self, pool)
        return self._loaded


def choose_codebooks(
    fitted: Fitted, aggregates: Sequence[Aggregate], partitions: int, rows: int, room: int | None
) -> CodebookSpec:
    """The vocabularies that fit in `room`, and are worth loading for so many rows."""
    limit = VOCABULARY_BYTES if room is None else min(VOCABULARY_BYTES, room // (4 * GROWTH))
    by_column = {_looked_up_column(node): node for node in fitted.plan.nodes}
    chosen = CodebookSpec(partitions)

    def takes(node: Node) -> bool:
        step = fitted.steps.get(node.step or "")
        if not _looked_up_column(node) or not step or not step.ids or step.ids.size >= 2**31:
            return False
        file = fitted.files[step.table or ""]
        files = chosen.files | {node.step or "": file}
        if not 0 < (file.rows or 0) <= rows or sum(each.bytes for each in files.values()) > limit:
            return False
        chosen.files.update(files)
        return True

    for each in aggregates:
        if isinstance(each, HistoryAggregate) and not each.log and takes(each.node):
            chosen.items[each.name] = each.node
        # Only the stored aggregates go by their columns' plain text.
        is_plain = each.is_stored and len(each.by) == 1
        if is_plain and (node := by_column.get(each.by[0])) and takes(node):
            chosen.keys[each.by[0]] = node
    return chosen


def _looked_up_column(node: Node) -> str | None:
    """The column of single tokens that a node looks up in a vocabulary as they stand."""
    if not gives_table_ids(node.op):
        return None
    source = node.inputs[0]
    return source.column if source.type.kind is Kind.TEXT and not source.type.shape else None


class Codebooks:
    """The codebooks of some streams' keys and items. An item's code is its id."""

    def __init__(self, root: str, spec: CodebookSpec, pool: WorkerPool) -> None:
        partitions, keys, items, files = spec.partitions, spec.keys, spec.items, spec.files
        tables = pool.map(lambda file: Vocabulary.of(read_table(file.uri(root))), files.values())
        loaded = dict(zip(files, tables, strict=True))
        made = pool.map(lambda n: KeyCodebook(loaded[n.step or ""], partitions), keys.values())
        self._keys = dict(zip(keys, made, strict=True))
        self._no_keys = KeyCodebook(NO_VOCABULARY, partitions)
        steps = {node.step or "" for node in items.values()}
        by_step = {step: Codebook(loaded[step], loaded[step].ids) for step in steps}
        self._items = {name: by_step[node.step or ""] for name, node in items.items()}
        self._nodes: list[tuple[Node, Codebook]] = [
            *((node, self._keys[column]) for column, node in keys.items()),
            *((node, self._items[name]) for name, node in items.items()),
        ]

    def of_keys(self, by: Sequence[str]) -> KeyCodebook:
        """The codebook of a key's columns. It is empty where there is none."""
        return self._keys.get(by[0], self._no_keys) if len(by) == 1 else self._no_keys

    def of_items(self, aggregate: KeyBy) -> Codebook | None:
        """The codebook of a history's items, if those travel as codes."""
        return self._items.get(aggregate.name) or None

    def learn(self, dictionaries: Mapping[str, Dictionary], steps: Collection[str]) -> None:
        """Use the ids that some steps have given to the tokens of some columns' dictionaries."""
        for node, codebook in self._nodes:
            if node.step in steps:
                dictionary = dictionaries[node.origin.column or ""]
                ids = dictionary.cached(node.cache_identity, lambda: None)
                codebook.learn(dictionary, values_of(ids))
