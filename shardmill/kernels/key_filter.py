"""A Bloom filter of keys' hashes, which sets three bits in one word for each."""

from typing import Any

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import inlined, kernel

U = np.uint64


@kernel
def mix_in(hashes: Array, part: Array) -> None:
    """Add the hashes of one more column to those of a key of several."""
    for row in range(len(hashes)):
        mixed = (hashes[row] ^ U(part[row])) * U(0x9E3779B97F4A7C15)
        hashes[row] = mixed ^ mixed >> U(29)


@inlined
def _place(key: Any, words: int) -> tuple[Any, Any]:
    bits = U(1) << (key & U(63)) | U(1) << (key >> U(6) & U(63)) | U(1) << (key >> U(12) & U(63))
    return (key >> U(32)) * U(words) >> U(32), bits


@kernel
def add_keys(words: Array, hashes: Array) -> None:
    """Put some keys in a filter."""
    for key in hashes:
        word, bits = _place(key, len(words))
        words[word] |= bits


@kernel
def may_hold(words: Array, hashes: Array) -> Array:
    """A mask of the keys that may be in a filter. It has all that are."""
    found = np.empty(len(hashes), np.bool_)
    for row in range(len(hashes)):
        word, bits = _place(hashes[row], len(words))
        found[row] = words[word] & bits == bits
    return found
