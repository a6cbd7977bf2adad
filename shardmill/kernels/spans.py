"""Copying stretches of text."""

import numpy as np

from shardmill.kernels.buffers import Array, allocate
from shardmill.kernels.compiler import kernel


def joined_spans(data: Array, starts: Array, ends: Array) -> Array:
    """The bytes from each start to its end, one span after another."""
    out = allocate(int((ends - starts).sum()), np.uint8)
    _copy(data, np.array(starts, np.int64).ravel(), np.array(ends, np.int64).ravel(), out)
    return out


@kernel
def _copy(data: Array, starts: Array, ends: Array, out: Array) -> None:
    filled = 0
    for span in range(len(starts)):
        source = data[starts[span] : ends[span]]
        target = out[filled : filled + len(source)]
        for at in range(len(source)):
            target[at] = source[at]
        filled += len(source)
