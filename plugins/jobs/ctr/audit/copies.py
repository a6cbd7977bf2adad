"""Features that say the same as an earlier one."""

from collections.abc import Iterator, Mapping

import numpy as np
import xxhash

from shardmill.kernels.buffers import Array
from shardmill.plugins.jobs.ctr.audit.columns import Column

# With fewer rows that lack the commonest value, two columns may well agree by chance.
FEWEST_ROWS = 10
# The share of those rows in which a near copy must have the same value.
AGREEMENT = 0.99
# Near copies are looked for in so many rows first, and the likeliest few are then compared whole.
PROBED_ROWS, MOST_CANDIDATES = 100, 3
# Among so many features before each, which bounds the work on a very wide table.
NEIGHBOURS = 1000


def copies(
    columns: Mapping[str, Column], sources: Mapping[str, object]
) -> Iterator[tuple[str, str]]:
    """Each feature that copies an earlier one, with that one. Those of one source are meant to."""
    names = [
        name
        for name, column in columns.items()
        if column.is_plain and len(column.codes) - column.counts.max() >= FEWEST_ROWS
    ]
    probes = _probes([columns[name] for name in names])
    first_with: dict[tuple[str, int], str] = {}
    seen_sources = set()
    for at, name in enumerate(names):
        if sources[name] in seen_sources:
            continue
        seen_sources.add(sources[name])
        alike = [first_with.setdefault(key, name) for key in _patterns(columns[name])]
        first = max(at - NEIGHBOURS, 0)
        agreeing = (probes[first:at] == probes[at]).mean(axis=1)
        likeliest = np.argsort(-agreeing, kind="stable")[:MOST_CANDIDATES]
        near = (names[first + other] for other in likeliest if agreeing[other] >= 0.95)
        original = next((other for other in alike if other != name), None) or next(
            (other for other in near if _are_nearly_equal(columns[other], columns[name])), None
        )
        if original:
            yield name, original


def _patterns(column: Column) -> Iterator[tuple[str, int]]:
    """Digests that survive a change of unit, or of each value's name."""
    if column.numbers is not None:
        yield "order", xxhash.xxh3_128_intdigest(column.codes.data)
    # Any two columns of unique values are each other's renaming.
    if 3 * column.distinct <= column.present:
        codes = column.codes
        if column.numbers is not None:
            firsts = np.full(column.size, len(codes))
            firsts[codes[::-1]] = np.arange(len(codes))[::-1]
            firsts[0] = -1
            codes = firsts.argsort().argsort()[codes]
        yield "groups", xxhash.xxh3_128_intdigest(codes.data)


def _probes(columns: list[Column]) -> Array:
    """A matrix of some rows of each column, with one number for each value in all of them."""
    numbers: dict[object, int] = {}
    probes = [
        [
            numbers.setdefault(value, len(numbers))
            for value in each.value_of(each.codes[:: step + 1])
        ]
        for each in columns
        for step in [len(each.codes) // PROBED_ROWS]
    ]
    return np.array(probes, np.int32)


def _are_nearly_equal(earlier: Column, later: Column) -> bool:
    code_of = {value: code for code, value in enumerate(earlier.value_of(np.arange(earlier.size)))}
    codes = np.array([code_of.get(value, -1) for value in later.value_of(np.arange(later.size))])
    differing = np.count_nonzero(codes[later.codes] != earlier.codes)
    return bool(differing <= (1 - AGREEMENT) * (len(earlier.codes) - earlier.counts.max()))
