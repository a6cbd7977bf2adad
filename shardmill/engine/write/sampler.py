"""Drawing the audit's sample from the blocks of a write, while their raw values are at hand."""

import math
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine import sample
from shardmill.engine.batch import Batch, evaluate_tokens
from shardmill.engine.engine import Engine
from shardmill.engine.sample import EXAMPLE_ROWS, LabelTotals, Sample, before_encoding
from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of, values_of
from shardmill.kernels.compact import picked_strings
from shardmill.kernels.fingerprint import uniform_draws
from shardmill.plan.plan import Node, Plan
from shardmill.plan.readings import readings_of
from shardmill.tables.coded import Dictionary
from shardmill.tables.format import Features
from shardmill.tables.joined import JoinedShard
from shardmill.tables.rows import NUMBERS
from shardmill.tables.types import Kind
from shardmill.tables.values import as_numbers, as_text, is_numeric

# The rarer class of a label is drawn more often, until it is this share of the sample.
RARE_SHARE = 0.1
# Where every row is sampled, a block that `explode` or `negatives` has grown gives at most so many
# times its input rows, or else this many rows.
MOST_GROWTH, SMALL_BLOCK = 4, 2000
LAST_ITEMS, SHOWN_ITEMS, LONGEST_TOKEN = 16, 5, 80
# So many blocks before the end of a long shard, its dictionaries begin to be read.
BLOCKS_AHEAD, LONG_SHARD = 12, 6
_STRINGS = "strings"


class _Codes(NamedTuple):
    """Sampled tokens that are still codes. Their dictionary is on disk, so it is read only once."""

    codes: Array
    dictionary: Dictionary


class _Block(NamedTuple):
    """What one block gives."""

    rows: int
    columns: dict[str, Any]
    extremes: dict[str, tuple[float, float]]
    # By input's stem.
    totals: list[tuple[str, LabelTotals]]
    # By feature, the first rows as they are written.
    written: dict[str, list[Any]]


class Sampler:
    """The sample of one task's rows. Blocks come in any order, and on any thread."""

    def __init__(self, task: TaskContext) -> None:
        self._task, self._keeps_dictionaries = task, False
        self._lock = threading.Lock()
        self._shards: dict[str, int] = {}
        self._stems: dict[str, int] = {}
        self._blocks: dict[tuple[int, int], _Block] = {}
        # The sampled rows of each block that may have some of the examples.
        self._first: dict[tuple[int, int], int] = {}
        self._samples: list[Sample] = []
        self._sources: dict[str, tuple[Node, bool]] = {}

    def begin(self, plan: Plan, parts: Sequence[str], step: int) -> None:
        """Say how the next blocks are sampled: one row in `step`, of the splits in `parts`."""
        self._plan, self._parts, self._step = plan, list(parts), step
        if not step or self._sources:
            return
        outputs = (output for output in plan.outputs if not output.node.item.label)
        self._sources = {output.name: before_encoding(output.node) for output in outputs}
        self._counted = set(readings_of(plan, whole=True).counted)

    def add(self, shard: Shard, batch: Batch, features: Features) -> None:
        """Sample a block. The blocks of one shard all come before those of the next."""
        if not self._step or not len(batch.rows):
            return
        (stems, inputs), labels = _inputs_of(shard, batch), self._labels(batch)
        rows, weights = self._draw(stems[0], batch, labels)
        with self._lock:
            places = np.array([self._stems.setdefault(stem, len(self._stems)) for stem in stems])
            number = self._shards.setdefault(shard.name, len(self._shards))
            place = number, batch.rows.raw.block.first_row
            before = sum(count for other, count in self._first.items() if other < place)
            if is_first := bool(len(rows)) and before < EXAMPLE_ROWS:
                self._first[place] = len(rows)
        parts = np.zeros(len(rows)) if batch.splits is None else batch.splits[rows]
        columns: dict[str, Any] = {
            sample.WEIGHT: column_of(weights),
            sample.STEM: column_of(
                places.repeat(len(rows)) if inputs is None else places[inputs[rows]]
            ),
            sample.PART: column_of(parts.astype(np.int64)),
        }
        if labels is not None:
            columns[sample.LABEL] = column_of(labels[rows].astype(np.float64))
        if batch.times is not None:
            columns[sample.TIME] = column_of(batch.times[rows])
        extremes = {}
        for name, (node, _) in self._sources.items():
            columns[name], numbers = self._sampled(batch, node, rows)
            if numbers is not None:
                low, high = float(np.fmin.reduce(numbers)), float(np.fmax.reduce(numbers))
                if math.isfinite(low) and math.isfinite(high):
                    extremes[name] = low, high
        is_near_end = shard.blocks[-BLOCKS_AHEAD:][0].first_row == place[1]
        if is_near_end and len(shard.blocks) >= LONG_SHARD and not self._task.pool.memory:
            self._read_ahead(columns)
        written = _written(self._plan, features, rows[:EXAMPLE_ROWS]) if is_first else {}
        totals = _totals(stems, inputs, self._parts, batch, labels)
        self._blocks[place] = _Block(len(rows), columns, extremes, totals, written)

    def finish(self, engine: Engine, *, shares_dictionaries: bool) -> None:
        """Give the blocks' codes their tokens, before the block store lets go of those."""
        blocks = [block for _, block in sorted(self._blocks.items())]
        self._blocks = {}
        keeps = shares_dictionaries or self._keeps_dictionaries
        filled = [block for block in blocks if block.rows]

        def resolved(name: str) -> pa.Array | None:
            pieces = [block.columns.get(name) for block in filled]
            return self._resolved(engine, name, pieces, keeps)

        names = list(filled[0].columns) if filled else []
        found = zip(names, self._task.map(resolved, names), strict=True)
        columns = {name: column for name, column in found if column is not None}
        whole = Sample(parts=self._parts, stems=list(self._stems))
        whole.extremes = sample.merge_samples(Sample(extremes=b.extremes) for b in blocks).extremes
        for stem, totals in (pair for block in blocks for pair in block.totals):
            whole.totals[stem] = sample.add_totals([whole.totals.get(stem, {}), totals])
        if filled:
            whole.columns = columns
            whole.examples = self._examples(columns, filled[:EXAMPLE_ROWS])
        self._samples.append(whole)

    def result(self) -> Sample:
        """The sample of all blocks that have been finished."""
        return sample.merge_samples(self._samples)

    def _labels(self, batch: Batch) -> Array | None:
        recipe = self._plan.recipe
        return None if recipe.group else batch.labels.get(sample.label_name(recipe) or "")

    def _draw(self, stem: str, batch: Batch, labels: Array | None) -> tuple[Array, Array]:
        """The sampled rows of a block, and how many rows each stands for."""
        count, given = len(batch.rows), batch.rows.raw.block.rows
        wanted = given / self._step if self._step > 1 else max(MOST_GROWTH * given, SMALL_BLOCK)
        if (rate := wanted / count) >= 1:
            return np.arange(count), np.ones(count)
        seed = xxhash.xxh3_64_intdigest(ascii((stem, batch.rows.raw.block.first_row)).encode())
        rows = _drawn(count, rate, seed)
        weights = np.full(len(rows), 1 / rate)
        if labels is None or not sample.has_binary_label(self._plan.recipe):
            return rows, weights
        ones = int(np.count_nonzero(labels))
        rare, fewer = (1, ones) if 2 * ones <= count else (0, count - ones)
        if not 0 < fewer < RARE_SHARE * count:
            return rows, weights
        rare_rate = min(rate * RARE_SHARE * count / fewer, 1)
        of_rare = np.flatnonzero(labels == rare)[_drawn(fewer, rare_rate, seed + 1)]
        rows = np.sort(np.concatenate([rows[labels[rows] != rare], of_rare]))
        return rows, np.where(labels[rows] == rare, 1 / rare_rate, 1 / rate)

    def _read_ahead(self, columns: dict[str, Any]) -> None:
        """Begin to read the dictionaries, so that `finish` does not wait for the disk."""
        dictionaries = [each.dictionary for each in columns.values() if isinstance(each, _Codes)]

        def read() -> None:
            with suppress(OSError):  # `finish` meets it again
                for each in dictionaries:
                    each.cached(_STRINGS, each.strings)

        self._keeps_dictionaries = True
        threading.Thread(target=read, daemon=True).start()

    def _sampled(self, batch: Batch, node: Node, rows: Array) -> tuple[Any, Array | None]:
        """A node's values in some rows, in the cheapest form, and all its values if numbers."""
        if (coded := self._coded(batch, node, rows)) is not None:
            return coded, None
        is_number = node.type.kind is Kind.NUMBER and not node.type.shape
        if is_number and node.column and batch.rows.has_parsed(node.column, NUMBERS):
            numbers = batch.rows.parsed(node.column, NUMBERS)
            return numbers[rows], numbers
        column = batch.value(node)
        own = sampled_values(column, rows, are_ids=node.type.kind is Kind.ID)
        return own, values_of(column) if column.type == pa.float64() else None

    def _coded(self, batch: Batch, node: Node, rows: Array) -> _Codes | None:
        """The codes of the one column that a node is computed from, token by token."""
        name = node.token_column
        if not name or node.steps or not batch.rows.has_codes(name):
            return None
        codes, dictionary, _ = batch.rows.coded(name)
        if name in self._counted:
            return _Codes(codes[rows], dictionary)
        # This dictionary is the block's own, and would keep the whole block in memory.
        tokens = picked_strings(dictionary.strings(), codes.take(rows))
        return _Codes(np.arange(len(rows)), Dictionary(lambda: tokens))

    def _resolved(
        self, engine: Engine, name: str, pieces: list[Any], keeps: bool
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
                strings = own.cached(_STRINGS, own.strings) if keeps else own.strings()
                codes = np.concatenate([each.codes for each in pieces[start:stop]])
                column = _short(evaluate_tokens(engine, node, picked_strings(strings, codes)))
            elif isinstance(column, np.ndarray):
                while stop < len(pieces) and isinstance(pieces[stop], np.ndarray):
                    stop += 1
                column = column_of(np.concatenate(pieces[start:stop], dtype=np.float64))
            if are_numbers and column is not None and column.type == pa.large_string():
                column = column_of(as_numbers(as_text(column))[0])
            columns.append({name: column})
            start = stop
        is_whole = all(each[name] is not None for each in columns)
        return sample.concatenated(columns).get(name) if is_whole else None

    def _examples(
        self, columns: dict[str, pa.Array], blocks: Sequence[_Block]
    ) -> dict[str, list[tuple[str, str]]]:
        examples = {}
        for name in blocks[0].written:
            values = [v for block in blocks for v in block.written.get(name, ())][:EXAMPLE_ROWS]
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


def _drawn(count: int, rate: float, seed: int) -> Array:
    """Places below `count`, each drawn by that chance. Drawing the gaps costs nothing per row."""
    if rate >= 1:
        return np.arange(count)
    enough = math.ceil(count * rate + 8 * math.sqrt(count * rate) + 8)
    draws = uniform_draws(np.arange(enough), seed, "audit")
    places = np.cumsum(np.floor(np.log1p(-draws) / math.log1p(-rate)) + 1) - 1
    return np.asarray(places[places < count], np.int64)


def _inputs_of(shard: Shard, batch: Batch) -> tuple[list[str], Array | None]:
    """The stems of a block's inputs, and if there are several, each row's place among them."""
    if not isinstance(shard, JoinedShard):
        return [shard.name.rpartition("_")[0]], None
    stems = [part.name.rpartition("_")[0] for part in shard.parts]
    return stems, shard.ends.searchsorted(batch.rows.indices, "right")


def _totals(
    stems: Sequence[str], inputs: Array | None, parts: Sequence[str], batch: Batch, labels: Any
) -> list[tuple[str, LabelTotals]]:
    """The totals of each input's rows in each split."""
    if batch.splits is None and inputs is None:
        with np.errstate(over="ignore", invalid="ignore"):
            total = 0.0 if labels is None else float(labels.sum())
        return [(stems[0], {parts[0]: (len(batch.rows), total)})]
    cells: Any = 0 if batch.splits is None else batch.splits
    cells = cells if inputs is None else cells + inputs * len(parts)
    counts = np.bincount(cells)
    sums = np.zeros(len(counts)) if labels is None else np.bincount(cells, labels)
    return [
        (stems[at // len(parts)], {parts[at % len(parts)]: (int(counts[at]), float(sums[at]))})
        for at in np.flatnonzero(counts).tolist()
    ]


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
