"""Making a row of each item of a list, and converting a column for what takes it."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from shardmill.kernels import buffers
from shardmill.kernels.buffers import Array, column_of
from shardmill.kernels.tokens import split_items
from shardmill.recipe.op import BaseOp, Kind
from shardmill.recipe.row_rules import Explode
from shardmill.tables.rows import MAX_ITEMS, Rows
from shardmill.tables.values import as_numbers, as_text

Refuse = Callable[[Array, Callable[[str], str]], None]


def explode(rows: Rows, rule: Explode) -> int:
    """Make a row of each item. Gives the number of rows that had none, and so are gone."""
    lists = {}
    for name in rule.columns:
        column = rows.columns[name]
        is_list = buffers.is_list(column)
        lists[name] = buffers.items_of(
            column if is_list else split_items(rows.text(name), rule.separator)
        )
    first = rule.columns[0]
    counts = np.diff(lists[first][0])
    why = f"{{}} items are more than the limit of {MAX_ITEMS:,}".format
    rows.refuse(counts > MAX_ITEMS, first, column_of(counts), why)
    for name, (offsets, _) in lists.items():
        lengths = np.diff(offsets)
        rows.refuse(
            lengths != counts,
            name,
            column_of(lengths),
            lambda n: f"its {n} items do not pair up with those of {first}",
        )
    # A bad row stays as one row with no item, so that it is reported once.
    is_bad = np.isin(np.arange(len(rows)), rows.refused)
    counts = np.where(is_bad, 1, counts)
    copies = rows.repeat(counts, MAX_ITEMS)
    for name, (offsets, items) in lists.items():
        places = pa.array(offsets[:-1].repeat(counts) + copies, mask=is_bad.repeat(counts))
        rows.put(name, items.take(places))
    return int(np.count_nonzero(counts == 0))


def converted_for(op: BaseOp, column: pa.Array, refuse: Refuse) -> pa.Array:
    """A flat column as an op's own code, or its statistic, is given it."""
    column = converted(op.takes, column, refuse)
    return column.cast(pa.string()) if op.takes is Kind.TEXT and not op.takes_views else column


def converted(kind: Kind, column: pa.Array, refuse: Refuse) -> pa.Array:
    """A flat column as text or as numbers."""
    if kind is Kind.TEXT:
        return as_text(column)
    if column.type == pa.float64() and not column.null_count:
        return column
    values, are_usable = as_numbers(column)
    if not are_usable:
        refuse(np.isinf(values), lambda value: f"expected a number, found {value!r}")
    return column_of(np.where(np.isinf(values), np.nan, values))
