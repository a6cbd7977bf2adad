"""Ranges of rows as the rows' numbers."""

import numpy as np

from shardmill.kernels.buffers import Array


def expand_ranges(starts: Array | int, sizes: Array) -> Array:
    """The numbers of each range from its start on, one range after another."""
    shifts: Array = (starts - (sizes.cumsum() - sizes)).repeat(sizes)
    return shifts + np.arange(len(shifts))
