"""Rows that repeat other rows more often than chance explains."""

from collections.abc import Iterable, Sequence

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.audit.columns import Column

# So many repeats are a finding: this share of the rows, or else this number.
REPEATED_SHARE, REPEATED_ROWS = 0.001, 20
TIMES_CHANCE = 5
_ODD_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def repeated_rows(
    columns: Sequence[Column], label: Column | None, sampled_share: float
) -> tuple[Array, Array] | None:
    """The rows that equal an earlier one in all columns and the label, each with that earlier one.

    None if they are few, or if columns with so few values would have about as many anyway.
    """
    if not columns:
        return None
    without_label = _hashes(each.row_words() for each in columns)
    firsts = _first_rows(_hashes([without_label, label.row_words()]) if label else without_label)
    count, repeats = len(firsts), np.flatnonzero(firsts != np.arange(len(firsts)))
    # A sample has both rows of a pair only by the square of its share.
    fewest = min(REPEATED_SHARE * count, REPEATED_ROWS) * sampled_share
    if len(repeats) < max(fewest, 3):
        return None
    chance = count**2 / 2 * float(np.prod([_match_chance(each) for each in columns]))
    if label and (agreement := _match_chance(label)) < 1:
        # Rows that are alike by chance often differ in their label, and real repeats never do.
        conflicts = count - len(np.unique(without_label)) - len(repeats)
        chance = max(chance, conflicts / (1 - agreement)) * agreement
    return (repeats, firsts[repeats]) if len(repeats) > TIMES_CHANCE * chance else None


def _hashes(columns: Iterable[Array]) -> Array:
    hashes = np.zeros(1, np.uint64)
    for words in columns:
        hashes = (hashes + words + np.uint64(1)) * _ODD_FACTOR
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _first_rows(hashes: Array) -> Array:
    _, firsts, places = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[places]


def _match_chance(column: Column) -> float:
    """The chance that two different rows have one value."""
    is_list = column.owners is not None
    counts = np.unique(column.row_words(), return_counts=True)[1] if is_list else column.counts
    rows = int(counts.sum())
    return float((counts * (counts - 1)).sum() / max(rows * (rows - 1), 1))
