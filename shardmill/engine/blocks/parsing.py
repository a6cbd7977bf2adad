"""Turning a block as it was read into numbers and codes."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardmill.core.gates import Turn
from shardmill.engine.blocks.parsed import ParsedBlock
from shardmill.engine.clock import read_times
from shardmill.kernels import buffers
from shardmill.kernels.buffers import frozen, text_of, values_of
from shardmill.kernels.token_table import TokenTable
from shardmill.plan.plan import Plan
from shardmill.plan.readings import Readings
from shardmill.tables.coded import Coded, Dictionary
from shardmill.tables.format import RawRows
from shardmill.tables.rows import NUMBERS, TIMES, Rows
from shardmill.tables.values import Notation

_EMPTY = buffers.Text(frozen(np.zeros(2, np.uint64)), buffers.NO_BYTES)


class Parser:
    """Parses a task's blocks, on any threads. `tables` number the counted columns' tokens."""

    def __init__(
        self, plan: Plan, readings: Readings, tables: dict[str, TokenTable], *, is_request: bool
    ) -> None:
        self.tables = tables
        self._plan, self._readings, self._is_request = plan, readings, is_request
        self._growing = Dictionary()
        # How many tokens the last block had in each other column, as the next one is likely to.
        self._distinct: dict[str, int] = {}

    def parse(
        self, source: str, raw: RawRows, notation: Notation, turn: Turn
    ) -> tuple[ParsedBlock, dict[str, pa.Array]]:
        """The block, and its coded columns as text. `turn` has a gate for each of `tables`."""
        rows = Rows(source, replace(raw, faults={}), notation)
        rows.read_as(self._plan.schema, is_request=self._is_request)
        block = ParsedBlock(list(raw.columns), faults=raw.faults, is_trimmed=raw.is_trimmed)
        plain = {name for name, column in raw.columns.items() if not buffers.is_list(column)}

        for name in filter(plain.__contains__, self._readings.numbers):
            numbers = values_of(rows.numbers(name))
            if not rows.clear_refused():
                block.values[NUMBERS, name] = numbers
        if (time := self._plan.recipe.time) and plain & {*self._readings.times}:
            times = read_times(rows, time.column, time.format)
            if not rows.clear_refused():
                block.values[TIMES, time.column] = frozen(times)
        text = {name: rows.text(name) for name in self._readings.text if name in plain}
        for name in text.keys() - self.tables.keys():
            table = TokenTable(self._distinct.get(name, 0))
            codes = table.codes(text_of(text[name]))
            block.tokens[name], self._distinct[name] = table.tokens(), len(table)
            block.coded[name] = Coded(codes, finished(table, block.tokens[name]), len(table))
        for name, table in self.tables.items():
            views = text_of(text[name]) if name in text else None
            with turn:
                if views:
                    block.coded[name] = Coded(table.codes(views), self._growing, len(table))
        parsed = {name for _, name in block.values} | block.coded.keys()
        block.raw = {name: column for name, column in raw.columns.items() if name not in parsed}
        return block, text


def finished(table: TokenTable, tokens: pa.Array) -> Dictionary:
    """The dictionary of a table that takes no more tokens."""
    return Dictionary(lambda: tokens, int(table.find(_EMPTY)[0]))
