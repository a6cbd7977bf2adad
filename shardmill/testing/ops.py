"""The contract suite for ops."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardmill.kernels import buffers
from shardmill.recipe.op import Context, FittedOp, Op, State
from shardmill.tables.types import ColumnType, Kind
from shardmill.testing.promise import require_equal

TEXTS = ["b", "a", "", "B", "a", "é|ü", "longer than twelve bytes", "007", "7", "b", "a", ""]
NUMBERS = [3.0, 0.1, np.nan, -2.5, 0.0, 1e9, 3.0, 0.7, 1e-3, 7.0, np.nan, 0.2]


def check_op(op: Op | FittedOp, values: Sequence[Any] | None = None) -> None:
    """Check that an op's result for a row depends on no other row, thread or size of shard.

    Args:
        op: The op, with its settings.
        values: Text or numbers to use in place of the suite's own. Missing text is "", and a
            missing number is NaN.

    Raises:
        AssertionError: With the promise that was broken.

    Example:
        ```python
        check_op(Scale(by=4))
        ```
    """
    if values is None:
        values = TEXTS if op.takes is Kind.TEXT else NUMBERS
    rows = range(len(values))
    stored = op.model_validate_json(op.model_dump_json(exclude_unset=True))
    require_equal(stored, op, "The settings survive JSON")

    def results(shard_rows: int, parts: Sequence[range]) -> list[Any]:
        state = _fitted(op, values, shard_rows) if isinstance(op, FittedOp) else State()
        transform = op.bind(state) if isinstance(op, FittedOp) else op.apply
        ids = state.ids if isinstance(op, FittedOp) else op.ids
        with ThreadPoolExecutor(4) as threads:
            columns = list(threads.map(lambda part: transform(*_given(op, values, part)), parts))
        require_equal([*map(len, columns)], [*map(len, parts)], "Each value has one result")
        require_equal(len({column.type for column in columns}), 1, "Results have one type")
        _check_type(op, columns[0])
        found = [value for column in columns for value in column.to_pylist()]
        outside = [value for value in found if ids and value not in range(ids.size)]
        require_equal(outside, [], "No id is outside the declared range")
        return found

    whole = results(len(rows), [rows])
    alone = [*(range(row, row + 1) for row in rows), range(0)]
    require_equal(results(len(rows), alone), whole, "A row alone gives the same result")
    for shard_rows in (1, 2, 5):
        require_equal(results(shard_rows, [rows]), whole, "Any sharding fits the same state")


def _given(op: Op | FittedOp, values: Sequence[Any], rows: range) -> tuple[pa.Array, Context]:
    kind = pa.float64()
    if op.takes is Kind.TEXT:
        kind = pa.string_view() if op.takes_views else pa.string()

    def refuse(mask: buffers.Array, why: object) -> None:
        if mask.any():
            require_equal(getattr(op, "may_refuse", False), True, "An op that refuses says so")

    numbers = np.array(rows, np.int64)
    context = Context(numbers, numbers % 2 * 1.0, np.ones(len(rows), bool), refuse)
    return pa.array(values, kind)[rows.start : rows.stop], context


def _fitted(op: FittedOp, values: Sequence[Any], shard_rows: int) -> State:
    """The state as a run would fit it, and as a later one would load it."""
    gathered = None
    if statistic := op.statistic():
        merged = statistic.collector()
        for start in range(0, len(values), shard_rows):
            collector = statistic.collector()
            for row in range(len(values))[start : start + shard_rows]:
                collector.add(*_given(op, values, range(row, row + 1)))
            merged.absorb(_stored(collector.table()))
        gathered = merged.table()
    state = op.fit(gathered)
    table = None if state.table is None else _stored(state.table)
    return replace(state, facts=json.loads(json.dumps(state.facts)), table=table)


def _stored(table: pa.Table) -> pa.Table:
    pq.write_table(table, file := pa.BufferOutputStream())
    return pq.ParquetFile(file.getvalue()).read()


def _check_type(op: Op | FittedOp, result: pa.Array) -> None:
    declared = op.output_type(ColumnType(kind=op.takes))
    if declared.kind is not None:
        is_text = "string" in str(result.type)
        require_equal(is_text, declared.kind is Kind.TEXT, "Text is declared as text")
        require_equal(buffers.is_list(result), bool(declared.shape), "Lists are declared")
