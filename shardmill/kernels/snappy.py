"""Decompressing Snappy (google/snappy, format_description.txt).

A page of short tokens is a run of tiny literals and copies, in an order that no CPU can predict.
So the usual element is handled without a branch, which is several times as fast as Arrow's way.
"""

import numpy as np

from shardmill.kernels.buffers import Array, allocate, frozen
from shardmill.kernels.compiler import inlined, kernel
from shardmill.kernels.machine import load_word, select, store_word

LITERAL, NEAR_COPY, COPY, FAR_COPY = range(4)
# The usual element is moved as so many bytes, whatever its length.
STEP = 16
# A literal's tag from here on says how many of the next bytes hold its length.
LONG_LITERAL = 60
# No element gives more bytes than this for each of its own.
MOST_GROWTH = 22


def decompressed(stored: Array, size: int) -> Array | None:
    """The content of a block, unless it is damaged or has another size."""
    if size > MOST_GROWTH * len(stored):
        return None
    # One buffer for both, so that a literal and a copy differ only in where they come from.
    start = size + STEP
    space = allocate(start + len(stored) + 2 * STEP, np.uint8)
    space[start : start + len(stored)] = stored
    return frozen(space[:size]) if _expand(space, start, start + len(stored), size) else None


@inlined
def _move(space: Array, source: int, target: int) -> None:
    first, second = load_word(space, source), load_word(space, source + 8)
    store_word(space, target, first)
    store_word(space, target + 8, second)


@kernel
def _expand(space: Array, at: int, end: int, size: int) -> bool:
    """Expand the bytes from `at` to `end` into the first `size`."""
    stated = done = 0
    for shift in range(0, 35, 7):
        stated |= int(np.int64(space[at] & 0x7F)) << shift
        at += 1
        if space[at - 1] < 0x80:
            break
    while at < end and done < size:
        word = int(np.int64(load_word(space, at)))
        kind, high = word & 3, word >> 2 & 63
        is_literal, is_near = kind == LITERAL, kind == NEAR_COPY
        length = select(is_near, (high & 7) + 4, high + 1)
        back = select(is_near, high >> 3 << 8 | word >> 8 & 0xFF, word >> 8 & 0xFFFF)
        # With `back` between these two, a copy reads only what has been written.
        least, most = select(is_literal, 0, length), select(is_literal, 0xFFFF, done)
        if (STEP - length | back - least | most - back | COPY - kind) >= 0:
            _move(space, select(is_literal, at + 1, done - back), done)
            at += select(is_literal, high + 2, kind + 1)
        elif is_literal:
            extra = max(length - LONG_LITERAL, 0)
            length = (word >> 8 & (1 << 8 * extra) - 1) + 1 if extra else length
            at += 1 + extra
            if length > min(end - at, size - done):
                return False
            for step in range(0, length, STEP):
                _move(space, at + step, done + step)
            at += length
        else:
            back = word >> 8 & 0xFFFFFFFF if kind == FAR_COPY else back
            if not 0 < back <= done or length > size - done:
                return False
            if back >= STEP:
                for step in range(0, length, STEP):
                    _move(space, done - back + step, done + step)
            else:  # it repeats its own start
                for place in range(done, done + length):
                    space[np.uint64(place)] = space[np.uint64(place - back)]
            at += 5 if kind == FAR_COPY else kind + 1
        done += length
    return at == end and done == size == stated
