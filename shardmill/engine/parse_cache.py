"""The parse cache: what a fit has parsed, kept so that the write need not parse it again.

A block is cached as its numbers and, in place of tokens, their codes: their rows in the shard's
own counts. The merge says which id each code has. The parse cache only saves time, so no cache key
depends on it: without one, the shard is read again and gives the same bytes.
"""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import xxhash

from shardmill.core.identity import digest
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.batch import Batch, Engine, RunMode
from shardmill.engine.exchange import ByteRange
from shardmill.engine.state import Fitted
from shardmill.kernels.buffers import Array, allocate, column_of, list_column, values_of
from shardmill.kernels.compact import look_up_codes, narrow_floats
from shardmill.plan.plan import Node, Plan, Step
from shardmill.recipe.model import looks_across_rows
from shardmill.recipe.op import Kind
from shardmill.recipe.vocabulary import VocabularyOp
from shardmill.storage import in_memory, store
from shardmill.storage.direct_io import ALIGNMENT, read_direct
from shardmill.tables.format import RawRows
from shardmill.tables.rows import Reject, Rows
from shardmill.tables.values import PLAIN, each_item

Result = TypeVar("Result")
PARSE_CACHE = "rows.parsed"
_LABELS, _INDICES = "labels", "indices"


class CachedBlock(NamedTuple):
    """Where one block lies in its parse cache."""

    offset: int
    size: int
    checksum: int


class Packed(NamedTuple):
    """One block, and unless it stays in memory, the two messages of its Arrow stream."""

    block: pa.RecordBatch
    messages: tuple[pa.Buffer, ...] = ()
    checksum: int = 0


@contextmanager
def appending(task: TaskContext) -> Iterator[Callable[[Packed], CachedBlock]]:
    """A new parse cache, as the function that adds a block at its end."""
    if in_memory.holds(task.root):
        blocks: list[pa.RecordBatch] = []
        task.hold(PARSE_CACHE, "work", blocks, 0)

        def keep(packed: Packed) -> CachedBlock:
            blocks.append(packed.block)
            return CachedBlock(len(blocks) - 1, 0, 0)

        yield keep
        return
    with task.scratch(PARSE_CACHE) as file:
        yield lambda packed: CachedBlock(
            file.tell(), sum(map(file.write, packed.messages)), packed.checksum
        )


@dataclass(frozen=True)
class ParseCache:
    """One input shard's parse cache, whose file may be gone."""

    uri: str
    blocks: Sequence[CachedBlock]
    # By step, the id of each of this shard's codes.
    ids: Mapping[str, ByteRange]
    # In a cache key, the same as having none.
    cache_identity = None

    def serves(self, plan: Plan) -> bool:
        """Whether this gives every feature. A vocabulary built in partitions has no `ids`."""
        has_ids = all(step.name in self.ids for step in plan.steps.values() if is_coded(step))
        return has_ids and can_cache_parsing(plan) and store.exists(self.uri)


def is_coded(step: Step) -> bool:
    """Whether a step's tokens are cached as codes."""
    return isinstance(step.op, VocabularyOp) and step.level == 1


def can_cache_parsing(plan: Plan) -> bool:
    """Whether numbers and codes give every feature.

    A split's other rows would have no codes, and columns that share a state are read in turns.
    Times are not cached.
    """

    @cache
    def is_covered(node: Node) -> bool:
        if node.column:
            return node.type.kind is Kind.NUMBER
        coded = node.step is not None and is_coded(plan.steps[node.step])
        return coded or all(map(is_covered, node.inputs))

    if plan.recipe.explode or plan.recipe.time or looks_across_rows(plan.recipe):
        return False
    if plan.recipe.split or any(len(step.nodes) > 1 for step in plan.steps.values()):
        return False
    return all(is_covered(output.node) for output in plan.outputs)


class Packer:
    """One batch on its way into the parse cache."""

    def __init__(self, batch: Batch, plan: Plan) -> None:
        self._batch = batch
        self._sources = [node for node in plan.checks if node.column]
        self._columns: dict[str, pa.Array] = {}
        self._missing: dict[str, int] = {}

    def add_codes(self, step: Step, codes: Array, offsets: Array | None) -> None:
        """Take a step's codes, with their offsets if they form lists."""
        flat = column_of(codes)
        self._columns[step.statistic_key] = flat if offsets is None else list_column(offsets, flat)
        # Now, while the column is in the CPU's cache.
        self._count_missing(step.nodes[0].missing_source)

    def packed(self, task: TaskContext) -> Packed:
        """The block, once every step's codes are in."""
        batch, columns = self._batch, self._columns
        for node in self._sources:
            if node.type.kind is Kind.NUMBER:
                columns[node.cache_identity] = each_item(batch.value(node), _narrowed)
            self._count_missing(node)
        for name, labels in batch.labels.items():
            columns[_LABELS + name] = _narrowed(column_of(labels))
        if len(batch.rows) < batch.rows.raw.block.rows:
            columns[_INDICES] = column_of(batch.rows.indices.astype(np.int32))
        facts = {"missing": self._missing, "dropped": batch.dropped, "rejects": batch.rejects}
        metadata = {"facts": json.dumps(facts | {"matches": batch.matches})}
        block = pa.RecordBatch.from_arrays([*columns.values()], [*columns], metadata=metadata)
        if in_memory.holds(task.root):
            return Packed(block)
        messages, checksum = (block.schema.serialize(), block.serialize()), xxhash.xxh3_64()
        for message in messages:
            checksum.update(message)
        return Packed(block, messages, checksum.intdigest())

    def _count_missing(self, node: Node) -> None:
        if node.cache_identity not in self._missing:
            self._missing[node.cache_identity] = self._batch.missing(node)


def replay(
    task: TaskContext,
    shard: Shard,
    cache: ParseCache,
    fitted: Fitted,
    mode: RunMode,
    function: Callable[[Batch], Result],
) -> Iterator[Result]:
    """Apply a function to each block of a cached shard, on every core. Results come in order."""
    others = [name for name in fitted.steps if name not in cache.ids]
    # In memory there is one shard, so no other task could share the engine.
    key = cache.uri if in_memory.holds(cache.uri) else digest([fitted, others])
    engine = task.pool.shared(key, lambda: Engine(fitted, task.pool, others))
    tables = task.map(lambda each: each.read(task.root)["id"], cache.ids.values())
    ids = dict(zip(cache.ids, (values_of(each.combine_chunks()) for each in tables), strict=True))

    def apply(pair: tuple[Block, pa.RecordBatch]) -> Result:
        block, parsed = pair
        rows = Rows(shard.file.shown, RawRows(block, {}), PLAIN, shard.rows_before)
        return function(_Replayed(engine, rows, mode, parsed, ids))

    # Threads of their own wait for the disk, so that the cores do not.
    with closing(WorkerPool(1 if in_memory.holds(cache.uri) else 2)) as readers:
        parsed = readers.map(partial(_read, cache.uri), cache.blocks)
        for result in task.map(apply, zip(shard.blocks, parsed, strict=True)):
            yield result
            task.advance(1 / len(shard.blocks))


class _Replayed(Batch):
    """A batch as the fit left it."""

    def __init__(
        self,
        engine: Engine,
        rows: Rows,
        mode: RunMode,
        block: pa.RecordBatch,
        ids: Mapping[str, Array],
    ) -> None:
        self._columns = dict(zip(block.schema.names, block.columns, strict=True))
        self._facts: dict[str, Any] = json.loads(block.schema.metadata[b"facts"])
        self._ids = ids
        super().__init__(engine, rows, mode)

    def value(self, node: Node) -> pa.Array:
        if node.column:
            return each_item(self._columns[node.cache_identity], _widened)
        if node.step is None or node.step not in self._ids:
            return super().value(node)
        table, step = self._ids[node.step], self._engine.fitted.plan.steps[node.step]

        def look_up(codes: pa.Array) -> pa.Array:
            ids = np.empty(len(codes), np.int64)
            look_up_codes(table, values_of(codes), ids)
            return column_of(ids)

        return each_item(self._columns[step.statistic_key], look_up)

    def missing(self, node: Node) -> int:
        counted = self._facts["missing"].get(node.cache_identity)
        return super().missing(node) if counted is None else int(counted)

    def _admit(self) -> list[Reject]:
        if _INDICES in self._columns:
            self.rows.indices = values_of(self._columns[_INDICES]).astype(np.int64)
        for name, column in self._columns.items():
            if name.startswith(_LABELS):
                self.labels[name.removeprefix(_LABELS)] = values_of(_widened(column))
        self.matches = self._facts["matches"]
        self.dropped = Counter(self._facts["dropped"])
        return [Reject(*reject) for reject in self._facts["rejects"]]


def _read(uri: str, block: CachedBlock) -> pa.RecordBatch:
    if in_memory.holds(uri):
        return in_memory.get(uri)[block.offset]
    space = allocate(block.size + 3 * ALIGNMENT, np.uint8)
    content = pa.py_buffer(read_direct(uri, block.offset, block.size, space))
    if xxhash.xxh3_64_intdigest(content) != block.checksum:
        store.remove(uri)
        raise OSError(f"{uri} is damaged. The next attempt reads the input instead.")
    return pa.ipc.open_stream(content).read_next_batch()


def _narrowed(column: pa.Array) -> pa.Array:
    narrow = np.empty(len(column), np.float32)
    return column_of(narrow) if narrow_floats(values_of(column), narrow) else column


def _widened(column: pa.Array) -> pa.Array:
    return column_of(values_of(column).astype(np.float64, copy=False))
