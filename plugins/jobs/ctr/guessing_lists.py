"""Telling a column of lists from one of names or prose."""

import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardmill.kernels.buffers import Array, is_list, items_of

# These seldom occur inside a value. Commas and spaces do, so it takes more to split at them.
RARE_SEPARATORS, COMMON_SEPARATORS = "|^;", ", "
MAX_ITEM_WORDS = 4
_BRACKETED = re.compile(r"\[[^][{}]*\]")
# Such as 17, 0.5, N55189 or N55689-1.
_CODE = re.compile(r"[A-Za-z_]*-?\d[\w.-]*")


class Lists(NamedTuple):
    """How a column's text is cut into items, and the distinct items that this gives."""

    ops: list[Any]
    form: str
    items: list[str]


def lists_in(counts: Counter[str], *, is_declared: bool = False) -> Lists | None:
    """The lists in a column, given how often each value occurs. None if it holds single values."""
    if all(map(_BRACKETED.fullmatch, counts)):
        return _bracketed([value[1:-1] for value in counts])
    all_text = "".join(counts)
    for separator in filter(all_text.__contains__, RARE_SEPARATORS + COMMON_SEPARATORS):
        rows_with_it = sum(count for value, count in counts.items() if separator in value)
        lists = [_items(value, separator) for value in counts]
        items = list(dict.fromkeys(item for each in lists for item in each))
        is_usual = rows_with_it > 0.1 * counts.total()
        if not items or (is_declared and (separator in ",;" or not is_usual)):
            continue
        if separator in RARE_SEPARATORS:
            is_short = sum(len(item.split()) <= MAX_ITEM_WORDS for item in items) > 0.9 * len(items)
            fits = is_short and (is_usual or _are_codes(items))
        else:
            fits = _are_codes(items) or (is_usual and _are_tags(lists, items))
        if fits:
            return _split_at(separator, items)
    if is_declared:
        return _split_at(" ", [item for value in counts for item in _items(value, " ")])
    return None


def most_items_in(column: pa.Array, ops: list[Any]) -> Array:
    """The most items that some ops can make of one value of a column, as an array of one number."""
    separators = [op["split"] for op in ops if isinstance(op, dict) and "split" in op]
    if is_list(column):
        counts = np.diff(items_of(column)[0])
    elif separators:
        counts = 1 + np.asarray(pc.count_substring(column.cast(pa.large_string()), separators[0]))
    else:
        counts = np.ones(1, np.int64)
    return np.array([counts.max(initial=0)])


def _split_at(separator: str, items: list[str]) -> Lists:
    form = "split by spaces" if separator == " " else f"split by {separator!r}"
    return Lists([{"split": separator}], form, list(dict.fromkeys(items)))


def _bracketed(insides: list[str]) -> Lists:
    # NumPy prints an array with no commas.
    has_commas = any("," in inside or inside.startswith(("'", '"')) for inside in insides)
    separator = "," if has_commas or not any(" " in inside for inside in insides) else " "
    items = [item for inside in insides for item in _items(inside, separator)]
    ops: list[Any] = [{"extract": r"^\[(.*)\]$"}, {"split": separator}]
    if any(item[0] in "'\"" for item in items):
        ops.append({"extract": r"""^['"]?(.*?)['"]?$"""})
    return Lists(ops, "in brackets", list(dict.fromkeys(items)))


def _items(value: str, separator: str) -> list[str]:
    return [item for part in value.split(separator) if (item := part.strip(" "))]


def _are_codes(items: list[str]) -> bool:
    return all(map(_CODE.fullmatch, items))


def _are_tags(lists: list[list[str]], items: list[str]) -> bool:
    """Whether a few words recur in many mixtures. Names and prose keep bringing new ones."""
    alone = {each[0] for each in lists if len(each) == 1}
    mixed = {item for each in lists if len(each) > 1 for item in each}
    return len(lists) > len(items) and 4 * len(alone & mixed) >= len(mixed) > 0
