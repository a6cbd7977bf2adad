"""A random permutation that is the same on every machine and with every version of NumPy."""

import numpy as np

from shardmill.kernels.buffers import Array
from shardmill.kernels.compiler import kernel

U = np.uint64


def permutation(count: int, key: int) -> Array:
    """The numbers below `count`, which is under 2^32, in the order that a 64-bit key picks."""
    out = np.empty(count, np.int64)
    _shuffle(out, U(key))
    return out


@kernel
def _shuffle(out: Array, state: np.uint64) -> None:
    """Fisher and Yates's shuffle from the inside out, with draws from SplitMix64."""
    for at in range(len(out)):
        state += U(0x9E3779B97F4A7C15)
        draw = (state ^ state >> U(30)) * U(0xBF58476D1CE4E5B9)
        draw = (draw ^ draw >> U(27)) * U(0x94D049BB133111EB)
        other = (draw >> U(32)) * U(at + 1) >> U(32)
        out[at] = out[other]
        out[other] = at
