"""An open-addressing hash table from tokens to ids, in which tokens are compared exactly.

A slot is two words. A token of up to 11 bytes lies wholly inside it: its length plus one and bytes
4 to 10 in the first word, bytes 0 to 3 in the low half of the second. A longer token keeps its
hash in the first word and, in that low half, its number among the tokens whose bytes are
stored apart. The high half of the second word is the id. An empty slot is zero.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.errors import BadInput
from shardmill.kernels.buffers import (
    Array,
    Text,
    column_of,
    frozen,
    lasting_zeros,
    string_column,
    values_of,
)
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import (
    array_at,
    copy_pair,
    high_bits,
    load_word,
    prefetch,
    store_half_word,
    store_word,
    trailing_zeros,
)

U = np.uint64
LOW = U(0xFFFFFFFF)
LONG = U(0xFF << 56)
MAX_SHORT = 11
MAX_TOKENS = 2**31 - 1
# Tokens are hashed and compared a run at a time. Memory is prefetched some way ahead of its use.
RUN, AHEAD = 512, 48
NO_IDS = frozen(np.zeros(0, np.int64))
# What a table counts: its tokens, and those among them whose bytes it stores apart.
TOKENS, STORED = range(2)
# A short token is stored as 12 bytes, whatever its length.
_SLACK = 12
_PARTS = "slots", "ends", "stored"


@inlined
def _mix(left: np.uint64, right: np.uint64) -> np.uint64:
    mixed = (left ^ right * U(0x9E3779B97F4A7C15)) * U(0xD6E8FEB86659FD93)
    return (mixed ^ mixed >> U(32)) * U(0xD6E8FEB86659FD93)


@inlined
def _home(key: np.uint64, prefix: np.uint64, capacity: np.uint64) -> np.uint64:
    """A token's first slot. Each product is of two 32-bit numbers, which SIMD can multiply."""
    mixed = (key & LOW) * U(0x9E3779B1) + (key >> U(32)) * U(0x85EBCA77) + prefix * U(0xC2B2AE3D)
    mixed = ((mixed ^ mixed >> U(32)) & LOW) * U(0xD6E8FEB9)
    return ((mixed ^ mixed >> U(32)) & LOW) * (capacity & LOW) >> U(32) << U(1)


@inlined
def _hashed_prefix(key: np.uint64, prefix: np.uint64) -> np.uint64:
    return prefix if key < LONG else U(0)


@inlined
def _long_word(first: np.uint64, second: np.uint64, heap: Array, at: int) -> Any:
    """Bytes `at` to `at + 7` of a token of 12 bytes or more."""
    if first & LOW == 12:
        return second if at else first >> U(32) | second << U(32)
    return load_word(heap, np.int64(second >> U(32)) + at)


@inlined
def _long_key(first: np.uint64, second: np.uint64, heap: Array) -> np.uint64:
    length = np.int64(first & LOW)
    mixed = U(length)
    for at in range(0, length, 8):
        mixed = _mix(mixed, _long_word(first, second, heap, min(at, length - 8)))  # type: ignore[arg-type]
    return mixed >> U(8) | LONG


@inlined
def _is_stored(
    first: np.uint64, second: np.uint64, heap: Array, number: np.uint64, ends: Array, stored: Array
) -> bool:
    start, length = ends[number], np.int64(first & LOW)
    if ends[number + U(1)] - start != length:
        return False
    for step in range(0, length, 8):
        at = min(step, length - 8)
        if _long_word(first, second, heap, at) != load_word(stored, start + at):  # type: ignore[arg-type]
            return False
    return True


@kernel
def _probe(
    slots: Array,
    ends: Array,
    stored: Array,
    sizes: Array,
    views: Array,
    heap: Array,
    row: int,
    limit: int,
    spells: bool,
    given_ids: Array,
    absent: int,
    ids: Array,
) -> int:
    """Find the ids of tokens from `row` on. Returns the row at which space ran out, if it did.

    A new token is added if `limit` is positive, and otherwise gets the id `absent`. With `spells`,
    its bytes are stored even if it is short.
    """
    capacity = U(len(slots) // 2)
    keys, homes, pending = np.empty(RUN, U), np.empty(RUN, U), np.empty(RUN, U)
    at_home, is_away = np.empty(2 * RUN, U), np.zeros(RUN, np.int8)
    for run_start in range(row, len(ids), RUN):
        run = min(RUN, len(ids) - run_start)
        own_views, own_ids = views[2 * run_start :], ids[run_start:]
        lengths = U(0)
        for step in range(run):  # no branch, so this compiles to SIMD
            first, second = own_views[U(2 * step)], own_views[U(2 * step + 1)]
            keys[step] = second | (first + U(1)) << U(56)
            homes[step] = _home(keys[step], first >> U(32), capacity)
            lengths |= (first & LOW) + U(15 - MAX_SHORT)
        for step in range(run if lengths > 15 else 0):
            first, second = own_views[U(2 * step)], own_views[U(2 * step + 1)]
            if first & LOW > MAX_SHORT:
                keys[step] = _long_key(first, second, heap)
                homes[step] = _home(keys[step], U(0), capacity)
        # So short a loop lets the CPU wait for many slots at once.
        for step in range(run):
            copy_pair(at_home, 2 * step, slots, homes[step])
        # Most tokens lie in their home slot. Setting the others aside saves a mispredicted branch.
        for step in range(run):  # SIMD again
            key, held = keys[step], at_home[U(2 * step + 1)]
            own_ids[step] = held >> U(32)
            differs = at_home[U(2 * step)] ^ key | (held & LOW) ^ own_views[U(2 * step)] >> U(32)
            is_away[step] = -np.int8(differs | key >> U(63) != 0)
        is_away[run:] = 0
        waiting = U(0)
        for start in range(0, run, 64):
            away = high_bits(is_away, start)
            while away:
                pending[waiting] = start + trailing_zeros(away)
                prefetch(slots, homes[pending[waiting]] + U(6))
                waiting += U(1)
                away &= away - U(1)
        for turn in range(waiting):
            step = np.int64(pending[turn])  # type: ignore[assignment]
            at = U(run_start + step)
            first, second = views[U(2) * at], views[U(2) * at + U(1)]
            key, slot, low = keys[step], homes[step], first >> U(32)
            while slots[slot]:
                if slots[slot] == key:
                    held = slots[slot + U(1)] & LOW
                    if (
                        held == low
                        if key < LONG
                        else _is_stored(first, second, heap, held, ends, stored)
                    ):
                        break
                slot = slot + U(2) if slot + U(2) < U(2) * capacity else U(0)
            if slots[slot]:
                ids[at] = slots[slot + U(1)] >> U(32)
                continue
            if limit <= 0:
                ids[at] = absent
                continue
            if sizes[TOKENS] >= limit:
                return run_start + step
            if spells or key >= LONG:
                number, length = sizes[STORED], np.int64(first & LOW)
                end = ends[number]
                if number + 2 > len(ends) or end + length + _SLACK > len(stored):
                    return run_start + step
                if key < LONG:
                    store_half_word(stored, end, low)
                    store_word(stored, end + 4, second)
                else:
                    low = U(number)
                    for part in range(0, length, 8):
                        offset = min(part, length - 8)
                        word = _long_word(first, second, heap, offset)  # type: ignore[arg-type]
                        store_word(stored, end + offset, word)
                ends[number + 1] = end + length
                sizes[STORED] += 1
            ids[at] = given_ids[at] if len(given_ids) else sizes[TOKENS]
            slots[slot], slots[slot + U(1)] = key, low | U(ids[at]) << U(32)
            sizes[TOKENS] += 1
    return len(ids)


@inlined
def _key(first: np.uint64, second: np.uint64, heap: Array) -> Any:
    if first & LOW > MAX_SHORT:
        return _long_key(first, second, heap)
    return second | ((first & LOW) + U(1)) << U(56)


@kernel
def _find_in_each(tables: Array, views: Array, heap: Array, ids: Array) -> None:
    """Find an equal share of the tokens in each table.

    A row of `tables` has the address and length of its slots, ends and stored bytes, and then the
    id of a token that it lacks.
    """
    share = len(ids) // len(tables)
    # Prefetching runs on into the next tables, so that the misses of a single row overlap too.
    fetched = ahead = 0
    for number in range(len(tables)):
        slots = array_at(tables[number, 0], tables[number, 1], np.uint64)
        ends = array_at(tables[number, 2], tables[number, 3], np.int64)
        stored = array_at(tables[number, 4], tables[number, 5], np.uint8)
        for at in range(number * share, (number + 1) * share):
            while fetched < min(at + AHEAD, len(ids)):
                ahead += fetched == (ahead + 1) * share
                later = array_at(tables[ahead, 0], tables[ahead, 1], np.uint64)
                first, second = views[U(2 * fetched)], views[U(2 * fetched + 1)]
                key = _key(first, second, heap)
                home = _home(key, _hashed_prefix(key, first >> U(32)), U(len(later) // 2))
                prefetch(later, home)
                ids[U(fetched)] = home
                fetched += 1
            first, second = views[U(2 * at)], views[U(2 * at + 1)]
            key, slot, found = _key(first, second, heap), U(ids[U(at)]), tables[number, 6]
            while slots[slot]:
                held = slots[slot + U(1)]
                if slots[slot] == key and (
                    held & LOW == first >> U(32)
                    if key < LONG
                    else _is_stored(first, second, heap, held & LOW, ends, stored)
                ):
                    found = np.int64(held >> U(32))
                    break
                slot = slot + U(2) if slot + U(2) < U(len(slots)) else U(0)
            ids[U(at)] = found


@kernel
def _rehash(old: Array, slots: Array) -> None:
    capacity = U(len(slots) // 2)
    filled = np.empty(RUN, U)
    for run_start in range(0, len(old), 2 * RUN):
        # Listed first, since whether a slot is filled cannot be predicted.
        count = U(0)
        for place in range(run_start, min(run_start + 2 * RUN, len(old)), 2):
            filled[count] = place
            count += U(old[U(place)] != 0)
        for at in filled[:count]:
            slot = _home(old[at], _hashed_prefix(old[at], old[at + U(1)] & LOW), capacity)
            while slots[slot]:
                slot = slot + U(2) if slot + U(2) < U(2) * capacity else U(0)
            slots[slot], slots[slot + U(1)] = old[at], old[at + U(1)]


@kernel
def add_counts(counts: Array, ids: Array, weights: Array) -> None:
    """Add a weight, or one if there are none, to the count of each id."""
    for row in range(len(ids)):
        prefetch(counts, ids[U(min(row + AHEAD, len(ids) - 1))])
        counts[U(ids[row])] += weights[row] if len(weights) else 1


class TokenTable:
    """Numbers tokens in the order first added. Any number of threads may `find`; one may `add`.

    A table that is only searched needs less memory without `spells`, but cannot give its `tokens`.
    """

    def __init__(self, expected: int = 0, *, spells: bool = True) -> None:
        self._spells = spells
        self._slots = lasting_zeros(2 * _capacity_for(expected), U)
        self._ends = np.zeros(64, np.int64)
        self._stored = np.zeros(1024, np.uint8)
        self._sizes = np.zeros(2, np.int64)

    def __len__(self) -> int:
        return int(self._sizes[TOKENS])

    @property
    def is_oversized(self) -> bool:
        return len(self._slots) // 2 > 4 * _capacity_for(len(self))

    def clear(self) -> None:
        """Start afresh with as much room. What `tokens` has given stays as it is."""
        self._ends = lasting_zeros(len(self._ends), np.int64)
        self._stored = lasting_zeros(len(self._stored), np.uint8)
        self._slots.fill(0)
        self._sizes.fill(0)

    def add(self, text: Text, given_ids: Array = NO_IDS) -> Array:
        """Each token's id. A new token takes the next number, or the id given for it."""
        return self._add(text, given_ids, np.empty(len(text.views) // 2, np.int64))

    def codes(self, text: Text) -> Array:
        """What `add` gives, in 16 bits while they hold every number so far, and then in 32."""
        ids = self._add(text, NO_IDS, np.empty(len(text.views) // 2, np.uint32))
        return frozen(ids if len(self) >> 16 else ids.astype(np.uint16))

    def _add(self, text: Text, given_ids: Array, ids: Array) -> Array:
        row = 0
        while (row := self._probe(text, row, self._limit, given_ids, 0, ids)) < len(ids):
            self._grow(int(text.views[2 * row] & LOW))
        return ids

    def reserve(self, tokens: int) -> None:
        """Make room for this many in one step, where growing would take several."""
        if (capacity := _capacity_for(tokens)) > len(self._slots) // 2:
            self._resize(capacity)

    def find(self, text: Text, absent: int = -1) -> Array:
        ids = np.empty(len(text.views) // 2, np.int64)
        self._probe(text, 0, 0, NO_IDS, absent, ids)
        return ids

    def tokens(self) -> pa.Array:
        """All tokens in the order of their numbers. Not for a table whose ids were given."""
        assert self._spells
        ends = self._ends[: len(self) + 1]
        return string_column(ends, self._stored[: ends[-1]])

    def arrays(self) -> dict[str, pa.Array]:
        """The table as plain arrays, which can be stored, and searched by `TokenIndex`."""
        ends = self._ends[: self._sizes[STORED] + 1]
        parts: list[Array] = [self._slots, ends, self._stored[: ends[-1]]]
        return dict(zip(_PARTS, map(column_of, parts), strict=True))

    @property
    def _limit(self) -> int:
        capacity = len(self._slots) // 2
        return min(capacity // 4 if capacity < 1 << 18 else capacity * 3 // 5, MAX_TOKENS)

    def _probe(
        self, text: Text, row: int, limit: int, given: Array, absent: int, ids: Array
    ) -> int:
        table = self._slots, self._ends, self._stored, self._sizes
        return _probe(*table, *text, row, limit, self._spells, given, absent, ids)

    def _grow(self, next_length: int) -> None:
        if len(self) >= MAX_TOKENS:
            raise BadInput(f"A column has over {MAX_TOKENS:,} distinct tokens. Use the hash op.")
        if len(self) >= self._limit:
            self._resize(len(self._slots))
        number = self._sizes[STORED]
        self._ends = grown(self._ends, number + 2)
        self._stored = grown(self._stored, self._ends[number] + next_length + _SLACK)

    def _resize(self, capacity: int) -> None:
        larger = lasting_zeros(2 * capacity, U)
        _rehash(self._slots, larger)
        self._slots = larger


class TokenIndex:
    """Finds tokens in the `arrays` of finished tables, which may be mapped from files.

    With several tables, a text is as many columns, one after another. `absent` has each table's
    id for a token that it lacks.
    """

    def __init__(self, *tables: Mapping[str, pa.Array], absent: Sequence[int] = ()) -> None:
        # These keep the memory behind the addresses alive.
        self._arrays = [[values_of(table[part]) for part in _PARTS] for table in tables]
        places = [[(array.ctypes.data, len(array)) for array in each] for each in self._arrays]
        self._tables = np.c_[np.reshape(places, (-1, 6)), absent or [-1] * len(tables)]

    def find(self, text: Text) -> Array:
        ids = np.empty(len(text.views) // 2, np.int64)
        _find_in_each(self._tables, text.views, text.heap, ids)
        return ids


def _capacity_for(tokens: int) -> int:
    # Small tables are kept sparse: a collision costs them more than a cache miss.
    return max(1024, tokens * 5 // 3 + 2, min(tokens * 6, 1 << 18))


def grown(array: Array, needed: int) -> Array:
    """The array, or a copy with zeros added, with room for at least `needed` rows."""
    if needed <= len(array):
        return array
    shape = max(needed, 2 * len(array)), *array.shape[1:]
    larger = lasting_zeros(math.prod(shape), array.dtype).reshape(shape)
    larger[: len(array)] = array
    return larger
