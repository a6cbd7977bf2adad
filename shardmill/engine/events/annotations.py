"""What other rows say of each row, on its way back to that row's block.

A key's histories overlap, so where it pays, their items are stored once and each row gets a range.
"""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from shardmill.core.base import Model
from shardmill.core.manifest import StoredFile
from shardmill.core.table import Block, Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.aggregators import WORD_TYPES, Ranges, lists_of, scatter_column, take_lists
from shardmill.engine.batch import Batch
from shardmill.engine.day_shard import DayShard, shift_of
from shardmill.engine.engine import Engine
from shardmill.engine.event_names import ROW
from shardmill.engine.exchange import ByteRange, write_tables
from shardmill.engine.run_mode import RunMode
from shardmill.kernels.buffers import Array, allocate, column_of, list_column, unchunked, values_of
from shardmill.kernels.compact import narrow_floats
from shardmill.kernels.grouping import places_in, scattered
from shardmill.kernels.shared_lists import SharedLists, gather_lists, packed_ranges
from shardmill.recipe.model import Recipe
from shardmill.tables.rows import MAX_ITEMS, Rows

_SHARED_TYPES = pa.int32(), pa.int64(), pa.float64()


class SharedItems(NamedTuple):
    """Where in a file the items of a history lie, and how its ranges are packed."""

    offset: int
    size: int
    length_bits: int


class AnnotationFile(Model):
    """The annotations of some rows: each block's number, offset and size."""

    file: StoredFile
    blocks: list[tuple[int, int, int]]
    # By history, the items that its rows are ranges of. Any other has lists.
    shared: dict[str, SharedItems]


def save_annotations(
    task: TaskContext,
    name: str,
    rows: Array,
    results: Mapping[str, pa.Array | Ranges],
    block_starts: Sequence[int],
    order: Array,
    shared_bytes: float = 0,
) -> AnnotationFile:
    """Write the results of rows whose numbers ascend. The results are in an `order` of the rows.

    A history may have up to `shared_bytes` of shared items for each row.
    """
    columns, lists = {ROW: column_of(rows)}, dict[str, Ranges]()
    shared: dict[str, tuple[pa.Array, int]] = {}
    for key, result in results.items():
        if not isinstance(result, Ranges):
            columns[key] = scatter_column(_narrowed(result), order)
        elif _is_worth_sharing(result := result.flattened(), shared_bytes):
            ranges, bits = packed_ranges(result.starts, result.ends)
            columns[key], shared[key] = (
                scatter_column(column_of(ranges), order),
                (result.items, bits),
            )
        else:
            lists[key] = result.take(places_in(order))
    bounds = [*np.searchsorted(rows, np.array(block_starts, rows.dtype)).tolist(), len(rows)]
    blocks = np.flatnonzero(np.diff(bounds)).tolist()

    def tables() -> Iterator[pa.Table | pa.RecordBatch]:
        yield from (pa.Table.from_arrays([items], ["item"]) for items, _ in shared.values())
        whole = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
        for block in blocks:
            piece = whole[own := slice(bounds[block], bounds[block + 1])]
            # A block at a time, since the lists of a whole chunk may be many times its size.
            for key, (items, starts, ends) in lists.items():
                piece = piece.append_column(key, lists_of(items, starts[own], ends[own]))
            yield piece

    spans = iter(write_tables(task, name, tables()))
    return AnnotationFile(
        file=task.file(name),
        shared={key: SharedItems(*next(spans), bits) for key, (_, bits) in shared.items()},
        blocks=[(block, *next(spans)) for block in blocks],
    )


def _is_worth_sharing(lists: Ranges, shared_bytes: float) -> bool:
    items = lists.items
    return (
        items.type in _SHARED_TYPES
        and not items.null_count
        and items.nbytes <= shared_bytes * len(lists.starts)
        and len(items) <= (lists.ends - lists.starts).sum()
    )


def _narrowed(column: pa.Array) -> pa.Array:
    """Floats in half the bytes, if none changes. Counts seldom do."""
    if column.type != pa.float64():
        return column
    narrow = allocate(len(column), np.float32)
    return column_of(narrow) if narrow_floats(values_of(column), narrow) else column


class ItemCache:
    """The shared items that blocks have needed last, up to a size. Threads may share it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, self._bytes = max_bytes, 0
        self._items: OrderedDict[tuple[str, int], Array] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ItemCache, (self._max_bytes,)

    @property
    def cache_identity(self) -> object:
        return None

    def get(self, root: str, file: StoredFile, shared: SharedItems) -> Array:
        key = file.checksum, shared.offset
        with self._lock:
            if key not in self._items:
                table = ByteRange(file, shared.offset, shared.size).read(root)
                self._items[key] = items = values_of(unchunked(table[0]))
                self._bytes += items.nbytes
            self._items.move_to_end(key)
            items = self._items[key]
            while self._bytes > self._max_bytes:
                self._bytes -= self._items.popitem(last=False)[1].nbytes
            return items


class Piece(NamedTuple):
    """One file's annotations of one block's rows."""

    table: ByteRange
    shared: dict[str, SharedItems]


class Annotations(NamedTuple):
    """Some annotations' names, and for each block of a shard the rows that have them."""

    names: list[str]
    blocks: list[list[Piece]]
    items: ItemCache

    def of(self, root: str, block: int, numbers: Array) -> dict[str, pa.Array]:
        """The annotations of the rows with these numbers, which ascend."""
        if not (pieces := self.blocks[block]):
            return dict.fromkeys(self.names, pa.nulls(len(numbers), pa.int64()))
        tables = [piece.table.read(root) for piece in pieces]
        sent = np.concatenate([values_of(table[ROW].chunk(0)) for table in tables], dtype=np.int64)
        rows, found = _places_of(sent, numbers), {}
        for name in self.names:
            columns = [table[name].chunk(0) for table in tables]
            shared = [
                self._shared(root, piece, name, column)
                for piece, column in zip(pieces, columns, strict=True)
            ]
            if all(shared):
                offsets, items = gather_lists(list(filter(None, shared)), rows, len(numbers))
                found[name] = list_column(offsets, column_of(items))
            else:
                pairs = zip(columns, shared, strict=True)
                found[name] = _placed([_lists(s) if s else c for c, s in pairs], rows, len(numbers))
        return found

    def _shared(self, root: str, piece: Piece, name: str, column: pa.Array) -> SharedLists | None:
        if not (shared := piece.shared.get(name)):
            return None
        items = self.items.get(root, piece.table.file, shared)
        return SharedLists(items, values_of(column), shared.length_bits)


def _lists(shared: SharedLists) -> pa.Array:
    count = len(shared.ranges)
    offsets, items = gather_lists([shared], np.arange(count), count)
    return list_column(offsets, column_of(items))


def _placed(parts: list[pa.Array], rows: Array, count: int) -> pa.Array:
    """A column of `count` rows, with the parts' values in their `rows` and nulls in the others."""
    if pa.types.is_floating(parts[0].type):
        column = column_of(np.concatenate(list(map(values_of, parts)), dtype=np.float64))
    else:
        column = pa.concat_arrays(parts)
    if column.type in WORD_TYPES and np.count_nonzero(rows < count) == count:
        return column_of(scattered(values_of(column), rows, count))
    places = np.full(count + 1, -1)
    places[rows] = np.arange(len(rows))
    if (is_absent := places[:count] < 0).any():
        return column.take(pa.array(places[:count], mask=is_absent))
    return take_lists(column, places[:count])


def _places_of(sent: Array, numbers: Array) -> Array:
    """Where each row that was sent is among the rising `numbers`, or else how many those are."""
    if not len(numbers):
        return np.zeros(len(sent), np.int64)
    first, span = numbers[0], numbers[-1] - numbers[0] + 1
    if span > 8 * len(numbers):  # as it is where lists were exploded into rows
        places = np.searchsorted(numbers, sent)
        return np.where(numbers.take(places, mode="clip") == sent, places, len(numbers))
    # A row before the first wraps around, and so lands after the last too.
    steps = np.minimum((sent - first).view(np.uint64), np.uint64(span)).view(np.int64)
    if span == len(numbers):
        return np.asarray(steps)
    places = np.full(span + 1, len(numbers))
    places[numbers - first] = np.arange(len(numbers))
    return np.asarray(places.take(steps))


class AnnotatedShard(DayShard):
    """An input shard, with what the exchanges so far have found out about its rows."""

    model_config = Shard.model_config | {"arbitrary_types_allowed": True}

    annotations: tuple[Annotations, ...] = ()

    @property
    def cache_identity(self) -> object:
        return super().cache_identity, self.annotations

    def annotations_of(self, root: str, block: Block, numbers: Array) -> dict[str, pa.Array]:
        """The annotations of a block's rows that have these numbers. A row may have a null."""
        place = [each.first_row for each in self.blocks].index(block.first_row)
        found = (each.of(root, place, numbers) for each in self.annotations)
        return {name: column for own in found for name, column in own.items()}


def annotated(
    shards: Sequence[Shard],
    names: list[str],
    files: Sequence[AnnotationFile],
    items: ItemCache | None = None,
) -> list[Shard]:
    """The shards with more annotations. The files number the blocks of them all."""
    blocks: list[list[Piece]] = [[] for shard in shards for _ in shard.blocks]
    for file in files:
        for block, offset, size in file.blocks:
            blocks[block].append(Piece(ByteRange(file.file, offset, size), file.shared))
    result: list[Shard] = []
    remaining = iter(blocks)
    for shard in shards:
        own = Annotations(names, [next(remaining) for _ in shard.blocks], items or ItemCache(0))
        earlier = shard.annotations if isinstance(shard, AnnotatedShard) else ()
        fields: dict[str, Any] = dict(shard) | {"annotations": (*earlier, own)}
        result.append(AnnotatedShard.model_construct(**fields))
    return result


def block_starts(shards: Sequence[Shard], recipe: Recipe) -> list[int]:
    """The number of the first row that each block of the shards can have."""
    scale = MAX_ITEMS if recipe.explode else 1
    return [
        scale * (shard.rows_before + shift_of(shard) + block.first_row)
        for shard in shards
        for block in shard.blocks
    ]


def row_number_bound(shards: Sequence[Shard], recipe: Recipe) -> int:
    """A number above that of every row of the shards, and of every block's start."""
    ends = (s.rows_before + shift_of(s) + b.first_row + b.rows for s in shards for b in s.blocks)
    return (MAX_ITEMS if recipe.explode else 1) * (max(ends, default=0) + 1)


def positions_of(numbers: Array, shard: Shard, recipe: Recipe) -> Array:
    """Some rows' numbers as the exchange knows them: rising through all days, and never twice."""
    shift = shift_of(shard) * (MAX_ITEMS if recipe.explode else 1)
    return numbers + shift if shift else numbers


def batch_of(engine: Engine, shard: Shard, rows: Rows, mode: RunMode) -> Batch:
    """The batch of one block of a shard, with the shard's annotations if it has any."""
    if not isinstance(shard, DayShard):
        return Batch(engine, rows, mode)
    fitted, block = engine.fitted, rows.raw.block

    def annotate(numbers: Array) -> dict[str, pa.Array]:
        if not isinstance(shard, AnnotatedShard):
            return {}
        return shard.annotations_of(fitted.root, block, positions_of(numbers, shard, fitted.recipe))

    return Batch(engine.with_side_tables(shard.side_tables), rows, mode, annotate, shard)
