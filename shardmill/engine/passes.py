"""One pass over a task's rows. The first one parses them, and the others read the block store."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from copy import copy
from functools import cache, partial
from typing import Any, Self, TypeVar

import pyarrow as pa

from shardmill.core.finishing import FinishesOnExit
from shardmill.core.gates import Gates, Turn
from shardmill.core.identity import digest
from shardmill.core.pool import WorkerPool
from shardmill.core.table import Block, Shard
from shardmill.core.task_context import TaskContext
from shardmill.engine.blocks.parsed import ParsedBlock, ParsedRows
from shardmill.engine.blocks.parsing import Parser, finished
from shardmill.engine.blocks.store import Part, Parts
from shardmill.engine.run_mode import RunMode
from shardmill.kernels import buffers
from shardmill.kernels.token_table import TokenTable
from shardmill.plan.plan import Plan
from shardmill.plan.readings import readings_of
from shardmill.tables import scanning
from shardmill.tables.coded import Dictionary
from shardmill.tables.format import RawRows
from shardmill.tables.row_copies import is_copy, require_unchanged_input
from shardmill.tables.rows import Rows

Result = TypeVar("Result")
# About what a parsed value takes, with its share of a dictionary.
VALUE_BYTES = 5
_MISSING = "missing"


class Pass(FinishesOnExit):
    """One pass over the input shards of a task. Call `map` for each of them, in order.

    A pass that `keeps` what it parses must run within `with`. `gates` is how many times each block
    waits for the one before it. `spare` has token tables that an earlier task has cleared.
    """

    def __init__(
        self,
        task: TaskContext,
        shards: Sequence[Shard],
        plan: Plan,
        mode: RunMode,
        *,
        keeps: bool = True,
        gates: int = 0,
        spare: list[dict[str, TokenTable]] | None = None,
    ) -> None:
        self._task, self._plan, self._store = task, plan, mode.store
        self._readings = readings = readings_of(plan, whole=mode.samples)
        self._spare = [] if spare is None else spare
        self._stack = ExitStack()
        # Annotations change from pass to pass, and the rows do not.
        places = [(shard.name, shard.file.uri, shard.blocks[0].first_row) for shard in shards]
        # The name of these shards' file in the block store.
        self.name = digest([places, readings, plan.schema, plan.recipe.input, mode.filters])
        self._stored = self._store.open(self.name) if self._store else None
        # Those of the counted columns. In a first pass, they are there once it has ended.
        self.dictionaries = _dictionaries(self._stored, readings.counted) if self._stored else {}
        self._size = VALUE_BYTES * len(readings.columns) * sum(shard.rows for shard in shards)
        self._parser = None
        # A parsed block has no room for the places of a copy's rows.
        keeps = keeps and not any(map(is_copy, shards))
        if self._store and keeps and not self._stored and self._store.has_room(self._size):
            self._parser = Parser(plan, readings, self._tables(), is_request=not mode.filters)
        self._gates = Gates(gates + len(self._parser.tables if self._parser else ()))

    @property
    def has_codes(self) -> bool:
        """Whether the rows come with codes."""
        return bool(self._stored or self._parser)

    def __enter__(self) -> Self:
        if self._parser and self._store:
            self._add = self._stack.enter_context(self._store.create(self.name, self._size))
        return self

    def for_task(self, task: TaskContext) -> Self:
        """A pass with no gates that keeps nothing, as another task goes on with it."""
        other = copy(self)
        other._task, other._gates = task, Gates(0)
        return other

    def discard(self) -> None:
        """Take these shards out of the block store, after their last pass."""
        if self._stored and self._store:
            self._store.remove(self.name)

    def map(self, shard: Shard, function: Callable[[Rows], Result]) -> Iterator[Result]:
        """Apply a function to each block of a shard, on every core. Results come in order."""
        return self.map_in_turn(shard, lambda rows, turn: function(rows))

    def map_in_turn(
        self, shard: Shard, function: Callable[[Rows, Turn], Result]
    ) -> Iterator[Result]:
        """As `map`, for a function that passes each of this pass's `gates` with its turn."""
        notation = scanning.notation_of(self._plan.recipe.input, shard.layout)
        source, before = shard.file.shown, shard.rows_before

        def from_input(read: Callable[[], RawRows], turn: Turn) -> Result:
            raw = read()
            if not self._parser:
                return function(Rows(source, raw, notation, before), turn)
            parsed, text = self._parser.parse(source, raw, notation, turn)
            rows = ParsedRows(source, raw.block, parsed, lambda: raw, notation, before, text)
            result = function(rows, turn)
            self._add(_key(shard, raw.block), parsed.to_part())
            return result

        def from_store(given: tuple[Block, Part], turn: Turn) -> Result:
            block, parsed = given[0], ParsedBlock.from_part(given[1], self.dictionaries)
            read = cache(partial(self._read_again, shard, block))
            return function(ParsedRows(source, block, parsed, read, notation, before), turn)

        if not (stored := self._stored):
            yield from self._in_turn(shard, from_input, self._reads(shard))
            require_unchanged_input(shard)
            return
        # Threads of their own wait for the disk, so that the cores do not.
        with closing(WorkerPool(min(len(shard.blocks), 2))) as readers:
            parts = readers.map(lambda block: stored[_key(shard, block)](), shard.blocks)
            yield from self._in_turn(shard, from_store, zip(shard.blocks, parts, strict=True))

    def _in_turn(
        self, shard: Shard, function: Callable[[Any, Turn], Result], items: Iterator[Any]
    ) -> Iterator[Result]:
        def apply(given: tuple[Any, Turn]) -> Result:
            with given[1].taken():
                return function(*given)

        for result in self._task.map(apply, ((item, self._gates.next_turn()) for item in items)):
            yield result
            self._task.advance(1 / len(shard.blocks))

    def _reads(self, shard: Shard) -> Iterator[Callable[[], RawRows]]:
        return scanning.reads_of(shard, self._plan.recipe.input, self._readings.columns)

    def _read_again(self, shard: Shard, block: Block) -> RawRows:
        raw = next(self._reads(shard.model_copy(update={"blocks": (block,)})))()
        require_unchanged_input(shard)
        return raw

    def _tables(self) -> dict[str, TokenTable]:
        """Those of an earlier task have the right size, in pages that are already mapped."""
        try:
            cleared = self._spare.pop()
        except IndexError:
            cleared = {}
        return {n: cleared[n] if n in cleared else TokenTable() for n in self._readings.counted}

    def _finish(self) -> None:
        """Store the dictionaries of a first pass."""
        if not self._parser:
            return
        tables = self._parser.tables

        def finish(name: str) -> bool:
            table = tables[name]
            self.dictionaries[name] = finished(table, tokens := table.tokens())
            self._add(f"tokens {name}", tokens_part(tokens))
            if is_worth_keeping := not table.is_oversized:
                table.clear()
            return is_worth_keeping

        # The largest first, so that no core waits for it at the end.
        names = sorted(tables, key=lambda name: len(tables[name]), reverse=True)
        kept = zip(names, list(self._task.map(finish, names)), strict=True)
        self._spare.append({name: tables[name] for name, is_kept in kept if is_kept})
        self._add(_MISSING, Part({}, {name: d.missing for name, d in self.dictionaries.items()}))


def tokens_part(tokens: pa.Array) -> Part:
    """Tokens as a part of a stored file."""
    return Part(dict(zip(("offsets", "bytes"), buffers.strings_of(tokens), strict=True)))


def tokens_in(read: Callable[[], Part]) -> pa.Array:
    """The tokens that `tokens_part` was given."""
    arrays = read().arrays
    return buffers.string_column(arrays["offsets"], arrays["bytes"])


def _dictionaries(stored: Parts, names: Sequence[str]) -> dict[str, Dictionary]:
    missing = stored[_MISSING]().facts
    return {n: Dictionary(partial(tokens_in, stored[f"tokens {n}"]), missing[n]) for n in names}


def _key(shard: Shard, block: Block) -> str:
    return f"rows {block.first_row} of {shard.file.uri}"
