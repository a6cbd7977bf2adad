"""Drawing the audit's sample from the blocks of a write, while their raw values are at hand."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine import sample
from shardmill.engine.batch import Batch, Engine, evaluate_tokens
from shardmill.engine.sample import EXAMPLE_ROWS, LabelTotals, Sample, before_encoding
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.compact import picked_strings
from shardmill.plan.plan import Node, Plan
from shardmill.plan.readings import readings_of
from shardmill.tables.coded import Dictionary
from shardmill.tables.format import Features
from shardmill.tables.joined import JoinedShard
from shardmill.tables.types import Kind
from shardmill.tables.values import as_numbers, as_text, is_numeric

# The rarer class of a label is drawn more often, until it is this share of the sample.
RARE_SHARE = 0.1
# Where every row is sampled, a block that `explode` or `negatives` has grown gives at most so many
# times its input rows, or else this many rows.
MOST_GROWTH, SMALL_BLOCK = 4, 2000
LAST_ITEMS, SHOWN_ITEMS, LONGEST_TOKEN = 16, 5, 80
_ODD_FACTOR = np.uint32(0x9E3779B1)


class _Codes(NamedTuple):
    """Sampled tokens that are still codes. Their dictionary is on disk, so it is read only once."""

    codes: Array
    dictionary: Dictionary


class _Block(NamedTuple):
    """What one block gives."""

    stem: str
    rows: int
    columns: dict[str, Any]
    extremes: dict[str, tuple[float, float]]
    totals: LabelTotals
    # By feature, the first rows as they are written.
    written: dict[str, list[Any]]


class Sampler:
    """The sample of one task's rows. Blocks come in any order, and on any thread."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._shards: dict[str, int] = {}
        self._blocks: dict[tuple[int, int], _Block] = {}
        self._first: tuple[int, int] | None = None
        self._samples: list[Sample] = []
        self._sources: dict[str, tuple[Node, bool]] = {}

    def begin(self, plan: Plan, parts: Sequence[str], step: int) -> None:
        """Say how the next blocks are sampled: one row in `step`, of the splits in `parts`."""
        self._plan, self._parts, self._step = plan, list(parts), step
        if not step or self._sources:
            return
        self._sources = {output.name: before_encoding(output.node) for output in plan.outputs}
        self._counted = set(readings_of(plan, whole=True).counted)

    def add(self, shard: Shard, batch: Batch, features: Features) -> None:
        """Sample a block. The blocks of one shard all come before those of the next."""
        if not self._step or not len(batch.rows):
            return
        own = shard.parts[0] if isinstance(shard, JoinedShard) else shard
        stem, labels = own.name.rpartition("_")[0], self._labels(batch)
        rows, weights = self._draw(stem, batch, labels)
        with self._lock:
            number = self._shards.setdefault(shard.name, len(self._shards))
            place = number, batch.rows.raw.block.first_row
            if is_first := bool(len(rows)) and (self._first is None or place < self._first):
                self._first = place
        parts = np.zeros(len(rows)) if batch.splits is None else batch.splits[rows]
        columns: dict[str, Any] = {
            sample.WEIGHT: column_of(weights),
            sample.PART: column_of(parts.astype(np.int64)),
        }
        for name, values in ((sample.LABEL, labels), (sample.TIME, batch.times)):
            if values is not None:
                columns[name] = column_of(values[rows])
        extremes = {}
        for output in self._plan.outputs:
            if output.node.item.label:
                continue
            node = self._sources[output.name][0]
            if (coded := self._coded(batch, node, rows)) is not None:
                columns[output.name] = coded
                continue
            columns[output.name] = _taken(column := batch.value(node), node, rows)
            if column.type == pa.float64():
                low, high = (f.reduce(values_of(column)) for f in (np.fmin, np.fmax))
                if math.isfinite(low) and math.isfinite(high):
                    extremes[output.name] = float(low), float(high)
        written = _written(self._plan, features, rows[:EXAMPLE_ROWS]) if is_first else {}
        totals = _totals(self._parts, batch, labels)
        self._blocks[place] = _Block(stem, len(rows), columns, extremes, totals, written)

    def finish(self, task: TaskContext, engine: Engine, *, shares_dictionaries: bool) -> None:
        """Give the blocks' codes their tokens, before the block store lets go of those."""
        blocks = [block for _, block in sorted(self._blocks.items())]
        self._blocks = {}
        filled = [block for block in blocks if block.rows]

        def resolved(name: str) -> pa.Array | None:
            pieces = [block.columns.get(name) for block in filled]
            return self._resolved(engine, name, pieces, shares_dictionaries)

        names = list(filled[0].columns) if filled else []
        found = zip(names, task.map(resolved, names), strict=True)
        columns = {name: column for name, column in found if column is not None}
        whole = sample.merge_samples(
            Sample({}, self._parts, [each.stem], {}, each.extremes, {each.stem: each.totals})
            for each in blocks
        )
        if filled:
            places = {stem: at for at, stem in enumerate(whole.stems)}
            stems = np.repeat([places[each.stem] for each in filled], [b.rows for b in filled])
            whole.columns = columns | {sample.STEM: column_of(stems)}
            whole.examples = self._examples(columns, filled[0].written)
        self._samples.append(whole)

    def result(self) -> Sample:
        """The sample of all blocks that have been finished."""
        return sample.merge_samples(self._samples)

    def _labels(self, batch: Batch) -> Array | None:
        recipe = self._plan.recipe
        labels = None if recipe.group else batch.labels.get(sample.label_name(recipe) or "")
        return None if labels is None else labels.astype(np.float64, copy=False)

    def _draw(self, stem: str, batch: Batch, labels: Array | None) -> tuple[Array, Array]:
        """The sampled rows of a block, and how many rows each stands for."""
        count, given = len(batch.rows), batch.rows.raw.block.rows
        wanted = given / self._step if self._step > 1 else max(MOST_GROWTH * given, SMALL_BLOCK)
        if (rate := wanted / count) >= 1:
            return np.arange(count), np.ones(count)
        draws = _draws(batch.rows.row_numbers, xxhash.xxh32_intdigest(ascii(stem).encode()))
        rare_rate, rare = rate, 1
        if labels is not None and sample.has_binary_label(self._plan.recipe):
            ones = int(np.count_nonzero(labels))
            rare, fewer = (1, ones) if 2 * ones <= count else (0, count - ones)
            rare_rate = min(rate * max(RARE_SHARE * count / max(fewer, 1), 1), 1)
        rows = np.flatnonzero(draws <= np.uint32(rare_rate * (2**32 - 1)))
        rates = np.full(len(rows), rate)
        if labels is not None:
            rates[labels[rows] == rare] = rare_rate
        is_drawn = draws[rows] <= rates * 2**32
        return rows[is_drawn], 1 / rates[is_drawn]

    def _coded(self, batch: Batch, node: Node, rows: Array) -> _Codes | None:
        """The codes of the one column that a node is computed from, token by token."""
        name = node.token_column
        if not name or node.steps or not batch.rows.has_codes(name):
            return None
        codes, dictionary, _ = batch.rows.coded(name)
        if name in self._counted:
            return _Codes(codes.take(rows), dictionary)
        # This dictionary is the block's own, and would keep the whole block in memory.
        tokens = picked_strings(dictionary.strings(), codes.take(rows))
        return _Codes(np.arange(len(rows)), Dictionary(lambda: tokens))

    def _resolved(
        self, engine: Engine, name: str, pieces: list[Any], is_shared: bool
    ) -> pa.Array | None:
        """One column from each block's piece of it. None if they differ in type."""
        node, are_numbers = self._sources.get(name, (None, False))
        columns, start = [], 0
        while start < len(pieces):
            column, stop = pieces[start], start + 1
            if node and isinstance(column, _Codes):
                own = column.dictionary
                while stop < len(pieces) and getattr(pieces[stop], "dictionary", None) is own:
                    stop += 1
                strings = own.cached("strings", own.strings) if is_shared else own.strings()
                codes = np.concatenate([each.codes for each in pieces[start:stop]])
                column = _short(evaluate_tokens(engine, node, picked_strings(strings, codes)))
            if are_numbers and column is not None and column.type == pa.large_string():
                column = column_of(as_numbers(as_text(column))[0])
            columns.append({name: column})
            start = stop
        is_whole = all(each[name] is not None for each in columns)
        return sample.concatenated(columns).get(name) if is_whole else None

    def _examples(
        self, columns: dict[str, pa.Array], written: dict[str, list[Any]]
    ) -> dict[str, list[tuple[str, str]]]:
        examples = {}
        for name, values in written.items():
            column = columns.get(name)
            is_summary = name in self._sources and sample.is_summarized(self._sources[name][0])
            raw = values if column is None or is_summary else column[: len(values)].to_pylist()
            examples[name] = list(zip(map(cell_text, raw), map(cell_text, values), strict=True))
        return examples


def cell_text(value: Any) -> str:
    """A value as short text, which is empty if it is missing."""
    if isinstance(value, list):
        more = ["…"] if len(value) > SHOWN_ITEMS else []
        return f"[{', '.join([*map(cell_text, value[:SHOWN_ITEMS]), *more])}]"
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < 1e15
        return "" if math.isnan(value) else format(value, ".0f" if is_whole else ".7g")
    text = "" if value is None else str(value)
    return text if len(text) <= LONGEST_TOKEN // 2 else f"{text[: LONGEST_TOKEN // 2 - 1]}…"


def _draws(row_numbers: Array, salt: int) -> Array:
    """A 32-bit hash of each row's number. It runs on every row, so it is kept short."""
    words = row_numbers.astype(np.uint32)
    words += np.uint32(salt)
    for _ in range(2):
        words *= _ODD_FACTOR
        words ^= words >> np.uint32(15)
    words *= _ODD_FACTOR
    return words


def _totals(parts: Sequence[str], batch: Batch, labels: Array | None) -> LabelTotals:
    labels = np.zeros(len(batch.rows)) if labels is None else labels
    with np.errstate(over="ignore", invalid="ignore"):
        if batch.splits is None:
            return {parts[0]: (len(labels), float(labels.sum()))}
        counts, sums = np.bincount(batch.splits), np.bincount(batch.splits, labels)
    return {
        parts[at]: (int(counts[at]), float(sums[at])) for at in range(len(counts)) if counts[at]
    }


def _written(plan: Plan, features: Features, rows: Array) -> dict[str, list[Any]]:
    """Some rows' values by label and feature, with packs taken apart."""
    found, seen = {}, Counter[str]()
    if (label := sample.label_name(plan.recipe) or "") in features and not plan.recipe.group:
        found[label] = features[label][0]
    for output in plan.outputs:
        if (name := output.feature.pack or output.name) in features:
            found[output.name] = features[name][seen[name]]
            seen[name] += 1
    return {name: [column[row].as_py() for row in rows.tolist()] for name, column in found.items()}


def _taken(column: pa.Array, node: Node, rows: Array) -> pa.Array:
    return sampled_values(column, rows, are_ids=node.type.kind is Kind.ID)


def sampled_values(column: pa.Array, rows: Array, *, are_ids: bool) -> pa.Array:
    """Some rows of a column as a sample holds them.

    A list of text keeps its last items. One of ids is its length, and one of numbers their mean.
    """
    if not buffers.is_list(column):
        column = buffers.take(column, rows)
        if column.type in (pa.float64(), pa.int64()):
            return column
        return column_of(as_numbers(column)[0]) if is_numeric(column) else _short(column)
    offsets, items = buffers.items_of(column)
    lengths = offsets[rows + 1] - offsets[rows]
    if are_ids:
        return column_of(np.where(lengths > 0, lengths, np.nan))
    lengths = np.minimum(lengths, LAST_ITEMS)
    ends = np.cumsum(lengths)
    places = np.arange(lengths.sum()) + np.repeat(offsets[rows + 1] - ends, lengths)
    items = buffers.take(items, places)
    if not is_numeric(items):
        return buffers.list_column(np.r_[0, ends], _short(items))
    numbers, owners = as_numbers(items)[0], np.repeat(np.arange(len(rows)), lengths)
    is_known = np.isfinite(numbers)
    sums, counts = (
        np.bincount(owners[is_known], each, len(rows)) for each in (numbers[is_known], None)
    )
    return column_of(np.where(counts > 0, sums / np.maximum(counts, 1), np.nan))


def _short(column: pa.Array) -> pa.Array:
    """Text that shares no memory. A long token ends in its hash, so that it stays distinct."""
    if column.type != pa.large_string() or column.null_count:
        column = as_text(column).cast(pa.large_string())
    offsets, data = buffers.strings_of(column)
    if np.diff(offsets).max(initial=0) <= LONGEST_TOKEN:
        return column
    tokens = [data[start:end].tobytes() for start, end in pairwise(offsets)]
    for at, token in enumerate(tokens):
        if len(token) > LONGEST_TOKEN:
            head = token[:LONGEST_TOKEN].decode(errors="ignore")
            tokens[at] = f"{head}…{xxhash.xxh3_64_hexdigest(token)}".encode()
    ends = np.cumsum([0, *map(len, tokens)])
    return buffers.string_column(ends, np.frombuffer(b"".join(tokens), np.uint8))
