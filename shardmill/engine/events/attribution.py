"""Labels from a second log: which row each of its events, such as an order, is credited to.

Orders and rows meet by key in the partitions of an exchange. Few rows have the key of any order, so
a Bloom filter keeps most of them from being sent at all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.identity import digest
from shardmill.core.manifest import StoredFile, TaskResult
from shardmill.core.table import Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine import exchange
from shardmill.engine.batch import Batch
from shardmill.engine.clock import LATEST
from shardmill.engine.day_shard import stem_of
from shardmill.engine.engine import Engine
from shardmill.engine.event_names import KEY, ROW, TIME, credited
from shardmill.engine.events.aggregating import CHUNK_ROWS, in_chunks
from shardmill.engine.events.annotations import (
    AnnotationFile,
    batch_of,
    positions_of,
    save_annotations,
)
from shardmill.engine.exchange import Partition, Scattered
from shardmill.engine.passes import Pass
from shardmill.engine.run_mode import RunMode
from shardmill.engine.side_table import key_of
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, column_of, text_of, unchunked, values_of
from shardmill.kernels.fingerprint import fingerprints
from shardmill.kernels.grouping import by_key_and_time
from shardmill.kernels.key_filter import add_keys, may_hold, mix_in
from shardmill.kernels.missing import is_present_in
from shardmill.kernels.ranges import expand_ranges
from shardmill.kernels.timelines import DIGIT, DIGIT_POWERS, digits_of
from shardmill.kernels.token_table import TokenTable
from shardmill.recipe.durations import SECOND, nanoseconds_in
from shardmill.recipe.row_rules import Label, for_each_row
from shardmill.tables.rows import Rows

PARTITION_ORDERS = 250_000
# With two bytes for each order, about one row in a hundred is sent in vain.
FILTER_BYTES_PER_ORDER, MOST_FILTER_BYTES = 2, 128 << 20
FILTER = "keys.bloom"
DELAY_BINS = 28
_HASH, _DAY = "hash", "day"


@dataclass(frozen=True)
class CreditSpec:
    """Some labels that have one log and the same keys."""

    fitted: Fitted
    mode: RunMode
    labels: Sequence[Label]
    partitions: int

    @property
    def cache_identity(self) -> object:
        return *self.fitted.reading_identity, self.mode, self.partitions, self.labels


class Credits(Model):
    """What became of some orders under one label."""

    unmatched: int = 0
    # The others, by their delay, in equal steps up to `within`.
    delays: tuple[int, ...] = (0,) * DELAY_BINS

    def merge(self, later: Self) -> "Credits":
        delays = tuple(a + b for a, b in zip(self.delays, later.delays, strict=True))
        return Credits(unmatched=self.unmatched + later.unmatched, delays=delays)


class SendResult(TaskResult):
    """Where some shards' orders or rows went."""

    scattered: Scattered


class CreditResult(TaskResult):
    """One partition's annotations by label, and its orders' credits by their day and label."""

    annotations: dict[str, AnnotationFile]
    credits: dict[str, dict[str, Credits]]


def send_orders(task: TaskContext, shards: Sequence[Shard], spec: CreditSpec) -> SendResult:
    """Scatter a second log's events by key."""
    fitted = spec.fitted.of_log(spec.labels[0].log)

    def columns(shard: Shard, batch: Batch, hashes: Array) -> dict[str, pa.Array]:
        summed = (label.output_name for label in spec.labels if label.column)
        values = {
            credited(name): batch.value(fitted.plan.node_of(name).inputs[0]) for name in summed
        }
        day = pa.DictionaryArray.from_arrays(np.zeros(len(hashes), np.int32), [stem_of(shard)])
        return {_HASH: column_of(hashes), _DAY: day, **values}

    return _send(task, shards, replace(spec, fitted=fitted), None, columns)


def make_filter(task: TaskContext, partitions: Sequence[Partition]) -> TaskResult:
    """Write the Bloom filter of the orders' keys."""
    size = min(FILTER_BYTES_PER_ORDER * sum(each.rows for each in partitions), MOST_FILTER_BYTES)
    words = np.zeros(size // 8 + 1, np.uint64)
    for each in (piece for partition in partitions for piece in partition.ranges):
        add_keys(words, values_of(unchunked(each.read(task.root)[_HASH])))
    task.write(FILTER, "work", words.tobytes())
    return TaskResult()


def send_rows(
    task: TaskContext, shards: Sequence[Shard], spec: CreditSpec, keys: StoredFile
) -> SendResult:
    """Scatter the main log's rows that may have the key of an order."""

    def columns(shard: Shard, batch: Batch, hashes: Array) -> dict[str, pa.Array]:
        return {ROW: column_of(positions_of(batch.rows.row_numbers, shard, spec.fitted.recipe))}

    words = task.pool.shared(keys.checksum, lambda: np.frombuffer(task.read(keys), np.uint64))
    return _send(task, shards, spec, words, columns)


def _send(
    task: TaskContext,
    shards: Sequence[Shard],
    spec: CreditSpec,
    words: Array | None,
    columns: Callable[[Shard, Batch, Array], dict[str, pa.Array]],
) -> SendResult:
    engine = task.pool.shared(digest(spec), lambda: Engine(spec.fitted, task.pool, []))
    on, mode = spec.labels[0].columns, replace(spec.mode, events=True)

    def part(shard: Shard, rows: Rows) -> tuple[pa.Table, Array]:
        batch = batch_of(engine, shard, rows, mode)
        hashes = np.zeros(len(rows), np.uint64)
        for name in on:
            mix_in(hashes, for_each_row(rows, name, "hash", lambda t: fingerprints(text_of(t))))
        if words is not None:
            batch.keep(is_sent := may_hold(words, hashes))
            hashes = hashes[is_sent]
        assert batch.times is not None
        keys = key_of(rows, on, whole_only=True).cast(pa.string())
        table = pa.table({KEY: keys, TIME: column_of(batch.times), **columns(shard, batch, hashes)})
        return table, hashes % np.uint64(spec.partitions)

    def parts() -> Iterator[tuple[pa.Table, Array]]:
        with Pass(task, shards, spec.fitted.plan, mode) as rows_pass:
            for shard in shards:
                yield from (
                    each for each in rows_pass.map(shard, partial(part, shard)) if len(each[0])
                )

    return SendResult(scattered=exchange.scatter(task, "events", spec.partitions, parts()))


class _Claims(NamedTuple):
    """Some rows, each with the range of the sorted orders that could be credited to it."""

    rows: Array
    times: Array
    starts: Array
    ends: Array

    @classmethod
    def of(cls, parts: Sequence["_Claims"]) -> "_Claims":
        nothing = np.zeros(0, np.int64)
        return cls(*(np.concatenate([nothing, *(part[at] for part in parts)]) for at in range(4)))

    def take(self, places: Array) -> "_Claims":
        return _Claims(*(each[places] for each in self))

    def best(self, credit: str) -> "_Claims":
        """The rows that may still win an order, whatever other rows there are."""
        if credit == "all":
            return self
        slots = self.starts if credit == "last" else self.ends
        order = np.lexsort((self.rows, self.times, slots))
        is_edge = np.diff(slots[order], prepend=-1, append=-1) != 0
        return self.take(order[is_edge[1:] if credit == "last" else is_edge[:-1]])

    def won(self, credit: str) -> "_Claims":
        """Of all the rows of a partition, those that win orders, with the range of those."""
        best = self.best(credit)
        if credit == "last":  # a later row takes over from its first order on
            return best._replace(ends=np.minimum(best.ends, np.r_[best.starts[1:], best.ends[-1:]]))
        if credit == "first":
            return best._replace(
                starts=np.maximum(best.starts, np.r_[best.starts[:1], best.ends[:-1]])
            )
        return best


class _Orders:
    """A partition's orders, sorted by key and time."""

    def __init__(self, table: pa.Table) -> None:
        self._keys = TokenTable()
        codes = self._keys.add(text_of(unchunked(table[KEY])))
        order = by_key_and_time(codes, values_of(unchunked(table[TIME])))
        self.table = table.take(column_of(order))
        self.times = values_of(unchunked(self.table[TIME]))
        self._distinct = np.unique(self.times)
        # Each order's key and the rank of its time, as one number that ascends.
        self._sorted = codes[order] << 32 | self._distinct.searchsorted(self.times)

    def claims(self, rows: pa.Table, within: int) -> _Claims:
        """Those of some rows that have an order in the time after them."""
        keys = unchunked(rows[KEY])
        codes = self._keys.find(text_of(keys))
        known = np.flatnonzero((codes >= 0) & is_present_in(keys))
        codes, times = codes[known] << 32, values_of(unchunked(rows[TIME]))[known]
        until = np.minimum(times, LATEST - within) + within
        starts = self._sorted.searchsorted(codes | self._distinct.searchsorted(times))
        ends = self._sorted.searchsorted(codes | self._distinct.searchsorted(until, "right"))
        numbers = values_of(unchunked(rows[ROW]))[known]
        return _Claims(numbers, times, starts, ends).take(np.flatnonzero(starts < ends))

    def values(self, label: Label, won: _Claims) -> Array:
        """The label of each row that has won some orders."""
        if label.take == "delay":
            return np.asarray((self.times[won.starts] - won.times) / SECOND)
        if label.take != "sum":
            return np.ones(len(won.rows))
        amounts = np.nan_to_num(values_of(unchunked(self.table[credited(label.output_name)])))
        totals = np.zeros(len(won.rows))
        for power, digits in reversed([*zip(DIGIT_POWERS, digits_of(amounts), strict=True)]):
            running = np.r_[0, np.cumsum(digits, dtype=np.int64)]
            totals += (running[won.ends] - running[won.starts]) * float(DIGIT) ** power
        return totals

    def credits(self, won: _Claims, within: int) -> dict[str, Credits]:
        """By day, what became of the orders, each of which one row at most has won."""
        lengths = won.ends - won.starts
        places = expand_ranges(won.starts, lengths)
        bins = np.full(len(self.times), DELAY_BINS)
        delays = self.times[places] - won.times.repeat(lengths)
        bins[places] = np.minimum(delays / within * DELAY_BINS, DELAY_BINS - 1)
        days = unchunked(self.table[_DAY])
        cells = days.indices.to_numpy() * (DELAY_BINS + 1) + bins
        counts = np.bincount(cells, minlength=len(days.dictionary) * (DELAY_BINS + 1))
        return {
            stem: Credits(unmatched=own[-1], delays=own[:-1])
            for stem, own in zip(
                days.dictionary.to_pylist(),
                counts.reshape(-1, DELAY_BINS + 1).tolist(),
                strict=True,
            )
        }


def credit_partition(
    task: TaskContext,
    labels: Sequence[Label],
    sent: Partition,
    rows: Partition,
    block_starts: Sequence[int],
) -> CreditResult:
    """Credit the orders that were sent to a partition. Its rows go by, and need not fit memory."""
    orders = _Orders(exchange.joined(each.read(task.root) for each in sent.ranges))
    found: dict[Label, list[_Claims]] = {label: [] for label in labels}
    for table in in_chunks((each.read(task.root) for each in rows.ranges), CHUNK_ROWS):
        task.pool.check()
        for label, own in found.items():
            own.append(
                orders.claims(table, nanoseconds_in(label.within)).best(label.credit or "last")
            )
    annotations, credits = {}, dict[str, dict[str, Credits]]()
    for at, (label, own) in enumerate(found.items()):
        claims, name = _Claims.of(own), label.output_name
        won = claims.won(label.credit or "last")
        # Where an order counts for several rows, its delay is that from the last.
        winners = claims.won("last") if label.credit == "all" else won
        for stem, each in orders.credits(winners, nanoseconds_in(label.within)).items():
            credits.setdefault(stem, {})[name] = each
        won = won.take(np.argsort(won.rows))
        results = {credited(name): column_of(orders.values(label, won))}
        order = np.arange(len(won.rows))
        annotations[name] = save_annotations(
            task, f"label-{at}", won.rows, results, block_starts, order
        )
    return CreditResult(annotations=annotations, credits=credits)
